"""A typed profile, kept as one memory for each field so that a person can read and edit it."""

from typing import TYPE_CHECKING, Any, TypeVar

from plainloop.core.text import Json, dumps
from plainloop.errors import UsageError
from plainloop.memory.shelf import MAX_FILED, PROFILE, Shelf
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


async def read(shelf: Shelf, kind: type[P], changes: Json | None = None) -> P:
    facts = await shelf.store.latest(shelf.user, PROFILE)
    stored: dict[str, Any] = {f.key: f.text for f in facts if f.key in kind.model_fields}
    described = schema(kind)
    values = unwrap(stored, described, described) | (changes or {})
    try:
        given = {name: value for name, value in values.items() if value is not None}
        return kind.model_validate(given, strict=False, by_alias=False, by_name=True)
    except ValueError as error:
        raise UsageError(f"The profile is not valid: {explain(error)}") from None


async def update(shelf: Shelf, kind: "type[BaseModel]", changes: Json, source: str) -> None:
    """A field that is given as null or empty is forgotten."""
    values = (await read(shelf, kind, changes)).model_dump(mode="json", by_alias=False)
    texts = {
        name: values[name] if isinstance(values[name], str) else dumps(values[name])
        for name, given in changes.items()
        if given is not None and str(given).strip()
    }
    if any(len(text) > MAX_FILED for text in texts.values()):
        raise UsageError(f"A field is at most {MAX_FILED:,} characters.")
    for name, text in texts.items():
        await shelf.save(text, source, slot=PROFILE, key=name, replaces=[])
    facts = await shelf.store.latest(shelf.user, PROFILE)
    if gone := [fact.id for fact in facts if fact.key in changes.keys() - texts.keys()]:
        await shelf.delete(gone)
