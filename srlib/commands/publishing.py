"""Publishing: this machine's records go to `results/<profile>/`, and the verdicts and outputs are made from those."""

import shutil
from pathlib import Path

import nbformat
from matplotlib.figure import Figure
from matplotlib.image import AxesImage

from srlib.commands.cells import drop_widgets, execute, plan, replay
from srlib.data.sets import EMBEDDED
from srlib.errors import SrlibError
from srlib.runs.jobs import Job, Measurement, with_lineages
from srlib.runs.records import NOT_RUN, read_record
from srlib.runs.stores import LocalStore, PublishedStore
from srlib.storage import CHECKOUT, replacing
from srlib.study.claims import CLAIMS, OVERVIEW
from srlib.study.findings import PICTURE, Findings
from srlib.study.ledger import Ledger
from srlib.study.listings import Listing, complete_profiles
from srlib.study.notebook import Study
from srlib.study.plots import compact_png
from srlib.study.profiles import PROFILES, out_folder, results_folder
from srlib.study.verdicts import NOT_TESTABLE

FINDINGS_START, FINDINGS_END = "<!-- findings: written by ./reproduce.sh publish -->", "<!-- end of findings -->"


def publish(notebooks: list[Path], profile: str) -> None:
    """Records are added to those already published, so a profile can grow a run at a time, from several machines."""
    if profile == "smoke":
        raise SrlibError("the smoke profile is never published")
    store, results = LocalStore(out_folder(profile)), results_folder(profile)
    notebooks = [path for path in notebooks if path.stem != OVERVIEW]
    for path in notebooks:
        _add_records(plan(path, profile, {}).planned, store, results)
    for path in notebooks:
        print(f"{path.stem:28}{_publish_notebook(path, profile)}", flush=True)
    in_use = {name for path in results.glob("*.txt") for name in Listing(profile, path.stem).published}
    for record in results.glob("*.json"):
        if record.name not in in_use:
            record.unlink()
    if not in_use:
        raise SrlibError(f"no job is done: run ./reproduce.sh --profile {profile} first")
    if _can_lead(profile):
        Listing(profile, OVERVIEW).write([], [])  # it has no jobs of its own
    if complete_profiles(OVERVIEW):
        _publish_overview(complete_profiles(OVERVIEW)[-1])
    print(f"{len(in_use)} records are in {results}")


def _can_lead(profile: str) -> bool:
    """Whether the findings may be this profile's: once it is complete, or judges as many claims as any other."""
    if all(Listing(profile, claim.notebook).is_complete for claim in CLAIMS.values()):
        return True
    judged = {name: (Ledger(results_folder(name)).claims()["verdict"] != NOT_TESTABLE).sum() for name in PROFILES}
    return bool(judged[profile] == max(judged.values()) > 0)


def _add_records(planned: list[Job], store: LocalStore, results: Path) -> None:
    """A published record is never replaced: later rounds and other notebooks may rest on its very numbers."""
    jobs, published = with_lineages(planned), PublishedStore(results).files
    skipped = published.keys() | {job.spec_key for job in store.missing(planned)}
    new = [store.record_file(job) for job in jobs if job.spec_key not in skipped and _may_be_published(job, store)]
    for job in jobs if new else ():
        is_comparable = job.spec_key in published and not job.alone and all(one.is_at_hand for one in job.sets)
        if is_comparable and published[job.spec_key][0].stem != job.key:
            names = " or ".join(dict.fromkeys(images.name for images in job.sets))
            raise SrlibError(f"{results} rests on another copy of {names}; delete it to publish yours in its place")
        if job.spec_key in published:  # a probe's or calculation's digest also changes with a refactoring
            roles = set(store.changed_since(read_record(published[job.spec_key][0]), job)) - {"probe", "calculation"}
            if roles:
                raise SrlibError(
                    f"the {' and the '.join(sorted(roles))} changed since {results} was made; "
                    "delete it to publish yours in its place"
                )
    for record in new:
        with replacing(results / record.name) as aside:
            shutil.copyfile(record, aside)


def _may_be_published(job: Job, store: LocalStore) -> bool:
    """The benchmarks' images belong to their owners. A disturbed timing would stand in the way of a good one."""
    if store.record(job).get("disturbed"):
        return False
    is_embedded = not isinstance(job, Measurement) or job.images.source in EMBEDDED
    return is_embedded or "png" not in store.record(job).get("rows", {})


