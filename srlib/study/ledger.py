"""A profile's verdicts, gathered from its notebooks: `verdicts/<notebook>.json`, and `claims.csv` made from those."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from srlib.storage import Damaged, read_json, write_json
from srlib.study.claims import CLAIMS
from srlib.study.profiles import Profile
from srlib.study.records import NOT_RUN
from srlib.study.verdicts import ALPHA, COLUMNS, NOT_TESTABLE, Part, conclude, judge
from srlib.text import write_csv

Entry = dict[str, Any]
CLAIM_COLUMNS = (
    *("id", "claim", "paper", "ours", "low", "high", "verdict", "scale", "notebook"),
    *("measure", "detectable", "size", "strict", "parts", "note"),
)


def entry_for(notebook: str, claims: Mapping[str, Sequence[Part]], profile: Profile) -> Entry:
    """A row for every part, and one for each of the papers' claims that this notebook is the judge of."""
    parts = pd.concat(judge(name, own, profile) for name, own in claims.items())
    wholes = {
        name: conclude(own, profile) | {"strict": conclude(own, profile, ALPHA / len(CLAIMS))["verdict"]}
        for name, own in claims.items()
        if name in CLAIMS and CLAIMS[name].notebook == notebook
    }
    return _rounded({"claims": wholes, "parts": parts.to_dict("records")})


@dataclass(frozen=True)
class Ledger:
    folder: Path

    def enter(self, notebook: str, entry: Entry) -> None:
        write_json("verdicts", self.folder / "verdicts" / f"{notebook}.json", entry)
        write_csv(self.claims(), self.folder / "claims.csv")

    def claims(self) -> pd.DataFrame:
        """One row for each of the papers' claims, whether or not its notebook has run."""
        judged = {name: row for entry in self._entries().values() for name, row in entry["claims"].items()}
        waiting = {"verdict": NOT_TESTABLE, "strict": NOT_TESTABLE, "note": NOT_RUN}
        rows = [
            {"id": name, "claim": claim.words, "notebook": claim.notebook} | judged.get(name, waiting)
            for name, claim in CLAIMS.items()
        ]
        return _table(rows, CLAIM_COLUMNS)

    def parts(self) -> pd.DataFrame:
        """Every part of every claim, our controls included."""
        rows = [row | {"notebook": name} for name, entry in self._entries().items() for row in entry["parts"]]
        return _table(rows, (*COLUMNS, "notebook"))

    def _entries(self) -> dict[str, Entry]:
        """A damaged entry counts as a lost one."""
        entries = {}
        for path in sorted(self.folder.glob("verdicts/*.json")):
            with suppress(Damaged):
                entries[path.stem] = read_json("verdicts", path)
        return entries


def _table(rows: list[dict[str, Any]], columns: Sequence[str]) -> pd.DataFrame:
    numbers = dict.fromkeys(("ours", "low", "high", "detectable"), float)
    table = pd.DataFrame(rows, columns=columns, dtype=object)
    return table.fillna({name: "" for name in columns if name not in numbers}).astype(numbers)


def _rounded(value: Any) -> Any:
    """To five digits, so that another machine's arithmetic gives the same files."""
    if isinstance(value, dict):
        return {name: _rounded(item) for name, item in value.items()}
    if isinstance(value, list):
        return [_rounded(item) for item in value]
    return float(f"{value:.5g}") if isinstance(value, float) else value
