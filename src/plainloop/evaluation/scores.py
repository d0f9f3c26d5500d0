"""Graded cases, added up."""

from collections import defaultdict
from dataclasses import dataclass

from plainloop.core.values import Usage
from plainloop.evaluation.grading import Graded


@dataclass
class Score:
    cases: int = 0
    passed: int = 0
    usage: Usage = Usage()  # noqa: RUF009 - it is frozen

    def add(self, graded: Graded) -> None:
        self.cases += 1
        self.passed += not graded.faults
        self.usage += graded.outcome.usage


def scores(results: list[Graded]) -> tuple[Score, dict[str, Score]]:
    """For all the cases, and for each tag."""
    total, by_tag = Score(), defaultdict[str, Score](Score)
    for graded in results:
        for score in (total, *(by_tag[tag] for tag in dict.fromkeys(graded.case.tags))):
            score.add(graded)
    return total, dict(sorted(by_tag.items(), key=lambda item: item[0].casefold()))
