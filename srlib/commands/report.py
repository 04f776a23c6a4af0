"""`out/<profile>/index.html`: the verdicts, then every table and figure, the visitor's beside the published ones."""

import os
import re
from collections import defaultdict
from pathlib import Path
from typing import Any
from urllib.parse import quote

import jinja2
import nbformat
from markdown_it import MarkdownIt
from nbconvert import HTMLExporter

from srlib.commands.cells import drop_widgets
from srlib.storage import CHECKOUT, replacing
from srlib.study.claims import CAVEAT, OVERVIEW
from srlib.study.ledger import Ledger
from srlib.study.listings import complete_profiles
from srlib.study.profiles import out_folder, results_folder
from srlib.study.tables import interval_in_words, remarks, tally

_TEMPLATES = jinja2.Environment(loader=jinja2.FileSystemLoader(Path(__file__).parent), autoescape=True)
_MARKDOWN = MarkdownIt().enable("table")  # the names in a table are escaped where it is made
# nbconvert would set the source that a cell shows in the font of the prose.
_CODE_FONT = "<style>.jp-RenderedMarkdown .highlight pre { font-family: var(--jp-code-font-family) }</style>"


def write_report(profile: str) -> Path:
    """One file, which needs no network. Its links go to the executed notebooks' pages."""
    out = out_folder(profile)
    published_profile = (complete_profiles(OVERVIEW) or [profile])[-1]
    ledgers = {"yours": Ledger(out), "published": Ledger(results_folder(published_profile))}
    claims = {side: ledger.claims() for side, ledger in ledgers.items()}
    page = _TEMPLATES.get_template("report.html").render(
        profile=profile,
        published_profile=published_profile,
        caveat=CAVEAT,
        tallies={side: tally(table) for side, table in claims.items()},
        claims=zip(*(table.to_dict("records") for table in claims.values()), strict=True),
        controls={side: ledger.controls().to_dict("records") for side, ledger in ledgers.items()},
        notebooks=[_section(path, out / "notebooks") for path in sorted(CHECKOUT.glob("notebooks/*.ipynb"))],
        interval_in_words=interval_in_words,
        remarks=remarks,
        markdown=_MARKDOWN.render,
    )
    with replacing(out / "index.html") as aside:
        aside.write_text(page, encoding="utf-8")
    return out / "index.html"


def write_page(executed: Path) -> None:
    """A notebook as HTML beside it, since a browser shows an `.ipynb` as its source."""
    notebook = nbformat.read(executed, as_version=4)
    drop_widgets(notebook)
    checkout = quote(os.path.relpath(CHECKOUT, executed.parent))
    for cell in notebook.cells:
        if cell.cell_type == "markdown":
            cell.source = _relinked(cell.source, checkout)
        for output in cell.get("outputs", []):
            if "text/markdown" in output.get("data", {}):
                output.data["text/markdown"] = _relinked(output.data["text/markdown"], checkout)
    page, _ = HTMLExporter().from_notebook_node(notebook, {"metadata": {"name": executed.stem}})
    page = page.replace("</head>", f"{_CODE_FONT}</head>", 1)
    with replacing(executed.with_suffix(".html")) as aside:
        aside.write_text(page, encoding="utf-8")


def _relinked(markdown: str, checkout: str) -> str:
    """A notebook's links start from `notebooks/`, and its page lies elsewhere."""
    markdown = re.sub(r"\[!\[Open in Colab.*", "", markdown).replace("](../", f"]({checkout}/")
    return re.sub(r"(?<=\]\()(\w+)\.ipynb", r"\1.html", markdown)


def _section(committed: Path, executed: Path) -> dict[str, Any]:
    """A notebook's title, and each of its tables and figures by whose it is."""
    source, page = nbformat.read(committed, as_version=4), executed / f"{committed.stem}.html"
    artifacts: dict[str, dict[str, Any]] = defaultdict(dict)
    sides = {"yours": _read_if_whole(executed / committed.name) if page.exists() else [], "published": source.cells}
    for side, cells in sides.items():
        for cell in cells:
            for output in cell.get("outputs", []):
                label = output.get("metadata", {}).get("srlib")
                if label and label["computed"] == (side == "yours"):  # a reader may have saved a run of their own
                    artifacts[label["name"]][side] = {"data": output.data, "cell": cell.get("id", "")}
    return {
        "name": committed.stem,
        "title": "".join(cell.source for cell in source.cells[:1]).partition("\n")[0].lstrip("# "),
        "page": page.exists() and f"notebooks/{quote(page.name)}",
        "artifacts": artifacts,
    }


def _read_if_whole(path: Path) -> list[Any]:
    try:
        return nbformat.read(path, as_version=4).cells
    except (FileNotFoundError, ValueError):  # papermill writes in place, so a kill can cut its file short
        return []
