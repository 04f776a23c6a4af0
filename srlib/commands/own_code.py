"""FILE.py:NAME on a command line: a loss or a metric of the user's own."""

import runpy
import sys
from pathlib import Path
from typing import Any

from srlib.errors import SrlibError, in_one_line


def defined_at(place: str) -> tuple[str, Any]:
    """The name, and what the file gives it. Of a class, that is an instance."""
    file, _, name = place.strip().rpartition(":")
    path = Path(file).expanduser()
    if not path.is_file():
        raise SrlibError(f"{place}: give a file that exists and a name in it, as in mine.py:fft_loss")
    sys.path.append(str(path.resolve().parent))  # it may import the files beside it, as a script does
    try:
        names = runpy.run_path(str(path))
        if isinstance(names.get(name), type):
            return name, names[name]()
    except Exception as error:
        raise SrlibError(f"{place}: {in_one_line(error)}") from None
    if name not in names:
        raise SrlibError(f"{path} defines no {name!r}")
    return name, names[name]
