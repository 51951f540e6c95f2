"""A library stays loaded for the life of its process, so these tests run their code in a new one."""

import os
import subprocess
import sys
import textwrap


def run(code, *arguments, **variables):
    """What `code` prints, with `np` and `nv` imported. It must succeed."""
    source = "import sys, numpy as np, nervure as nv\n" + textwrap.dedent(code)
    kept = {
        name: value for name, value in os.environ.items() if not name.startswith(("MKL_", "NERVURE_BLAS"))
    }
    done = subprocess.run(
        [sys.executable, "-c", source, *map(str, arguments)],
        env=kept | {name: str(value) for name, value in variables.items()},
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout.strip()
