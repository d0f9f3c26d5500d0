"""A tool's schema, without the forms that some provider refuses. Calls are checked by the original.

Frozen: requests are rendered through it. A further change needs a new name in `Refused`.
"""

import re
from collections.abc import Iterable
from typing import Any

from plainloop.core.text import Json, dumps

_CHOICES = "anyOf", "oneOf"
_NOT_AT_THE_ROOT = *_CHOICES, "allOf", "$ref", "not", "enum", "const", "if", "then", "else"
_BY_NAME = "properties", "patternProperties", "$defs"
_INSIDE = *_CHOICES, "allOf", "items", "prefixItems", "additionalProperties"

# Each property's possible schemas, and the properties that are required in any case.
_Members = tuple[dict[str, list[Any]], list[str]]


def with_words(schema: Json, words: str) -> Json:
    """Say in its description what the schema itself may not."""
    return {**schema, "description": f"{schema.get('description', '')} {words}".strip()}


# root_choices


def flattened(schema: Json) -> Json:
    """One object with the properties of all its alternatives."""
    if not schema.keys() & set(_NOT_AT_THE_ROOT):
        return schema
    definitions = _Definitions(schema.get("$defs", {}))
    properties, required = _members(schema, definitions)
    flat = {key: value for key, value in schema.items() if key not in _NOT_AT_THE_ROOT}
    flat["properties"] = {name: _any_of(options) for name, options in properties.items()}
    if required:
        flat["required"] = required
    for key in _CHOICES:
        sets = [_in_words(branch, definitions) for branch in schema.get(key, ())]
        if len(sets) > 1:
            flat = with_words(flat, f"Give one of these sets of arguments: {' or '.join(sets)}.")
    return flat


class _Definitions:
    """Each is read once. Many references to a few could otherwise take for ever."""

    def __init__(self, schemas: Json) -> None:
        self._schemas = schemas
        self._read: dict[str, _Members] = {}

    def members(self, reference: str) -> _Members:
        name = reference.rpartition("/")[2]
        if name not in self._read:
            self._read[name] = {}, []  # for a reference to itself
            self._read[name] = _members(self._schemas.get(name), self)
        return self._read[name]


def _members(schema: Any, definitions: _Definitions) -> _Members:
    if not isinstance(schema, dict):
        return {}, []
    properties = {name: [inner] for name, inner in schema.get("properties", {}).items()}
    required = list(schema.get("required", ()))
    parts = [_members(part, definitions) for part in schema.get("allOf", ())]
    if reference := schema.get("$ref"):
        parts.append(definitions.members(reference))
    for their_properties, their_required in parts:
        properties = their_properties | properties
        required += their_required

    choices = [schema[key] for key in _CHOICES if schema.get(key)]
    if "if" in schema:
        choices.append([schema.get("then"), schema.get("else")])
    either: dict[str, list[Any]] = {}
    for choice in choices:
        branches = [_members(branch, definitions) for branch in choice]
        for their_properties, _ in branches:
            for name, options in their_properties.items():
                either.setdefault(name, []).extend(options)
        _, of_the_first = branches[0]
        required += [name for name in of_the_first if all(name in other for _, other in branches)]
    for name, options in either.items():
        properties.setdefault(name, _distinct(options))
    return properties, list(dict.fromkeys(required))


def _in_words(branch: Any, definitions: _Definitions) -> str:
    properties, required = _members(branch, definitions)
    words = []
    for name in required or properties:
        fixed = [
            o["const"] for o in properties.get(name, ()) if isinstance(o, dict) and "const" in o
        ]
        words.append(f"{name}={dumps(fixed[0])}" if fixed else name)
    return f"({', '.join(words)})"


def _distinct(options: list[Any]) -> list[Any]:
    return list({dumps(option): option for option in options}.values())


def _any_of(options: list[Any]) -> Any:
    distinct = _distinct(options)
    return distinct[0] if len(distinct) == 1 else {"anyOf": distinct}


# bare_arrays


def with_items(schema: Any) -> Any:
    """Every array says what it holds. A tuple holds any of its members."""
    if isinstance(schema, list):
        return [with_items(inner) for inner in schema]
    if not isinstance(schema, dict):
        return schema
    schema = dict(schema)
    for key, value in schema.items():
        if key in _BY_NAME:
            schema[key] = {name: with_items(inner) for name, inner in value.items()}
        elif key in _INSIDE:
            schema[key] = with_items(value)

    kinds = schema.get("type", [])
    if "array" not in kinds or isinstance(schema.get("items"), dict):
        return schema
    members = schema.pop("prefixItems", [])
    either = _any_of(members) if members else {}
    schema["items"] = either if isinstance(either, dict) else {}
    if members and either not in members:
        return with_words(schema, f"Its items, in order: {dumps(members)}")
    return schema


# odd_keys and odd_names


def plain_keys(keys: Iterable[str]) -> dict[str, str]:
    """Another name for each parameter that Claude would refuse."""
    return _stand_ins(list(keys), "[a-zA-Z0-9_.-]{1,64}", "arg")


def plain_names(names: Iterable[str]) -> dict[str, str]:
    """Another name for each tool that Kimi would refuse."""
    return _stand_ins(list(names), "[a-zA-Z_].*", "tool")


def _stand_ins(names: list[str], allowed: str, word: str) -> dict[str, str]:
    taken = set(names)
    stand_ins = {}
    for name in names:
        if re.fullmatch(allowed, name):
            continue
        stem = re.sub("[^a-zA-Z0-9_.-]+", "_", name).strip("_")[:50]
        if not re.fullmatch(allowed, stem):
            stem = f"{word}_{stem}".rstrip("_")
        stand_in = stem
        number = 1
        while stand_in in taken:
            number += 1
            stand_in = f"{stem}_{number}"
        taken.add(stand_in)
        stand_ins[name] = stand_in
    return stand_ins


def with_keys(schema: Json, stand_ins: dict[str, str]) -> Json:
    if not stand_ins:
        return schema
    properties = {}
    for key, inner in schema["properties"].items():
        if key in stand_ins:
            described = inner if isinstance(inner, dict) else {}
            inner = with_words(described, f"(This is {dumps(key)}.)")
        properties[stand_ins.get(key, key)] = inner
    renamed = {**schema, "properties": properties}
    if "required" in schema:
        renamed["required"] = [stand_ins.get(key, key) for key in schema["required"]]
    return renamed
