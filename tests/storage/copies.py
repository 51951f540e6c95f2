"""Moving files with fsspec alone."""

import posixpath

import fsspec


def upload(folder, url):
    fs, root = fsspec.url_to_fs(url)
    for path in folder.rglob("*"):
        if path.is_file():
            target = f"{root}/{path.relative_to(folder).as_posix()}"
            fs.makedirs(posixpath.dirname(target), exist_ok=True)
            fs.pipe_file(target, path.read_bytes())


def stored(url):
    """The content of each file under a folder, hidden ones too."""
    fs, root = fsspec.url_to_fs(str(url))
    fs.invalidate_cache()
    return {path.removeprefix(f"{root}/"): fs.cat_file(path) for path in fs.find(root)}
