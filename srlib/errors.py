"""The error for mistakes in use."""

from collections.abc import Collection, Sequence


class SrlibError(ValueError):
    """Something that the user can mend. The message is one line that names the cause."""

    def _render_traceback_(self) -> list[str]:
        """Jupyter shows this in place of a traceback through our code."""
        return [f"{type(self).__name__}: {self}"]


def require_choice(what: str, value: object, choices: Collection[object]) -> None:
    if value not in choices:
        raise SrlibError(f"unknown {what} {value!r}: choose from {', '.join(map(str, choices))}")


def require_count(what: str, value: object, least: int = 1) -> None:
    if not hasattr(value, "__index__") or value.__index__() < least:
        raise SrlibError(f"{what} must be a whole number of at least {least}, not {value!r}")


def some_of(names: Sequence[str], most: int = 5) -> str:
    return ", ".join(names[:most]) + f" and {len(names) - most} more" * (len(names) > most)
