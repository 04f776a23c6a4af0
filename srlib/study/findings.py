"""The findings on one page, for the README, notebook 14 and the report. Each sentence is made from the verdicts."""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import pandas as pd
from matplotlib.figure import Figure

from srlib.study import effects, tables
from srlib.study.ledger import Ledger, Row
from srlib.study.plain_words import CLAIMS_IN_WORDS, CONTROLS_IN_WORDS, EFFECTS_IN_WORDS, MEASURES, PAPERS
from srlib.study.profiles import FULL, Profile
from srlib.study.verdicts import CONTRADICTED, INCONCLUSIVE, NOT_TESTABLE, SUPPORTED, WHOLE, is_papers_scale
from srlib.text import markdown_text

OUTCOMES = {
    SUPPORTED: "held",
    CONTRADICTED: "did not hold",
    INCONCLUSIVE: "stayed undecided",
    NOT_TESTABLE: "could not be judged",
}
HEADINGS = {SUPPORTED: "What held", CONTRADICTED: "What did not hold", INCONCLUSIVE: "What stayed undecided"}
PICTURE = "docs/findings.png"  # in the checkout
FIGURE_IN_WORDS = "The size of each effect in our runs, as a share of what its paper reports"
NOT_RUN_IN_WORDS = "the experiment has not been run"
CHANGED = re.compile(r"with changed parameters: .*")


@dataclass(frozen=True)
class Findings:
    """Markdown, in sections. `link` is the address of a claim's evidence, with {} for the name of its notebook."""

    ledger: Ledger
    profile: Profile
    link: str = "{}.ipynb"

    @property
    def scale(self) -> str:
        return f"{self.profile.scale}. Counts and times: full size"

    def for_readme(self) -> str:
        return f"{self.before_figure()}\n\n![{FIGURE_IN_WORDS}]({PICTURE})\n\n{self.trust()}"

    def before_figure(self) -> str:
        return "\n\n".join([self.summary(), self.papers(), self.verdicts()])

    def summary(self) -> str:
        return (
            f"We rebuilt AMFSR and MMSR, two methods that enlarge pictures four times, and tested {len(self._claims)} "
            f"claims from their papers. **{_counted(claim['verdict'] for claim in self._claims)}.**"
        )

    def papers(self) -> str:
        return f"### What the papers say\n\n{PAPERS}\n\n### What we ran\n\n{self._what_we_ran()}"

    def verdicts(self) -> str:
        sections = []
        for verdict, heading in HEADINGS.items():
            if lines := [self._sentence(claim) for claim in self._with(verdict)]:
                sections += [f"### {heading}", "\n".join(lines)]
        if unjudged := self._with(NOT_TESTABLE):
            lines = [f"- {self._linked(claim)}." for claim in unjudged]
            sections += ["### What we could not judge", _reasons(unjudged)]
            sections += ["<details><summary>List these claims</summary>", "\n".join(lines), "</details>"]
        return "\n\n".join([*sections, "### How large the effects are"])

    def figure(self) -> Figure:
        """For each claim that comes with numbers, the first of them that we measured."""
        sized = effects.sized(self._parts).query("claim in @EFFECTS_IN_WORDS").drop_duplicates("claim")
        labels = [EFFECTS_IN_WORDS[name] for name in sized["claim"]]
        labels = [
            f"{label}, projected" if "projection" in part else label
            for label, part in zip(labels, sized["part"], strict=True)
        ]
        return effects.claimed_against_measured(sized, labels)

    def trust(self) -> str:
        controls = self.ledger.controls()
        decided = self._with(SUPPORTED) + self._with(CONTRADICTED)
        limits = [
            "We had the papers' text, without their tables or code, so our networks may differ from the authors'."
        ]
        if not is_papers_scale(self.profile):
            limits.append("What is true of our smaller training need not be true of the papers'.")
        if decided:
            firm = sum(claim["strict"] == claim["verdict"] for claim in decided)
            limits.append(
                "Among so many claims, chance alone may decide one or two; "
                f"a stricter test that allows for that confirms {firm} of the {len(decided)} decided."
            )
        unmeasured = controls["ours"].isna().sum()
        waiting = f", and {unmeasured} had no measurement" if unmeasured else ""
        checks = (
            "An experiment may judge picture quality only after it has found things that are known to be true. "
            f"Of {len(controls)} such checks, **{controls['passed'].sum()} passed**{waiting}. {MEASURES}"
        )
        return "\n\n".join(["### How far to trust it", " ".join(limits), checks, _controls_table(controls)])

    @cached_property
    def _claims(self) -> list[Row]:
        return self.ledger.claims().to_dict("records")

    @cached_property
    def _parts(self) -> pd.DataFrame:
        parts = self.ledger.parts()
        return parts[parts["part"] != WHOLE]

    def _with(self, verdict: str) -> list[Row]:
        return [claim for claim in self._claims if claim["verdict"] == verdict]

    def _what_we_ran(self) -> str:
        profile = self.profile
        times = {1: "once", 2: "twice"}.get(profile.seeds, f"{profile.seeds} times")
        words = f"This is the `{profile.name}` study. "
        if waiting := sum(_reason(claim["note"]) == NOT_RUN_IN_WORDS for claim in self._claims):
            words += f"**It is under way**: the runs for {waiting} of the claims are not done. "
        words += f"It trains both methods and their rivals {times} each, {_size_of(profile)}."
        others = {found for claim in self._claims for found in re.findall(r"(\w+ is \d+) wide", claim["scale"])}
        words += "".join(f" The rival {markdown_text(other)} channels wide." for other in sorted(others))
        if not is_papers_scale(profile):
            words += f" AMFSR's paper trains {_size_of(FULL)}."
        words += " Parameters and speed were measured at full size, though not on the papers' hardware."
        changes = {found[0] for claim in self._claims if (found := CHANGED.search(claim["note"]))}
        return words + "".join(f" Some of it ran {markdown_text(change)}." for change in sorted(changes))

    def _linked(self, claim: Row) -> str:
        return f"[{CLAIMS_IN_WORDS[claim['id']]}]({self.link.format(claim['notebook'])})"

    def _sentence(self, claim: Row) -> str:
        parts = self._parts[self._parts["claim"] == claim["id"]]
        words = f"- {self._linked(claim)}."
        if len(parts) > 1 and set(parts["direction"]) != {claim["verdict"]}:
            words += f" Of its {len(parts)} comparisons, {_counted(parts['direction'])}."
        deciding = effects.sized(parts[parts["ours"] == claim["ours"]])
        for part in deciding.head(1).to_dict("records"):
            which = "We" if len(parts) == 1 else f"In one of {len(parts)} comparisons, we"
            paper = effects.with_unit(part["paper"], part["of"])
            words += f" {which} measure {_measured(part)}, and the paper reports {paper}."
            if claim["verdict"] == SUPPORTED and effects.falls_short(part):
                words += f" **That is only {part['share']:.0%} of the claimed effect.**"
        return words


