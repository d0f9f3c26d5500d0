"""OpenAI's `response_format`: the schema that it asks for, and whether an agent can keep to it."""

import asyncio
from typing import Any, Literal

from pydantic import BaseModel, Field

from plainloop.core.prompts import Prompts
from plainloop.core.text import Json, dumps
from plainloop.errors import UsageError
from plainloop.runtime.config import AgentConfig
from plainloop.runtime.runner import Runner
from plainloop.typed.answer_schema import checked_schema


class NamedSchema(BaseModel):
    """`name` and `strict` are ignored: an answer is always checked."""

    body: dict[str, Any] = Field({}, alias="schema")
    description: str | None = None


class ResponseFormat(BaseModel):
    type: Literal["text", "json_object", "json_schema"]
    json_schema: NamedSchema | None = None


async def with_format(runner: Runner, message: Json, format: ResponseFormat | None) -> Json:
    """The schema is the caller's words. So it is asked for in their message, where hooks see it."""
    if format is None or format.type == "text":
        return message
    if not isinstance(runner, AgentConfig):
        raise UsageError("response_format is for agents. A flow's code makes its own answer.")
    schema = await _schema_of(format)
    own = runner.output.schema
    if own is not None and (clash := _clash(own, schema, "the answer")):
        raise UsageError(f"This agent's own output type cannot fit response_format: {clash}.")
    request = Prompts(runner.prompts).typed_answer.format(schema=dumps(schema))
    return {**message, "text": f"{message['text']}\n\n{request}", "answer_schema": schema}


async def _schema_of(format: ResponseFormat) -> Json:
    if format.type == "json_object":
        return {"type": "object"}
    if not (named := format.json_schema):
        raise UsageError("A response_format of the type json_schema needs its json_schema.")
    described = {"description": named.description} if named.description else {}
    try:
        return await asyncio.to_thread(checked_schema, described | named.body)
    except ValueError as error:
        raise UsageError(f"The schema in response_format cannot be used: {error}.") from None


def _clash(own: Any, wanted: Any, place: str) -> str | None:
    """Why no value fits both, where types and fields show it. The run finds out any other case."""
    if not (isinstance(own, dict) and isinstance(wanted, dict)):
        return None
    has, needs = _types(own), _types(wanted)
    if has and needs and not has & needs:
        return f"{place} is {' or '.join(sorted(has))}, and not {' or '.join(sorted(needs))}"
    if "properties" not in own:
        return _clash(own.get("items"), wanted.get("items"), f"each item of {place}")
    fields, asked = own["properties"], wanted.get("properties", {})
    for name in wanted.get("required", ()):
        if name not in fields and not own.get("additionalProperties"):
            return f"{place} has no field {name!r}"
    for name, field in fields.items():
        is_always_there = name in own.get("required", ()) or "default" in field
        if is_always_there and name not in asked and wanted.get("additionalProperties") is False:
            return f"{place} always has the field {name!r}"
    clashes = (_clash(fields[name], asked.get(name), repr(name)) for name in fields)
    return next(filter(None, clashes), None)


def _types(schema: Json) -> set[str]:
    named = schema.get("type", [])
    names = named if isinstance(named, list) else [named]
    return {"number" if name == "integer" else name for name in names}
