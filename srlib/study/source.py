"""srlib's own source in a notebook, so that an equation stands beside the code that really runs."""

import ast
import textwrap
from importlib.resources import files

from IPython.display import Markdown, display

from srlib.errors import SrlibError, require_choice
from srlib.text import markdown_text

Definition = ast.ClassDef | ast.FunctionDef


def show_source(file: str, *names: str) -> None:
    """Show classes, functions or methods of a file in srlib: `show_source("engine/losses.py", "Objective.forward")`."""
    path = files("srlib") / file
    if not (path.is_file() and file.endswith(".py")):
        raise SrlibError(f"srlib has no source file {file!r}: name one like 'networks/mfsr.py'")
    text = path.read_text(encoding="utf-8")
    code = "\n\n\n".join(_source_of(name, text) for name in names) if names else text.rstrip()
    heading = f"From [srlib/{markdown_text(file)}](../srlib/{file})"
    if names:
        heading += ": " + ", ".join(f"`{name}`" for name in names)
    display(Markdown(f"{heading}\n\n```python\n{code}\n```"))


def _source_of(name: str, text: str) -> str:
    definitions = _definitions(ast.parse(text))
    require_choice("class or function", name, definitions)
    found = definitions[name]
    first_line = min(node.lineno for node in (found, *found.decorator_list))
    return textwrap.dedent("\n".join(text.splitlines()[first_line - 1 : found.end_lineno]))


def _definitions(parent: ast.Module | ast.ClassDef) -> dict[str, Definition]:
    """By their dotted names."""
    found = {}
    for node in parent.body:
        if isinstance(node, Definition):
            found[node.name] = node
        if isinstance(node, ast.ClassDef):
            found |= {f"{node.name}.{name}": member for name, member in _definitions(node).items()}
    return found
