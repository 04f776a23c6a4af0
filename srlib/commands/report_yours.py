"""What the report says of the reader's run: whether it agrees with ours, and what would judge the rest."""

import re
from contextlib import suppress
from functools import lru_cache
from statistics import fmean

from srlib.runs.costs import in_words
from srlib.runs.records import NOT_RUN, read_record
from srlib.storage import Damaged
from srlib.study.findings import CHANGED
from srlib.study.ledger import Ledger, Row
from srlib.study.listings import Listing, complete_profiles
from srlib.study.profiles import FULL, PROFILES, Profile, out_folder, results_folder
from srlib.study.verdicts import CONTRADICTED, NOT_TESTABLE, QUIET_TIMING, SUPPORTED

TOLERANCE = 0.1  # in dB: another machine's arithmetic takes a training on a slightly different path
CONTROL = re.compile(r"control C\d+( \((failed|not measured): .*?\))?")
ONLY_AT_FULL_SCALE = ("PI", "the perceptual stage")


class YourRun:
    def __init__(self, profile: str) -> None:
        self.profile = profile
        self._claims = Ledger(out_folder(profile)).claims().to_dict("records")
        self._ours = {
            name: {claim["id"]: claim for claim in Ledger(results_folder(name)).claims().to_dict("records")}
            for name in PROFILES
        }

    def agreement(self) -> str:
        """One line, against our records of the same profile: the verdicts, and the score of each network."""
        profile, ours = self.profile, self._ours[self.profile]
        if not (results_folder(profile) / "claims.csv").exists():
            return f"We have published no run of the {profile} profile to compare yours with."
        disturbed = [
            claim["id"]
            for claim in self._claims
            if QUIET_TIMING in claim["note"] and ours[claim["id"]]["verdict"] != NOT_TESTABLE
        ]
        pairs = [
            {claim["verdict"], ours[claim["id"]]["verdict"]}
            for claim in self._claims
            if NOT_RUN not in (claim["note"], ours[claim["id"]]["note"]) and claim["id"] not in disturbed
        ]
        pairs, gaps = [pair for pair in pairs if pair != {NOT_TESTABLE}], _score_gaps(profile)
        if not pairs and not gaps:
            return f"Your run has no verdict or score yet that our {profile} run has too."
        same, close = sum(len(pair) == 1 for pair in pairs), sum(gap <= TOLERANCE for gap in gaps)
        if same == len(pairs) and close == len(gaps):
            answer = "agrees with"
        elif {SUPPORTED, CONTRADICTED} in pairs or 2 * same < len(pairs) or 2 * close < len(gaps):
            answer = "differs from"
        else:
            answer = "mostly agrees with"
        evidence = []
        if pairs:
            evidence.append(f"{same} of {len(pairs)} verdicts are the same")
        if gaps:
            evidence.append(f"{close} of {len(gaps)} PSNR scores are within {TOLERANCE} dB")
        line = f"Your run {answer} our {profile} run: {', and '.join(evidence)}."
        if disturbed:
            line += f" That leaves out {len(disturbed)} whose timing other programs disturbed."
        if any(CHANGED.search(claim["note"]) for claim in self._claims):
            line += " Yours has changed parameters."
        return line

    def judged(self) -> list[tuple[Row, Row | None]]:
        """Each verdict beside ours of the same profile, both with the numbers of the part that decides the reader's."""
        twins = {}
        for part in Ledger(results_folder(self.profile)).parts().to_dict("records"):
            if claim := self._ours[self.profile].get(part["claim"]):
                measure = f"{part['part']} ({part['of']})" if part["of"] else part["part"]
                twins[part["claim"], measure] = part | {"verdict": claim["verdict"], "note": ""}
        judged = [claim for claim in self._claims if claim["verdict"] != NOT_TESTABLE]
        return [(claim, twins.get((claim["id"], claim["measure"]))) for claim in judged]

    def unjudged(self) -> list[tuple[Row, str, str]]:
        """Each of the other claims, with a command that would judge it, if there is one, and its cost in words."""
        return [(claim, *self._way_to_judge(claim)) for claim in self._claims if claim["verdict"] == NOT_TESTABLE]

    def _way_to_judge(self, claim: Row) -> tuple[str, str]:
        names, notebook = list(PROFILES), claim["notebook"]
        number, published = notebook.partition("_")[0], complete_profiles(notebook)
        for name in published:
            if self._ours[name][claim["id"]]["verdict"] != NOT_TESTABLE:
                cost = _cost(name, notebook)
                return f"./reproduce.sh --profile {name} {number}", f"Our {name} run judged it, and took {cost}."
        # The largest run that there is says what is still missing.
        notes = {name: self._ours[name][claim["id"]]["note"] for name in published}
        if claim["note"] != NOT_RUN or not notes:
            notes.setdefault(self.profile, claim["note"])
        largest = max(notes, key=names.index)
        needs = _needs(notes[largest])
        if lacking := [need for need in needs if need not in ONLY_AT_FULL_SCALE]:
            return "", f"A larger profile is not enough. It needs {', '.join(lacking)}."
        if largest == FULL.name:
            return "", "No profile is larger than the one that could not judge it."
        larger = FULL.name if needs else names[names.index(largest) + 1]
        words = f"No run up to {largest} has judged it. This one can, if its controls pass."
        if published:
            times = _work(PROFILES[larger]) / _work(PROFILES[published[-1]])
            cost = _cost(published[-1], notebook)
            words += (
                f" It trains about {float(f'{times:.2g}'):,.0f} times as much as {published[-1]}, which took {cost}."
            )
        return f"./reproduce.sh --profile {larger} {number}", words


def _needs(note: str) -> list[str]:
    """What a verdict's note asks for, less what any larger training would supply."""
    lists = [words.partition("needs ")[2] for words in CONTROL.sub("", note).split("; ")]
    return [need for need in ", ".join(lists).split(", ") if need not in ("", "a larger profile", "two seeds")]


def _work(profile: Profile) -> float:
    """In proportion to the multiplications of its trainings."""
    stages = (profile.recipe.pixel, profile.recipe.perceptual)
    pixels = sum(stage.steps * stage.batch * stage.patch**2 for stage in stages)
    return profile.seeds * profile.width**2 * pixels / profile.depth_divisor


def _cost(profile: str, notebook: str) -> str:
    paths = [results_folder(profile) / name for name in Listing(profile, notebook).published]
    records = [_published(path) for path in paths if path.exists()]
    machines = " and ".join(sorted({record["environment"]["hardware"] for record in records}))
    return f"{in_words(sum(record['seconds'] for record in records))} of one worker on {machines}"


def _score_gaps(profile: str) -> list[float]:
    """A record's name covers the job and its images, so records of one name are like for like."""
    gaps = []
    for path in (out_folder(profile) / "records").glob("*.json"):
        if (twin := results_folder(profile) / path.name).exists() and (ours := _psnr(_published(twin))):
            with suppress(Damaged):
                gaps.append(abs(_psnr(read_record(path)) - ours))
    return gaps


def _psnr(record: Row) -> float:
    """0 for a run that failed, or a job that scores nothing."""
    return fmean(record.get("rows", {}).get("psnr") or [0])


_published = lru_cache(4096)(read_record)  # publishing never changes a record
