"""The `nervure` command. Each sub-command imports what it needs when it runs, so that help is instant."""

import gc
import os
import sys
import warnings
from collections.abc import Sequence
from typing import Any

from nervure._cli._output import in_flags, last_words, say
from nervure.errors import NervureError

_FAILED, _MISUSED, _INTERRUPTED = 1, 2, 130


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command and return its exit status. A failure is one line on standard error."""
    hook, sys.unraisablehook = sys.unraisablehook, _unraisable
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_: say(f"warning: {in_flags(str(message))}")
            return _dispatch(sys.argv[1:] if arguments is None else arguments)
    except KeyboardInterrupt:
        say("interrupted")
        return _INTERRUPTED
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or the flush at exit fails too
    except MemoryError as error:
        last_words(f"error: out of memory. {error}")
    except (NervureError, OSError) as error:
        last_words(f"error: {in_flags(str(error))}")
    finally:
        sys.unraisablehook = hook
        if arguments is None:  # the process ends here, and collecting Numba's objects would take a while
            gc.freeze()
    return _FAILED


def _dispatch(arguments: Sequence[str]) -> int:
    if arguments and arguments[0] == "run":
        from nervure._cli._run import names_a_program, run

        if names_a_program(arguments[1:]):  # the rest is the program's, and no parser may touch it
            return run(arguments[1:])
    import typer

    from nervure._cli._app import app

    usage_error: Any = typer.BadParameter.__base__  # typer does not export it
    command = typer.main.get_command(app)
    try:
        with command.make_context("nervure", list(arguments) or ["--help"]) as context:
            command.invoke(context)
    except typer.Exit as done:
        return done.exit_code
    except usage_error as error:
        path = error.ctx.command_path if error.ctx else "nervure"
        last_words(f"error: {' '.join(error.format_message().split())} (see {path} --help)")
        return _MISUSED
    sys.stdout.flush()
    return 0


def _unraisable(event: Any) -> None:
    """Ctrl-C during compilation can land in a callback from LLVM, where Python would print and ignore it."""
    if not issubclass(event.exc_type, KeyboardInterrupt):
        return sys.__unraisablehook__(event)
    if sys.stderr.isatty():
        sys.stderr.write("\x1b[?25h\n")  # the progress bar has hidden the cursor
    say("interrupted")
    os._exit(_INTERRUPTED)
