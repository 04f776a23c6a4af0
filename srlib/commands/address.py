"""The repository's public address: one setting in `pyproject.toml`, and the links that repeat it."""

import re
import tomllib
from pathlib import Path

from srlib.errors import SrlibError
from srlib.storage import CHECKOUT, replacing

GITHUB = re.compile(r"https://github\.com/([\w.-]+/[\w.-]+?)(?:\.git)?")
BADGE = re.compile(r"(?<=colab\.research\.google\.com/github/)[\w.-]+/[\w.-]+(?=/blob/)")
PLAIN_URL = re.compile(r"(https?|ssh|file)://[\w.~:/@+-]+", re.ASCII)  # it stands in a shell command and in JSON
LINKING_FILES = ("notebooks/*.ipynb", "docs/*.md", "README.md", "CITATION.cff")


def set_address(url: str, checkout: Path = CHECKOUT) -> str:
    """Returns a line that says what was done."""
    if not PLAIN_URL.fullmatch(url := url.rstrip("/")):
        raise SrlibError(f"give an address like https://github.com/you/srlib, with no spaces or quotes, not {url!r}")
    settings = checkout / "pyproject.toml"
    before = tomllib.loads(settings.read_text(encoding="utf-8"))["tool"]["srlib"]["address"]
    on_github, changed = GITHUB.fullmatch(url), 0
    # The setting comes last, so that an interrupted run can be repeated.
    for path in (*(path for pattern in LINKING_FILES for path in checkout.glob(pattern)), settings):
        old = path.read_text(encoding="utf-8")
        new = re.sub(rf"{re.escape(before)}(?![\w-]|\.\w)", url, old)
        if on_github:
            new = BADGE.sub(on_github[1], new)
        if new != old:
            changed += 1
            with replacing(path) as aside:
                aside.write_text(new, encoding="utf-8", newline="\n")
    if on_github:
        return f"Rewrote {changed} files."
    return f"Rewrote {changed} files. The badges are as they were: Colab opens only GitHub's."
