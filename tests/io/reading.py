"""Helpers for the tests of the readers."""

import pytest

import nervure as nv


def write(folder, name, content):
    path = folder / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def edges_by_id(g):
    """The edges in order, as pairs of the file's own ids."""
    src, dst = (g.ndata["id"][end].tolist() for end in g.edges())
    return list(zip(src, dst, strict=True))


def refusal(path, **options):
    """The message of the one-line error that reading gives."""
    with pytest.raises(nv.errors.FileError) as caught:
        nv.io.read_graph(path, **options)
    message = str(caught.value)
    assert message.isprintable()
    return message
