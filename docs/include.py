"""Refresh the parts of loop.md that come from the source. `make docs` runs this.

Each part lies between a marker and `<!-- end -->`. The markers are `<!-- counts -->`, and
`<!-- include FILE: NAME -->` for a function, a class or a `Class.method`.
"""

import ast
import re
import textwrap
from pathlib import Path

PAGE = Path(__file__).with_name("loop.md")
SOURCE = PAGE.parents[1] / "src" / "plainloop"
PART = re.compile(r"(<!-- (?:counts|include (\S+): (\S+)) -->\n).*?(<!-- end -->)", re.DOTALL)
DEFINITION = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef


def refreshed(page: str) -> str:
    def fill(part: re.Match[str]) -> str:
        marker, file, name, end = part.groups()
        return f"{marker}\n{excerpt(file, name) if file else counts()}\n\n{end}"

    return PART.sub(fill, page)


def excerpt(file: str, name: str) -> str:
    text = (SOURCE / file).read_text("utf-8")
    node = ast.parse(text)
    for part in name.split("."):
        defined = {child.name: child for child in node.body if isinstance(child, DEFINITION)}
        if part not in defined:
            raise LookupError(f"{file} has no {name}. Change its marker in docs/{PAGE.name}.")
        node = defined[part]
    first = min(one.lineno for one in (node, *node.decorator_list))
    lines = text.split("\n")[first - 1 : node.end_lineno]
    code = textwrap.dedent("\n".join(lines))
    link = f"[`{file}`](../src/plainloop/{file})"
    return f"`{name}` in {link}, {len(lines)} lines:\n\n```python\n{code}\n```"


def counts() -> str:
    def under(folder: str) -> set[Path]:
        return set((SOURCE / folder).rglob("*.py"))

    agent, driver, core = SOURCE / "agent.py", SOURCE / "runtime/driver.py", under("core")
    loop, used = {agent, driver, *core}, runtime_imports(driver) - {driver}
    runtime, edges = under("runtime") - used - {driver}, under("providers") | under("stores")
    rows = {
        "`agent.py`": {agent},
        "`core/`: state, decisions, rendering, budgets and compaction": core,
        "`runtime/driver.py`": {driver},
        "**The loop: those three**": loop,
        "What the driver imports from `runtime/`, directly or not, to carry out a step": used,
        "**The loop with those**": loop | used,
        "The rest of `runtime/`, such as opening a run, and flows": runtime,
        "`providers/` and `stores/`; a step uses one of each": edges,
        "The rest: tool schemas, built-in tools, command line, service and so on": (
            under(".") - loop - used - runtime - edges
        ),
        "**All of the source**": under("."),
    }
    sizes = {file: size(file) for file in under(".")}
    table = ["| Part | Files | Lines | Code |", "|---|--:|--:|--:|"]
    for label, files in rows.items():
        lines, code = (sum(sizes[file][column] for file in files) for column in (0, 1))
        table.append(f"| {label} | {len(files)} | {lines:,} | {code:,} |")
    return "\n".join(table)


def runtime_imports(start: Path) -> set[Path]:
    """The file, and each file of runtime/ that its imports lead to."""
    found = [start]
    for file in found:
        for node in ast.walk(ast.parse(file.read_text("utf-8"))):
            if isinstance(node, ast.ImportFrom):
                for name in node.names:
                    match f"{node.module}.{name.name}".split("."):
                        case ["plainloop", "runtime", module, *_]:
                            if (path := SOURCE / "runtime" / f"{module}.py") not in found:
                                found.append(path)
    return set(found)


def size(file: Path) -> tuple[int, int]:
    """All of its lines, and those that are not blank, a comment or part of a docstring."""
    text, docstrings = file.read_text("utf-8"), set()
    for node in ast.walk(ast.parse(text)):
        match node:
            case ast.Expr(value=ast.Constant(value=str())):
                docstrings.update(range(node.lineno, node.end_lineno + 1))
    code = sum(
        number not in docstrings and line.strip()[:1] not in ("", "#")
        for number, line in enumerate(text.split("\n"), 1)
    )
    return text.count("\n"), code


if __name__ == "__main__":
    PAGE.write_text(refreshed(PAGE.read_text("utf-8")), "utf-8")
