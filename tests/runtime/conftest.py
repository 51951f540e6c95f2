import os
import subprocess
import sys
import textwrap

import pytest


@pytest.fixture
def python(tmp_path):
    """Start a script in a new interpreter. Call the result to wait for it and get what it printed."""

    def start(source, **environment):
        script = tmp_path / f"script_{abs(hash(source))}.py"
        if not script.exists():
            script.write_text(textwrap.dedent(source))
        process = subprocess.Popen(
            [sys.executable, script],
            env={**os.environ, **{name: str(value) for name, value in environment.items()}},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        started.append(process)

        def finish():
            output, _ = process.communicate(timeout=300)
            assert process.returncode == 0, output
            return output.strip()

        return finish

    started = []
    yield start
    for process in started:
        process.kill()
        process.communicate()
