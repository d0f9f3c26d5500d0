"""A schema in the small dialect that a provider can enforce while the model writes.

Frozen: requests are rendered through it. What it cannot enforce moves to the descriptions, and
every value is validated by the original afterwards.
"""

from collections.abc import Iterator
from typing import Any

from plainloop.core.text import Json, dumps
from plainloop.providers.portable import with_words

_MAX_DEPTH = 10
_MAX_ENUM_VALUES = 250  # in all; past this, OpenAI limits their length and then their number
_FORMATS = "date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid"
_NO_STAND_IN = {"$ref", "allOf", "not", "if", "prefixItems", "patternProperties"}
_NULL = {"type": "null"}


class _NotPossible(Exception):
    pass


def strict_form(schema: Json, *, all_required: bool) -> Json | None:
    """None if the dialect would rule out values that the schema allows, as for a dict.

    With `all_required`, an optional property is required but may be null. See `without_fillers`.
    """
    if schema.get("type") != "object":
        return None
    try:
        strict = _strict(schema, all_required, 0)
    except _NotPossible:
        return None
    if _enum_values(strict) > _MAX_ENUM_VALUES:
        return None
    if all_required and _has_unclear_null(schema):
        return None
    return strict


def _strict(schema: Any, all_required: bool, depth: int) -> Json:
    if not isinstance(schema, dict) or schema.keys() & _NO_STAND_IN or depth > _MAX_DEPTH:
        raise _NotPossible
    rest = dict(schema)
    strict: Json = {}
    if branches := rest.pop("anyOf", None) or rest.pop("oneOf", None):
        if "properties" in rest or depth == 0:
            raise _NotPossible
        strict["anyOf"] = [_strict(branch, all_required, depth + 1) for branch in branches]
    elif "type" in rest:
        strict |= {key: rest.pop(key) for key in ("type", "enum", "const") if key in rest}
    else:
        raise _NotPossible

    kinds = strict.get("type", [])
    if "object" in kinds:
        strict |= _closed(rest, all_required, depth)
    if "array" in kinds:
        strict["items"] = _strict(rest.pop("items", None), all_required, depth + 1)
    if rest.get("format") in _FORMATS:
        strict["format"] = rest.pop("format")
    if rest.pop("nullable", False):
        strict = _or_null(strict)
    if "description" in rest:
        strict["description"] = rest.pop("description")
    return with_words(strict, dumps(rest)) if rest else strict


def _closed(rest: Json, all_required: bool, depth: int) -> Json:
    """Takes an object's keywords out of `rest`."""
    given = rest.pop("properties", {})
    required = rest.pop("required", [])
    others = rest.pop("additionalProperties", None)
    takes_any_key = others not in (None, False) or (others is None and not given and depth > 0)
    if takes_any_key or not set(required) <= given.keys():
        raise _NotPossible
    properties = {name: _strict(inner, all_required, depth + 1) for name, inner in given.items()}
    if all_required:
        for name in properties.keys() - set(required):
            if _takes_null(given[name]) and "default" not in given[name]:
                raise _NotPossible  # null may mean "clear it", and nothing would say "leave it"
            properties[name] = _or_null(properties[name])
        required = list(properties)
    return {"properties": properties, "required": required, "additionalProperties": False}


def _or_null(strict: Json) -> Json:
    if _takes_null(strict):
        return strict
    inner = {key: value for key, value in strict.items() if key != "description"}
    either: Json = {"anyOf": [*inner.get("anyOf", [inner]), _NULL]}
    return with_words(either, strict["description"]) if "description" in strict else either


def _takes_null(schema: Json) -> bool:
    for one in _options(schema):
        is_left_out_of_enum = None not in one.get("enum", [None])
        if one.get("nullable") or ("null" in one.get("type", []) and not is_left_out_of_enum):
            return True
    return False


def _options(schema: Any) -> Iterator[Json]:
    if isinstance(schema, dict):
        yield schema
        for branch in (*schema.get("anyOf", ()), *schema.get("oneOf", ())):
            yield from _options(branch)


def _owners(schema: Json, name: str) -> list[Json]:
    """The options of a union that have this property."""
    return [one for one in _options(schema) if name in one.get("properties", {})]


def _of_property(schema: Json, name: str) -> Json:
    return {"anyOf": [one["properties"][name] for one in _owners(schema, name)]}


def _of_items(schema: Json) -> Json:
    return {"anyOf": [one["items"] for one in _options(schema) if "items" in one]}


def _has_unclear_null(schema: Json) -> bool:
    """Whether some null would be a filler in one option of a union, and a value in another."""
    for name in {name for one in _options(schema) for name in one.get("properties", {})}:
        inner = _of_property(schema, name)
        needs_filler = any(
            name not in one.get("required", ()) and not _takes_null(one["properties"][name])
            for one in _owners(schema, name)
        )
        if (needs_filler and _takes_null(inner)) or _has_unclear_null(inner):
            return True
    items = _of_items(schema)
    return bool(items["anyOf"]) and _has_unclear_null(items)


def without_fillers(value: Any, schema: Json) -> Any:
    """Leave out each null that only stands for a property that `all_required` made required."""
    if isinstance(value, list):
        items = _of_items(schema)
        return [without_fillers(item, items) for item in value]
    if not isinstance(value, dict):
        return value
    return {
        name: without_fillers(item, _of_property(schema, name))
        for name, item in value.items()
        if item is not None or not _is_filler(schema, name)
    }


def _is_filler(schema: Json, name: str) -> bool:
    """Whether a null for this property means no more than to leave it out."""
    inner = _of_property(schema, name)
    is_optional = [name not in one.get("required", ()) for one in _owners(schema, name)]
    if not _takes_null(inner):
        return any(is_optional)
    return all(is_optional) and all(one.get("default", ...) is None for one in inner["anyOf"])


def _inside(strict: Json) -> list[Json]:
    inner = *strict.get("properties", {}).values(), *strict.get("anyOf", ()), strict.get("items")
    return [one for one in inner if one]


def _enum_values(strict: Json) -> int:
    return len(strict.get("enum", ())) + sum(map(_enum_values, _inside(strict)))


def counts(strict: Json) -> tuple[int, int]:
    """Its optional properties and its unions, of which Claude allows only so many in a request."""
    properties = strict.get("properties", {})
    optional = len(properties) - len(strict.get("required", ()))
    unions = 0
    if "anyOf" in strict or isinstance(strict.get("type"), list):
        unions = 1
    for inner in _inside(strict):
        inner_optional, inner_unions = counts(inner)
        optional += inner_optional
        unions += inner_unions
    return optional, unions
