"""The bodies of requests and responses, as the OpenAPI description gives them."""

from typing import Annotated, Any, Generic, Literal, TypeVar

from fastapi import Query
from pydantic import BaseModel, ConfigDict, Field

from plainloop.core.values import Call, Pending, Usage
from plainloop.service.accounts import MAX_NAME

T = TypeVar("T")

Status = Literal["queued", "running", "done", "waiting", "stopped", "failed", "cancelled"]
Name = Annotated[str, Field(min_length=1, max_length=MAX_NAME)]
# No route matches a line break, so such a session could be neither read nor erased.
Session = Annotated[Name, Field(pattern=r"^[^\n]*$")]
Count = Annotated[int, Query(ge=1, le=1000)]
Offset = Annotated[int, Query(ge=0, le=10**9)]
Whose = Annotated[
    str | None, Query(description="For an operator. By default everyone's, or their own.")
]


class _Strict(BaseModel):
    """A misspelt field must not be ignored."""

    model_config = ConfigDict(extra="forbid", strict=True)


class NewRun(_Strict):
    agent: Name
    input: Any = Field(
        description="Text, or a list of text, image_url and file parts as in OpenAI's Chat API. "
        "A flow also takes any JSON that fits its input's type."
    )
    session: Session | None = None
    steer: bool = Field(False, description="Join the session's run, if one is active or waiting.")
    history: list[Any] | None = Field(None, description="Earlier messages, for a new session.")


class NewResult(_Strict):
    session: Name
    id: Name = Field(description="Of what waits, or the name of a flow's step.")
    value: Any


class Decision(_Strict):
    decision: Literal["approve", "deny"]
    reason: str | None = Field(None, max_length=10_000)
    arguments: dict[str, Any] | None = Field(
        None, description="To approve in place of the model's."
    )


class NewFork(_Strict):
    session: Name
    step: int | None = Field(None, ge=0, le=10**9)
    record: int | None = Field(None, ge=1, description="In place of step: the one that it ends.")


class Accepted(BaseModel):
    id: str
    session: str
    status: Status


class RunSummary(Accepted):
    agent: str
    user: str
    title: str
    created: float
    updated: float


class Run(Accepted):
    agent: str
    user: str
    output: Any
    reason: str | None
    detail: str | None
    usage: Usage
    calls: list[Call]
    pending: list[Pending]
    warnings: list[str]
    model: str | None
    answered_by: str | None


class Listing(BaseModel, Generic[T]):
    data: list[T]


class Cause(BaseModel):
    message: str
    type: str


class Refusal(BaseModel):
    error: Cause
