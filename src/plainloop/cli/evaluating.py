"""The command that tests an agent on a file of cases."""

import shlex
import sys
from contextlib import redirect_stdout
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter

from plainloop.cli.options import JsonFlag, Options
from plainloop.cli.terminal import answer, as_json, say, visible
from plainloop.cli.view import line
from plainloop.core.text import shorten
from plainloop.errors import UsageError
from plainloop.inspection.timeline import INDENT
from plainloop.inspection.wording import total_text
from plainloop.runtime.blocking import block_on
from plainloop.runtime.journal import new_id

if TYPE_CHECKING:
    from plainloop.evaluation.grading import Graded

Labels = Annotated[list[str] | None, Parameter(negative="")]


def eval_(
    cases: str,
    /,
    *,
    only: Labels = None,
    skip: Labels = None,
    pass_rate: float = 100,
    json: JsonFlag = False,
    options: Options = Options(),
) -> int:
    """Run an agent on cases with known answers, and report success, steps and tokens.

    Args:
        cases: A file with one JSON object to a line, such as {"input": "6*7?", "expect": 42}.
        only: Run only the cases with this name or tag.
        skip: Leave out the cases with this name or tag.
        pass_rate: The percentage that must pass for exit code 0.
    """
    from plainloop.evaluation.attempts import attempt
    from plainloop.evaluation.cases import choose, read_cases
    from plainloop.evaluation.grading import Graded, grade
    from plainloop.evaluation.scores import scores

    if not 0 <= pass_rate <= 100:
        raise UsageError("--pass-rate is a percentage, from 0 to 100.")
    chosen, agent = choose(read_cases(cases), only or [], skip or []), options.load()
    limits, results, rows = options.limits(agent._runner.limits), list[Graded](), []
    try:
        for case in chosen:
            session = f"eval-{new_id()}"
            user = options.user or session  # so that no case remembers another
            with redirect_stdout(sys.stderr):  # what a tool prints is not the report
                outcome = block_on(attempt(agent, case, session, user, limits))
            results.append(graded := grade(case, outcome))
            verdict = {"name": case.name, "passed": not graded.faults, "faults": graded.faults}
            rows.append({**verdict, "session": session, "user": user, **vars(outcome)})
            tell(graded)
            if graded.faults:
                where = shlex.join([session, "--user", user, *_place(options)])
                say(f"{INDENT}plainloop show {where}", "dim")
    finally:  # what has been paid for is reported, even after Ctrl-C or an outage
        total, by_tag = scores(results)
        if results and json:
            answer(as_json({**vars(total), "tags": by_tag, "results": rows}))
        elif results:
            answer(report(results))
    return int(100 * total.passed < pass_rate * total.cases)


def _place(options: Options) -> list[str]:
    if options.store:
        return ["--store", options.shown()]
    return ["--agent", options.agent] if options.agent else []


def tell(graded: "Graded") -> None:
    case, outcome, faults = graded
    heading = f"{visible(case.name)} · {total_text(outcome.usage, outcome.seconds)}"
    if not faults:
        return line("pass", heading, "green")
    said = [f"It said: {shorten(' '.join(outcome.answer.split()), 300)}"] * bool(outcome.answer)
    line("FAIL", "\n".join([heading, *faults, *said]), "red")


def report(results: list["Graded"]) -> str:
    """A table by tag. Steps, tokens and cost are means for a case."""
    from rich.cells import cell_len, set_cell_size

    from plainloop.evaluation.scores import scores

    total, by_tag = scores(results)
    cells = [["", "Passed", "Rate", "Steps a case", "Tokens in", "Tokens out", "Cost"]]
    for tag, score in [*by_tag.items(), ("All", total)]:
        count, used = score.cases, score.usage
        means = f"{used.input_tokens / count:,.0f}", f"{used.output_tokens / count:,.0f}"
        cost = "unknown" if used.cost is None else f"${used.cost / count:.4f}"
        passed = f"{score.passed}/{count}", f"{score.passed / count:.0%}"
        cells.append([visible(tag), *passed, f"{used.steps / count:.1f}", *means, cost])
    first, *widths = (max(map(cell_len, column)) for column in zip(*cells, strict=True))
    return "\n".join(
        "  ".join([set_cell_size(tag, first), *map(str.rjust, figures, widths)])
        for tag, *figures in cells
    )
