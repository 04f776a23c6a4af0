"""The `srlib` command."""

import argparse
import io
import sys
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import srlib
from srlib.commands import evaluate, export, train, upscale
from srlib.errors import SrlibError, SrlibWarning


def main(argv: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):  # on Windows, a pipe or a file gets an encoding of 256 characters
        sys.stdout.reconfigure(errors="backslashreplace")
    arguments = _parser().parse_args(argv)
    with warnings.catch_warnings():
        _show_our_warnings_as_lines()
        return guarded("srlib", lambda: arguments.run(arguments))


def guarded(program: str, command: Callable[[], int]) -> int:
    """Turn a mistake in use into its message and an exit status, with no traceback.

    A command that knows what an interrupt leaves behind says so as the `KeyboardInterrupt`'s message.
    """
    try:
        return command()
    except (SrlibError, OSError) as error:
        for line in str(error).splitlines():
            print(f"{program}: {line}", file=sys.stderr)
        return 1
    except (MemoryError, RuntimeError) as error:
        from srlib.devices import is_out_of_memory

        if not is_out_of_memory(error):
            raise
        print(f"{program}: out of memory", file=sys.stderr)
        return 1
    except KeyboardInterrupt as interrupt:
        kept = str(interrupt) or "run the same command again to go on"
        print(f"{program}: interrupted; {kept}", file=sys.stderr)
        return 130


def _show_our_warnings_as_lines() -> None:
    as_usual = warnings.showwarning

    def show(message: Warning | str, category: type[Warning], *place: Any, **more: Any) -> None:
        if issubclass(category, SrlibWarning):
            print(f"srlib: {message}", file=sys.stderr)
        else:
            as_usual(message, category, *place, **more)

    warnings.showwarning = show  # type: ignore[assignment]


def _parser() -> argparse.ArgumentParser:
    """Each command imports torch only when it runs, so that --help answers at once."""
    parser = argparse.ArgumentParser(prog="srlib", description="×4 super-resolution: use, score and train networks.")
    parser.add_argument("--version", action="version", version=srlib.__version__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for command in (upscale, evaluate, train, export):
        command.add_to(commands)
    return parser