def _measured(part: Row) -> str:
    kind, no_effect = ("speed-up", 1) if part["of"] == "×" else ("difference", 0)
    decimals = effects.DECIMALS.get(part["of"], effects.SCORE_DECIMALS)
    ours, _, interval = tables.interval_in_words(part, decimals, no_effect).partition(" ")
    if not interval:
        ours = effects.rounded(part)
    return f"a {kind} of {effects.with_unit(ours, part['of'])} {interval}".strip()


def _size_of(profile: Profile) -> str:
    recipe = profile.recipe
    depth = f" and 1/{profile.depth_divisor} as deep" if profile.depth_divisor > 1 else ""
    return f"{profile.width} channels wide{depth}, for {recipe.pixel.steps + recipe.perceptual.steps:,} steps"


def _counted(verdicts: Iterable[str]) -> str:
    """Such as "4 held, 1 did not hold and 20 could not be judged"."""
    verdicts = list(verdicts)
    counts = [f"{verdicts.count(verdict)} {words}" for verdict, words in OUTCOMES.items() if verdict in verdicts]
    return " and ".join(filter(None, [", ".join(counts[:-1]), *counts[-1:]]))


def _reasons(unjudged: list[Row]) -> str:
    reasons = [_reason(claim["note"]) for claim in unjudged]
    counts = [f"for {count}, {reason}" for reason, count in Counter(reasons).most_common()]
    return f"These claims may be true or false: {'; '.join(counts)}."


def _reason(note: str) -> str:
    if "not run yet" in note or "not there yet" in note:
        return NOT_RUN_IN_WORDS
    if "a larger profile" in note:
        return "the training is too brief to judge picture quality"
    if re.search(r"control C\d", note):
        return "the experiment did not pass the checks on known truths, below"
    return "a measurement is missing"


def _controls_table(controls: pd.DataFrame) -> str:
    lines = ["| Known truth | Must lie | Ours | Passed |", "|---|---|---|---|"]
    for control in controls.to_dict("records"):
        words, side = CONTROLS_IN_WORDS.get(control["id"], (markdown_text(control["control"]), ""))
        if control["id"] in CONTROLS_IN_WORDS and (change := CHANGED.search(control["control"])):
            words += f" ({markdown_text(change[0])}"  # which ends with its bracket
        threshold = float(side.partition(" ")[2].replace("−", "-") or 0)
        ours = tables.interval_in_words(control, effects.SCORE_DECIMALS, threshold) or "not measured"
        lines.append(f"| {words} | {side} | {ours} | {'**yes**' if control['passed'] else 'no'} |")
    return "\n".join(lines)
