"""One parser under atheris: `python -m tests.fuzz.worker NAME FOLDER SECONDS`."""

import random
import shutil
import sys
from importlib.util import find_spec
from pathlib import Path

import atheris

from tests.fuzz.mutations import mutated

WATCHED = ("nervure.io.", "nervure.distributed.")
SECONDS_EACH, MEGABYTES, LONGEST = 10, 2048, 16384


def unwatched():
    """Atheris takes whole packages, and Numba could not compile a kernel that it had rewritten."""
    package = Path(find_spec("nervure").origin).parent
    paths = (path.relative_to(package.parent).with_suffix("") for path in package.rglob("*.py"))
    names = (".".join(path.parts).removesuffix(".__init__") for path in paths)
    return [name for name in names if not name.startswith(WATCHED)]


def mutate(data, longest, seed):
    rng = random.Random(seed)
    return mutated(data, rng)[:longest] if rng.random() < 0.5 else atheris.Mutate(data, longest)


def main(name, home, seconds):
    with atheris.instrument_imports(include=["nervure"], exclude=unwatched()):
        from tests.fuzz.targets import TARGETS

    target, home = TARGETS[name], Path(home)
    corpus, files, scratch = home / "corpus", home / "files", home / "scratch"
    shutil.rmtree(scratch, ignore_errors=True)
    for folder in (corpus, files, scratch):
        folder.mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(target.seeds(scratch)):
        (corpus / f"seed-{number}").write_bytes(seed)
        target.strictly(files, seed)  # so that imports and compiling do not count against an input's time
    flags = {
        "max_total_time": seconds,
        "timeout": SECONDS_EACH,
        "rss_limit_mb": MEGABYTES,
        "max_len": LONGEST,
        "artifact_prefix": f"{home}/",
    }
    arguments = [sys.argv[0], str(corpus), *(f"-{flag}={value}" for flag, value in flags.items())]
    atheris.Setup(arguments, lambda data: target.run(files, data), custom_mutator=mutate)
    atheris.Fuzz()


if __name__ == "__main__":
    main(*sys.argv[1:])
