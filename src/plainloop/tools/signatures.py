"""A tool's definition from a model's Python function. The source is parsed, and never run here."""

import ast
from typing import Any

from plainloop.core.text import Json
from plainloop.runtime.invoke import Failure

MAX_SOURCE = 20_000  # characters
_TYPES = {
    "str": "string",
    "int": "integer",
    "float": "number",
    "bool": "boolean",
    "none": "null",
    "list": "array",
    "dict": "object",
}


def described(source: str) -> Json:
    """The name, description and parameters of the last function in the source."""
    from docstring_parser import parse

    if len(source) > MAX_SOURCE:
        raise Failure(f"A tool is at most {MAX_SOURCE:,} characters.")
    try:
        functions = [node for node in ast.parse(source).body if isinstance(node, ast.FunctionDef)]
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        raise Failure(f"The code cannot be read: {error}") from None
    if not functions:
        raise Failure("The code must hold a plain def.")
    name, given = functions[-1].name, functions[-1].args
    if given.posonlyargs or given.vararg or given.kwarg:
        raise Failure(f"Give {name} named parameters only.")
    doc = parse(ast.get_docstring(functions[-1]) or "")
    notes = {p.arg_name: {"description": p.description} for p in doc.params if p.description}
    required = given.args[: len(given.args) - len(given.defaults)]
    required += [
        p for p, value in zip(given.kwonlyargs, given.kw_defaults, strict=True) if not value
    ]
    properties = {
        p.arg: _schema(p.annotation) | notes.get(p.arg, {}) for p in given.args + given.kwonlyargs
    }
    parameters = {
        "type": "object",
        "properties": properties,
        "required": [p.arg for p in required],
        "additionalProperties": False,
    }
    description = "\n".join(filter(None, [doc.short_description, doc.long_description]))
    return {"name": name, "description": description or name, "parameters": parameters}


def _schema(hint: Any) -> Json:
    match hint:
        case None | ast.Name(id="Any"):
            return {}
        case ast.Constant(value=None):
            return {"type": "null"}
        case ast.Name(id=name) if name.lower() in _TYPES:
            return {"type": _TYPES[name.lower()]}
        case ast.BinOp(left=left, op=ast.BitOr(), right=right):
            return {"anyOf": [_schema(left), _schema(right)]}
        case ast.Subscript(value=ast.Name(id="Optional"), slice=inner):
            return {"anyOf": [_schema(inner), {"type": "null"}]}
        case ast.Subscript(value=ast.Name(id="list" | "List"), slice=inner):
            return {"type": "array", "items": _schema(inner)}
        case ast.Subscript(value=ast.Name(id="dict" | "Dict"), slice=ast.Tuple(elts=[_, inner])):
            return {"type": "object", "additionalProperties": _schema(inner)}
        case ast.Subscript(value=ast.Name(id="Literal"), slice=inner):
            values = [getattr(node, "value", None) for node in getattr(inner, "elts", [inner])]
            if all(isinstance(value, str | int) for value in values):
                return {"enum": values}
    raise Failure(
        f"{ast.unparse(hint)} cannot be a parameter's type. "
        "Use str, int, float, bool, list[...], dict[str, ...], Literal[...] and | None."
    )
