"""A profile's verdicts, gathered from its notebooks: `verdicts/<notebook>.json`, and the CSV files made from those."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from srlib.runs.records import NOT_RUN
from srlib.storage import Damaged, read_json, write_json
from srlib.study.claims import CLAIMS, CONTROLS
from srlib.study.controls import Control, need_of
from srlib.study.profiles import Profile
from srlib.study.verdicts import ALPHA, COLUMNS, NOT_TESTABLE, NUMBERS, WHOLE, Part, conclude, judge
from srlib.text import write_csv

Entry = dict[str, Any]
Row = dict[str, Any]
CLAIM_COLUMNS = (
    *("id", "claim", "paper", "ours", "low", "high", "verdict", "scale", "notebook"),
    *("measure", "detectable", "size", "strict", "parts", "note", "our_threshold"),
)
CONTROL_COLUMNS = ("id", "control", "ours", "low", "high", "passed")
EARLIER_RULE = "judged by an earlier rule, with no controls: run its notebook again"


def entry_for(
    notebook: str,
    claims: Mapping[str, Sequence[Part]],
    profile: Profile,
    controls: Mapping[str, Control] | None = None,
    changes: str = "",
) -> Entry:
    """A row for every part and control, and one for each of the papers' claims that this notebook is the judge of.

    `changes` says which parameters are not the notebook's own.
    """
    controls, wholes = controls or {}, {}
    for name, own in claims.items():
        if name in CLAIMS and CLAIMS[name].notebook == notebook:
            row = conclude(own, profile) | {"strict": conclude(own, profile, ALPHA / len(CLAIMS))["verdict"]}
            wholes[name] = _noted(row | {"note": _naming(controls, row["note"])}, changes)
    parts: list[Row] = []
    for name, own in claims.items():
        rows = judge(name, own, profile).to_dict("records")
        rows[-1] = _noted(rows[-1], changes)
        parts += rows if name in CLAIMS else map(_as_our_own, rows)
    outcomes = [
        {"id": key, "control": f"{control.words} ({changes})" if changes else control.words}
        | {"ours": control.found.mean, "low": control.found.low, "high": control.found.high}
        | {"passed": control.passes(profile)}
        for key, control in controls.items()
    ]
    return _rounded({"claims": wholes, "parts": parts, "controls": outcomes})


def _naming(controls: Mapping[str, Control], note: str) -> str:
    """The note, with the words and the outcome of each control that it asks for."""
    for name, control in controls.items():
        outcome = "not measured" if np.isnan(control.found.high) else "failed"
        pieces = re.split(rf"{re.escape(need_of(name))}(?=[,;]|$)", note)
        note = f"{need_of(name)} ({outcome}: {control.words})".join(pieces)
    return note


def _noted(row: Row, note: str) -> Row:
    return row | {"note": "; ".join(filter(None, (row["note"], note)))}


def _as_our_own(row: Row) -> Row:
    """No paper states the direction of a question that we ask."""
    if row["part"] != WHOLE and str(row["paper"]).startswith(("above", "below")):
        return row | {"paper": "", "our_threshold": row["paper"]}
    return row


@dataclass(frozen=True)
class Ledger:
    folder: Path

    def enter(self, notebook: str, entry: Entry) -> None:
        write_json("verdicts", self.folder / "verdicts" / f"{notebook}.json", entry)
        write_csv(self.claims(), self.folder / "claims.csv")
        write_csv(self.controls(), self.folder / "controls.csv")

    def claims(self) -> pd.DataFrame:
        """One row for each of the papers' claims, whether or not its notebook has run."""
        judged = {
            name: row if "controls" in entry else _noted(row, EARLIER_RULE)
            for entry in self._entries().values()
            for name, row in entry["claims"].items()
        }
        waiting = {"verdict": NOT_TESTABLE, "strict": NOT_TESTABLE, "note": NOT_RUN}
        rows = [
            {"id": name, "claim": claim.words, "notebook": claim.notebook} | judged.get(name, waiting)
            for name, claim in CLAIMS.items()
        ]
        return _table(rows, CLAIM_COLUMNS)

    def controls(self) -> pd.DataFrame:
        """One row for each control, and a further one wherever a notebook measured it under other parameters."""
        rows = [row for entry in self._entries().values() for row in entry.get("controls", [])]
        measured = {row["id"] for row in rows}
        rows += [
            {"id": name, "control": words, "passed": False} for name, words in CONTROLS.items() if name not in measured
        ]
        order = {name: place for place, name in enumerate(CONTROLS)}
        rows.sort(key=lambda row: (order.get(row["id"], len(order)), row["id"], row["control"]))
        table = _table(rows, CONTROL_COLUMNS).astype({"passed": bool})
        return table.drop_duplicates(["id", "ours", "low", "high"], ignore_index=True)

    def parts(self) -> pd.DataFrame:
        """Every part of every claim, and of our own questions."""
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
    numbers = {name: float for name in NUMBERS if name in columns}
    table = pd.DataFrame(rows, columns=columns, dtype=object).astype(numbers)
    for name in set(columns) - set(numbers):
        table.loc[table[name].isna(), name] = ""  # pandas 2's `fillna` would warn that it may change the type
    return table


def _rounded(value: Any) -> Any:
    """To five digits, so that another machine's arithmetic gives the same files."""
    if isinstance(value, dict):
        return {name: _rounded(item) for name, item in value.items()}
    if isinstance(value, list):
        return [_rounded(item) for item in value]
    return float(f"{value:.5g}") if isinstance(value, float) else value
