"""Schemas of any draft of JSON Schema, as draft 2020-12. Claude takes no other."""

from dataclasses import dataclass
from functools import cache
from typing import Any

from plainloop.core.text import Json
from plainloop.typed.regexes import searcher
from plainloop.typed.schema import rewrite, tidy


@dataclass(frozen=True)
class Reading:
    offered: Json  # to the model
    enforced: Json  # on the arguments
    draft: Any  # the validator class for `enforced`


def read_schema(schema: Json) -> Reading:
    """Raises ValueError if no draft makes sense of it."""
    from jsonschema import Draft202012Validator as Current
    from jsonschema.validators import validator_for

    try:
        declared = validator_for(schema, default=Current)
        written = tidy(schema)
        upgraded = rewrite(written, _upgrade)
    except (AttributeError, TypeError):
        raise ValueError(_fault(schema, Current) or "it is not a JSON Schema") from None

    if declared is not Current and not _fault(schema, declared):
        if not _fault(written, Current):
            return Reading(written, written, declared)
        return Reading(rewrite(upgraded, _without_faults), written, declared)

    # It names no draft, or does not keep to the one it names. Each form speaks for itself.
    if fault := _fault(upgraded, Current):
        raise ValueError(fault)
    if upgraded == written or not _fault(written, Current):
        return Reading(written, upgraded, Current)
    return Reading(upgraded, upgraded, Current)


def _fault(schema: Json, draft: Any) -> str | None:
    from jsonschema import SchemaError

    try:
        draft.check_schema(schema, format_checker=_formats())
    except SchemaError as error:
        return error.message
    return None


@cache
def _formats() -> Any:
    from jsonschema import FormatChecker

    def is_pattern(value: object) -> bool:
        return not isinstance(value, str) or bool(searcher(value))

    formats = FormatChecker(formats=())
    formats.checks("regex", raises=ValueError)(is_pattern)
    return formats


def _without_faults(node: Json) -> Json:
    """An old draft lets a word such as `examples` hold anything, since it does not know it."""
    return {key: value for key, value in node.items() if _is_sound({key: value})}


def _is_sound(keyword: Json) -> bool:
    """The schemas inside it are judged in their turn."""
    from jsonschema import Draft202012Validator as Current

    emptied = rewrite(keyword, lambda node: node if node is keyword else {})
    return not _fault(emptied, Current)


def _upgrade(node: Json) -> Json:
    node = dict(node)
    _upgrade_required(node)
    _upgrade_bound(node, "minimum", "exclusiveMinimum")
    _upgrade_bound(node, "maximum", "exclusiveMaximum")
    _upgrade_tuple(node)
    _upgrade_dependencies(node)
    _upgrade_draft3(node)
    if isinstance(node.get("$recursiveAnchor"), bool):
        del node["$recursiveAnchor"]
    if "$recursiveRef" in node:
        node["$ref"] = node.pop("$recursiveRef")
    return node


def _upgrade_required(node: Json) -> None:
    """In draft 3, each property says for itself whether it is required."""
    if isinstance(node.get("required"), bool):
        del node["required"]  # its parent has read it
    for name, inner in node.get("properties", {}).items():
        listed = node.get("required", [])
        if isinstance(inner, dict) and inner.get("required") is True and name not in listed:
            node["required"] = [*listed, name]


def _upgrade_bound(node: Json, inclusive: str, exclusive: str) -> None:
    if node.get(exclusive) is True and inclusive in node:
        node[exclusive] = node.pop(inclusive)
    elif isinstance(node.get(exclusive), bool):
        del node[exclusive]


def _upgrade_tuple(node: Json) -> None:
    if not isinstance(node.get("items"), list):
        return
    if first := node.pop("items"):
        node["prefixItems"] = first
    if "additionalItems" in node:
        node["items"] = node.pop("additionalItems")


def _upgrade_dependencies(node: Json) -> None:
    for name, needs in node.pop("dependencies", {}).items():
        if isinstance(needs, str):
            needs = [needs]
        keyword = "dependentRequired" if isinstance(needs, list) else "dependentSchemas"
        node[keyword] = {**node.get(keyword, {}), name: needs}


def _upgrade_draft3(node: Json) -> None:
    if "divisibleBy" in node:
        node["multipleOf"] = node.pop("divisibleBy")
    types = _as_list(node.get("type", []))
    if "any" in types:
        del node["type"]
    elif any(isinstance(one, dict) for one in types):
        node["anyOf"] = _as_schemas(node.pop("type"))
    # Elsewhere these two words are often an author's own, and mean something else.
    if bases := [base for base in _as_list(node.get("extends")) if isinstance(base, dict)]:
        del node["extends"]
        node["allOf"] = [*node.get("allOf", []), *bases]
    if node.get("disallow") and all(map(_is_type, _as_list(node["disallow"]))):
        node["not"] = {"anyOf": _as_schemas(node.pop("disallow"))}


def _is_type(value: Any) -> bool:
    names = "any", "array", "boolean", "integer", "null", "number", "object", "string"
    return isinstance(value, dict) or value in names


def _as_schemas(types: Any) -> list[Json]:
    return [one if isinstance(one, dict) else {"type": one} for one in _as_list(types)]


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]
