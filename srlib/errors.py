"""The error for mistakes in use, and the warning for results in doubt."""

import warnings
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager


class SrlibError(ValueError):
    """Something that the user can mend. The message is one line that names the cause."""

    def _render_traceback_(self) -> list[str]:
        """Jupyter shows this in place of a traceback through our code."""
        return [f"{type(self).__name__}: {self}"]


class SrlibWarning(UserWarning):
    """A result was given, but it may not be the one that was meant."""


@contextmanager
def about(subject: object) -> Iterator[None]:
    """Say in this block's errors and warnings which file they are about, since the work on pixels does not know."""
    try:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", SrlibWarning)
            yield
    except SrlibError as error:
        raise SrlibError(f"{subject}: {error}") from None
    for warning in caught:
        warnings.warn(f"{subject}: {warning.message}", warning.category, stacklevel=1)


def require_choice(what: str, value: object, choices: Collection[object]) -> None:
    if value not in choices:
        raise SrlibError(f"unknown {what} {value!r}: choose from {', '.join(map(str, choices))}")


def require_count(what: str, value: object, least: int = 1) -> None:
    if not hasattr(value, "__index__") or value.__index__() < least:
        raise SrlibError(f"{what} must be a whole number of at least {least}, not {value!r}")


def in_one_line(error: Exception) -> str:
    return " ".join(f"{type(error).__name__}: {error}".split())


def some_of(names: Sequence[str], most: int = 5) -> str:
    if len(names) > most:
        return f"{', '.join(names[:most])} and {len(names) - most} more"
    return ", ".join(names)
