"""JSON Schemas in the plain form that providers and small models handle best."""

import math
from collections.abc import Callable, Iterator
from typing import Any
from urllib.parse import unquote

from plainloop.core.text import Json, parse_json

# Past this many, references are kept: writing them all out can grow a schema exponentially.
MAX_INLINED = 64

_NOISE = ("title", "$schema", "$id", "$comment", "$defs", "definitions", "discriminator")
_NAMED_SCHEMAS = ("properties", "patternProperties", "dependentSchemas")
_SCHEMAS = (
    *(
        "items",
        "prefixItems",
        "additionalItems",
        "contains",
        "additionalProperties",
        "propertyNames",
    ),
    *("anyOf", "oneOf", "allOf", "not", "if", "then", "else", "contentSchema"),
    *("unevaluatedItems", "unevaluatedProperties"),
)
# Where older drafts have schemas too.
_OLD_NAMED_SCHEMAS = ("dependencies",)
_OLD_SCHEMAS = ("extends", "disallow", "type")


def tidy(schema: Json) -> Json:
    """Drop titles and write references out. Those that contain themselves move to `$defs`."""
    kept: dict[str, str] = {}
    inlined = 0

    def walk(node: Any, inside: tuple[str, ...]) -> Any:
        nonlocal inlined
        if isinstance(node, list):
            return [walk(item, inside) for item in node]
        if not isinstance(node, dict):
            return node
        result: Json = {}
        for key, value in node.items():
            is_named = key in _NAMED_SCHEMAS  # these keys are the user's names, and may be "title"
            if is_named or (key in _OLD_NAMED_SCHEMAS and _refers(value)):
                result[key] = {name: walk(inner, inside) for name, inner in value.items()}
            elif key in _OLD_SCHEMAS and _refers(value):
                result[key] = walk(value, inside)
            elif key not in _NOISE and not (isinstance(value, float) and not math.isfinite(value)):
                result[key] = walk(value, inside) if key in _SCHEMAS else value
        if (reference := result.pop("$ref", None)) is None:
            return result
        if reference in inside or inlined >= MAX_INLINED:
            return {"$ref": f"#/$defs/{kept.setdefault(reference, f'd{len(kept)}')}", **result}
        inlined += 1
        target = walk(_target(schema, reference), (*inside, reference))
        return _merged(target, result) if isinstance(target, dict) else result

    result: Json = walk(schema, ())
    definitions: Json = {}
    while len(definitions) < len(kept):
        reference, name = list(kept.items())[len(definitions)]
        definitions[name] = walk(_target(schema, reference), tuple(kept))
    return {**result, "$defs": definitions} if definitions else result


def _refers(value: Any) -> bool:
    return "'$ref'" in repr(value)


def _merged(target: Json, beside: Json) -> Json:
    """What a reference leads to, and what stands beside it. The fields of both count."""
    merged = {**target, **beside}
    if "properties" in target and "properties" in beside:
        inherited = {k: v for k, v in target["properties"].items() if k not in beside["properties"]}
        merged["properties"] = inherited | beside["properties"]
    if isinstance(target.get("required"), list) and isinstance(beside.get("required"), list):
        merged["required"] = list(dict.fromkeys(beside["required"] + target["required"]))
    return merged


def rewrite(schema: Any, change: Callable[[Json], Json]) -> Any:
    """A copy, with `change` applied to the schema and then to each schema inside the result."""
    if isinstance(schema, list):
        return [rewrite(item, change) for item in schema]
    if not isinstance(schema, dict):
        return schema
    result = dict(change(schema))
    for key, value in result.items():
        if key in (*_NAMED_SCHEMAS, *_OLD_NAMED_SCHEMAS, "$defs") and isinstance(value, dict):
            result[key] = {name: rewrite(inner, change) for name, inner in value.items()}
        elif key in _SCHEMAS or key in _OLD_SCHEMAS:
            result[key] = rewrite(value, change)
    return result


def _target(root: Json, reference: str) -> Any:
    start, *path = unquote(reference).split("/")
    try:
        node: Any = {"#": root}[start]  # anything else would have to be fetched
        for step in path:
            name = step.replace("~1", "/").replace("~0", "~")
            node = node[int(name) if isinstance(node, list) else name]
    except (LookupError, ValueError, TypeError):
        raise ValueError(f"the reference {reference} leads nowhere in the schema") from None
    return node


def unwrap(value: Any, schema: Any, root: Json) -> Any:
    """Parse text that holds an object or a list, where the schema wants that and not text."""
    if _is_plain(value):
        return value
    if isinstance(value, dict) and all(map(_is_plain, value.values())):
        return dict(value)  # most calls, which so need no walk through the schema
    options = list(options_of(schema, root, set()))
    if isinstance(value, str):
        types = {name for option in options for name in types_of(option)}
        opening = value.lstrip()[:1]
        if "string" in types or {"{": "object", "[": "array"}.get(opening) not in types:
            return value
        try:
            value = parse_json(value)
        except ValueError:
            return value
    if isinstance(value, list):
        return [
            unwrap(item, item_schema_at(options, index), root) for index, item in enumerate(value)
        ]
    return {name: unwrap(item, field_schema(options, name), root) for name, item in value.items()}


def item_schema(options: list[Json]) -> Json:
    return {"anyOf": [option["items"] for option in options if "items" in option]}


def item_schema_at(options: list[Json], index: int) -> Json:
    """Like `item_schema`, for one place, since a tuple has a schema for each."""
    placed = [o["prefixItems"][index] for o in options if index < len(o.get("prefixItems", ()))]
    others = [o for o in options if index >= len(o.get("prefixItems", ()))]
    return {"anyOf": [*placed, item_schema(others)]}


def property_names(schema: Json) -> list[str]:
    """An object's properties, with those of each of its alternatives."""
    options = [schema, *options_of(schema, schema, set())]
    return list(dict.fromkeys(name for option in options for name in option.get("properties", ())))


def field_schema(options: list[Json], name: str) -> Json:
    found = (o.get("properties", {}).get(name, o.get("additionalProperties")) for o in options)
    return {"anyOf": list(found)}


def _is_plain(value: Any) -> bool:
    if isinstance(value, str):
        return not value.lstrip().startswith(("{", "["))
    return not isinstance(value, dict | list)


def options_of(schema: Any, root: Json, seen: set[str]) -> Iterator[Json]:
    """Each alternative that a schema allows."""
    if not isinstance(schema, dict):
        return
    branches = [branch for key in ("anyOf", "oneOf", "allOf") for branch in schema.get(key, ())]
    if (reference := schema.get("$ref")) and reference not in seen:
        seen.add(reference)
        branches.append(_target(root, reference))
    for branch in branches:
        yield from options_of(branch, root, seen)
    if (
        "type" in schema
        or "properties" in schema
        or not (branches or reference or "anyOf" in schema)
    ):
        yield schema


def types_of(schema: Json) -> list[str]:
    named = schema.get("type", "object" if "properties" in schema else "string")
    return named if isinstance(named, list) else [named]
