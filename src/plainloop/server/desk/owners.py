"""Whose session a request is about."""

from typing import Annotated

from fastapi import Path

from plainloop.server.gate import Admitted
from plainloop.server.runs import whose

Position = Annotated[int, Path(ge=1, le=10**15, description="Of a record in the journal")]


def owner(request: Admitted, user: str | None) -> str:
    """The caller, unless an operator names someone else."""
    return request.caller.user if user is None else whose(request.caller, user) or ""