def _publish_notebook(path: Path, profile: str) -> str:
    """Returns a line that says how far it is."""
    listing, results = Listing(profile, path.stem), results_folder(profile)
    study, files = plan(path, profile, {}, compute=False), PublishedStore(results).files
    keys = {job.spec_key for job in with_lineages(study.planned)}
    awaited = keys - files.keys()
    if awaited and listing.is_complete:
        raise SrlibError(f"{path.name}: {len(awaited)} jobs are not done: run ./reproduce.sh --profile {profile} first")
    if awaited:  # the plan stops at its first incomplete round, and later ones may be published
        keys |= {name.partition("-")[0] for name in listing.published}
    if not (published := [files[key][0].name for key in keys if key in files]):
        return NOT_RUN
    listing.write(published, awaited)
    if study.can_be_shown:
        study = replay(path, profile)
        entry = study.entry
    else:  # a control that has failed must not pass for one that nobody has measured
        entry = plan(path, profile, {}, compute=False).entry_of_controls()  # afresh, to read the new listing
    if entry:
        Ledger(results).enter(path.stem, entry)
    if complete_profiles(path.stem)[-1:] == [profile]:
        _write_shown(study)
        _refresh_outputs(path)
    if awaited:
        return f"{len(published)} records, {len(awaited)} {NOT_RUN}"
    return f"{len(published)} records"


def _publish_overview(profile: str) -> None:
    path = CHECKOUT / "notebooks" / f"{OVERVIEW}.ipynb"
    study = replay(path, profile)
    _write_shown(study)
    _refresh_outputs(path)
    write_findings(study, CHECKOUT)


def write_findings(overview: Study, checkout: Path) -> None:
    """Into the README, between its two markers."""
    readme = checkout / "README.md"
    before, _, rest = readme.read_text(encoding="utf-8").partition(FINDINGS_START)
    _, end, after = rest.partition(FINDINGS_END)
    if not end:
        raise SrlibError(f"{readme} has lost the lines {FINDINGS_START} and {FINDINGS_END}; put them back")
    page = Findings(overview.ledger, overview.profile, "notebooks/{}.ipynb").for_readme()
    figure = overview.shown["figures/14_findings"]
    assert isinstance(figure, Figure)
    with replacing(checkout / PICTURE) as aside:
        aside.write_bytes(compact_png(figure, dpi=150))
    with replacing(readme) as aside:
        aside.write_text(f"{before}{FINDINGS_START}\n\n{page}\n\n{FINDINGS_END}{after}", "utf-8", newline="\n")


def _write_shown(study: Study) -> None:
    """The files of the tables and figures that the committed notebook shows, in place of those that it showed."""
    for profile in PROFILES:
        for kind in ("tables", "figures"):
            for path in (results_folder(profile) / kind).glob(f"{study.name.partition('_')[0]}_*"):
                path.unlink()
    for stem, shown in study.shown.items():
        if isinstance(shown, Figure):
            _write_pdf(shown, study.ledger.folder / f"{stem}.pdf")
        else:
            shown.save(study.ledger.folder / stem)
            (study.ledger.folder / f"{stem}.md").unlink()  # the notebook holds that


def _write_pdf(figure: Figure, path: Path) -> None:
    """It is committed, so it has no date, and holds a picture's own pixels in place of an enlargement."""
    for picture in figure.findobj(AxesImage):
        picture.set_interpolation("none")
    with replacing(path) as aside:
        figure.savefig(aside, format="pdf", metadata={"CreationDate": None})


def _refresh_outputs(path: Path) -> None:
    notebook = execute(path, None, {})
    drop_widgets(notebook)
    notebook.metadata = {name: notebook.metadata[name] for name in ("kernelspec", "language_info")}
    for cell in notebook.cells:  # timings would change at every run
        cell.metadata = {"tags": cell.metadata["tags"]} if cell.metadata.get("tags") else {}
        if cell.cell_type == "code":  # a busy machine shows progress bars
            cell.outputs = [output for output in cell.outputs if "\r" not in output.get("text", "")]
    with replacing(path) as aside:
        nbformat.write(nbformat.from_dict(notebook), aside)
