"""The tool schemas that providers are reported to refuse, written without plainloop's code."""

import re

from jsonschema import Draft202012Validator

from support.rules import need

_STRICT_KEYWORDS = {
    *("type", "enum", "const", "description", "format", "anyOf", "items"),
    *("properties", "required", "additionalProperties"),
}


def offered(request):
    """Each tool's name and schema, and whether it is strict."""
    for tool in request.body.get("tools", []):
        tool = tool.get("function", tool)
        yield tool["name"], tool.get("input_schema") or tool["parameters"], tool.get("strict")


def answer_schema(request):
    body = request.body
    wanted = (
        body.get("output_config", {}).get("format")
        or body.get("text", {}).get("format")
        or body.get("response_format", {}).get("json_schema")
    )
    return wanted and wanted["schema"]


def nodes(schema):
    if not isinstance(schema, dict):
        return
    yield schema
    inner = [schema.get("items"), schema.get("additionalProperties")]
    for key in ("properties", "patternProperties", "$defs"):
        inner += schema.get(key, {}).values()
    for key in ("anyOf", "oneOf", "allOf", "prefixItems"):
        inner += schema.get(key, [])
    for one in inner:
        yield from nodes(one)


def check(request):
    is_claude = request.wire == "anthropic"
    for name, schema, strict in offered(request):
        Draft202012Validator.check_schema(schema, format_checker=None)
        need(schema["type"] == "object" and "properties" in schema, "not an object")
        need(not schema.keys() & {"anyOf", "oneOf", "allOf", "not", "enum", "$ref"}, "at the root")
        need("kimi" not in request.body["model"] or not name[0].isdigit(), "name")
        if is_claude:
            for key in schema["properties"]:
                need(re.fullmatch("[a-zA-Z0-9_.-]{1,64}", key), f"the key {key}")
        else:
            arrays = [node for node in nodes(schema) if "array" in node.get("type", "")]
            need(all(isinstance(node.get("items"), dict) for node in arrays), "no items")
        if strict:
            _check_strict(schema, is_claude)
    if schema := answer_schema(request):
        _check_strict(schema, is_claude)


def _check_strict(schema, is_claude):
    need(schema["type"] == "object", "not an object")
    for node in nodes(schema):
        need(node.keys() <= _STRICT_KEYWORDS, f"not strict: {node}")
        need("type" in node or "anyOf" in node, "no type")
        if "object" in node.get("type", ""):
            need(node["additionalProperties"] is False, "an open object")
            need(is_claude or set(node["required"]) == set(node["properties"]), "optional")
