"""A typed profile, kept as one memory for each field so that a person can read and edit it."""

from typing import TYPE_CHECKING, Any, TypeVar

from plainloop.core.text import Json, dumps
from plainloop.core.values import Fact
from plainloop.errors import UsageError
from plainloop.memory.user_memories import MAX_FILED, PROFILE, UserMemories
from plainloop.typed.parameters import explain
from plainloop.typed.schema import tidy, unwrap

if TYPE_CHECKING:
    from pydantic import BaseModel

P = TypeVar("P", bound="BaseModel")


def schema(kind: "type[BaseModel]") -> Json:
    from pydantic import BaseModel

    is_model = isinstance(kind, type) and issubclass(kind, BaseModel)
    if not is_model or any(field.is_required() for field in kind.model_fields.values()):
        raise UsageError("A profile is a pydantic model in which every field has a default.")
    return tidy({**kind.model_json_schema(by_alias=False), "additionalProperties": False})


async def read(memories: UserMemories, kind: type[P]) -> P:
    facts = await _fields(memories, kind)
    if broken := _broken(kind, facts):
        raise UsageError(
            f"Memory {broken[0].id} is not a valid {broken[0].key} for the profile. "
            "Edit or delete it. Anything but text is written as JSON."
        )
    return _validated(kind, {fact.key: fact.text for fact in facts})


async def update(
    memories: UserMemories, kind: "type[BaseModel]", changes: Json, source: str
) -> None:
    """Models fill the fields that they have nothing for with null, so that changes nothing."""
    changes = {name: value for name, value in changes.items() if value not in (None, "")}
    facts = await _fields(memories, kind)
    broken = _broken(kind, facts)
    stored = {fact.key: fact.text for fact in facts if fact not in broken}
    values = _validated(kind, stored | changes).model_dump(mode="json", by_alias=False)
    texts = {
        name: values[name] if isinstance(values[name], str) else dumps(values[name])
        for name in changes
    }
    if any(len(text) > MAX_FILED for text in texts.values()):
        raise UsageError(f"A field is at most {MAX_FILED:,} characters.")
    for name, text in texts.items():
        await memories.save(text, source, slot=PROFILE, key=name, replaces=[])


async def _fields(memories: UserMemories, kind: "type[BaseModel]") -> list[Fact]:
    facts = await memories.store.latest(memories.user, PROFILE)
    return [fact for fact in facts if fact.key in kind.model_fields]


def _validated(kind: type[P], values: Json) -> P:
    described = schema(kind)
    try:
        given = unwrap(values, described, described)
        return kind.model_validate(given, strict=False, by_alias=False, by_name=True)
    except ValueError as error:
        raise UsageError(f"The profile is not valid: {explain(error)}") from error


def _broken(kind: "type[BaseModel]", facts: list[Fact]) -> list[Fact]:
    """The fields that a person's edit, or a change of the type, has made invalid."""
    try:
        _validated(kind, {fact.key: fact.text for fact in facts})
    except UsageError as error:
        problems: list[Any] = getattr(error.__cause__, "errors", list)()
        return [f for f in facts if any(problem["loc"][:1] == (f.key,) for problem in problems)]
    return []
