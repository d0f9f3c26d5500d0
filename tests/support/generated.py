"""Tools of many shapes, each with arguments that are right for it. A seed always gives the same.

`schema_case(seed)` makes one from a JSON Schema, and `function_case(seed)` from a signature.
"""

import functools
import random
import sys
import types
from dataclasses import dataclass, field
from typing import Any

from plainloop import Tool, tool


@dataclass
class Case:
    tool: Tool
    arguments: dict  # right ones, as a model would send them
    expected: dict  # what the function should then get, by the names of its parameters
    received: list  # what it did get: one such mapping for each call
    source: Any  # the schema or the code, to show when a test fails


def cases(seeds):
    for seed in seeds:
        yield schema_case(seed)
        yield function_case(seed)


# From a JSON Schema

KEYS = ["city", "count", "title", "type", "items", "required", "properties", "a.b", "two words"]
KEYS += ["$filter", "filter", "ids[]", "ids", "城市", "名称", "@id", "k" * 70, "k" * 71]
DRAFTS = {
    3: "http://json-schema.org/draft-03/schema#",
    4: "http://json-schema.org/draft-04/schema#",
    7: "http://json-schema.org/draft-07/schema#",
    2020: "https://json-schema.org/draft/2020-12/schema",
}
LEAVES = [
    ({"type": "string"}, "text"),
    ({"type": "string", "description": "名称", "maxLength": 5}, "北京"),
    ({"type": "string", "format": "date"}, "2026-01-02"),
    ({"type": "string", "pattern": r"^[\p{L} ]+$"}, "Zoë"),
    ({"type": "string", "pattern": r"^(?<year>\d{4})$"}, "2026"),
    ({"type": "string", "pattern": r"(?i)^(?P<word>ab)\Z"}, "AB"),
    ({"type": "string", "enum": ["a", "b"]}, "b"),
    ({"enum": [1, "one", None]}, 1),
    ({"type": "integer", "minimum": 1, "maximum": 9}, 9),
    ({"type": "number", "default": 1.5}, 2.5),
    ({"type": "boolean"}, False),
    ({"type": ["string", "null"]}, None),
    ({"type": "integer", "nullable": True}, None),
    ({"type": "array"}, [1, "two"]),
    ({"type": "object"}, {"any": 1}),
    ({}, "anything"),
]


@dataclass
class _Schemas:
    """Each method gives a schema and a value that fits it."""

    rng: random.Random
    draft: int
    definitions: dict = field(default_factory=dict)

    @property
    def home(self):
        return "$defs" if self.draft == 2020 else "definitions"

    def root(self):
        shape = self.rng.choice(["plain", "plain", "$ref", "anyOf", "oneOf", "allOf"])
        if shape == "plain" or self.draft == 3:
            return self.object(2)
        if shape == "$ref":
            return self.refer(*self.object(2))
        keys = self.rng.sample(KEYS, 4)
        first, one = self.object(1, keys[:2], may_close=False)
        second, other = self.object(1, keys[2:], may_close=False)
        if shape == "allOf":
            return {"allOf": [first, second]}, one | other
        return {shape: [first, second]}, self.rng.choice([one, other])

    def any(self, depth):
        if depth == 0 or self.rng.random() < 0.4:
            schema, value = self.rng.choice(LEAVES)
            return dict(schema), value
        kinds = [self.object, self.list, self.tuple, self.map, self.patterned, self.bounded]
        kinds += [self.optional, self.reference, self.tree]
        return self.rng.choice(kinds)(depth - 1)

    def object(self, depth, keys=None, may_close=True):
        keys = keys or self.rng.sample(KEYS, self.rng.randint(1, 4))
        schema, value = {"type": "object", "properties": {}}, {}
        for key in keys:
            inner, item = self.any(depth)
            schema["properties"][key] = inner
            is_required = key == keys[0] or self.rng.random() < 0.5
            if is_required and self.draft == 3:
                inner["required"] = True
            elif is_required:
                schema.setdefault("required", []).append(key)
            if is_required or self.rng.random() < 0.5:
                value[key] = item
        if may_close and self.rng.random() < 0.3:
            schema["additionalProperties"] = False
        if self.rng.random() < 0.2:
            keyword = "dependentRequired" if self.draft == 2020 else "dependencies"
            schema[keyword] = {keys[-1]: [keys[0]]}
        return schema, value

    def list(self, depth):
        inner, item = self.any(depth)
        return {"type": "array", "items": inner}, [item] * self.rng.randint(0, 2)

    def tuple(self, depth):
        (first, one), (second, other) = self.any(depth), self.any(depth)
        front, rest = (
            ("prefixItems", "items") if self.draft == 2020 else ("items", "additionalItems")
        )
        schema = {"type": "array", front: [first, second]}
        if self.rng.random() < 0.3:
            return schema | {rest: {"type": "integer"}}, [one, other, 3]
        if self.rng.random() < 0.5:
            schema[rest] = False
        return schema, [one, other]

    def map(self, depth):
        inner, item = self.any(depth)
        return {"type": "object", "additionalProperties": inner}, {self.rng.choice(KEYS): item}

    def patterned(self, depth):
        inner, item = self.any(depth)
        schema = {"type": "object", "patternProperties": {r"^\p{Lu}": inner}}
        return schema | {"additionalProperties": False}, {"Été": item}

    def bounded(self, depth):
        if self.draft <= 4:
            return {"type": "number", "minimum": 0, "exclusiveMinimum": True}, 0.5
        return {"type": "number", "exclusiveMinimum": 0}, 0.5

    def optional(self, depth):
        inner, item = self.any(depth)
        schema = (
            {"type": [inner, "null"]} if self.draft == 3 else {"anyOf": [inner, {"type": "null"}]}
        )
        return schema, self.rng.choice([item, None])

    def reference(self, depth):
        return self.refer(*self.any(depth))

    def refer(self, schema, value):
        name = f"type{len(self.definitions)}"
        self.definitions[name] = schema
        return {"$ref": f"#/{self.home}/{name}"}, value

    def tree(self, depth):
        key = self.rng.choice(KEYS)
        node = {"type": "object"}
        reference, value = self.refer(
            node, {key: "a", "below": [{key: "b", "below": [{key: "c"}]}]}
        )
        below = {"type": "array", "items": dict(reference)}
        node["properties"] = {key: {"type": "string"}, "below": below}
        return reference, value


def schema_case(seed):
    rng = random.Random(seed)
    schemas = _Schemas(rng, rng.choice([3, 4, 7, 7, 2020, 2020, 2020]))
    schema, arguments = schemas.root()
    if schemas.definitions:
        schema[schemas.home] = schemas.definitions
    if rng.random() < 0.5:
        schema["$schema"] = DRAFTS[schemas.draft]
    received = []
    made = Tool(f"schema_{seed}", "Save it.", schema, lambda **given: received.append(given))
    return Case(made, arguments, arguments, received, schema)


# From a signature

NAMES = ["city", "count", "title", "type", "schema", "model_config", "_private", "城市", "数量"]
NAMES += ["json", "n" * 70]
PRELUDE = """
import dataclasses, datetime, enum, functools
from typing import Annotated, Any, Literal, NotRequired, Optional, Unpack
from pydantic import BaseModel, Field
from typing_extensions import Doc, TypedDict

class Colour(enum.Enum):
    RED = "red"

class Place(BaseModel):
    名称: str
    zip_code: Annotated[int, "Five digits"] = Field(0, alias="zip-code")

class Tree(BaseModel):
    below: list["Tree"] = []

@dataclasses.dataclass
class Point:
    x: int

class Options(TypedDict):
    limit: int
    order: NotRequired[str]
"""
# An annotation, a value in JSON, and the code for what that becomes.
TYPES = [
    ("str", "北京", "'北京'"),
    ("int", 3, "3"),
    ("float", 2.5, "2.5"),
    ("bool", True, "True"),
    ("Any", [1], "[1]"),
    ("str | None", None, "None"),
    ("int | str", "a", "'a'"),
    ("Literal['a', 'b']", "b", "'b'"),
    ("Colour", "red", "Colour.RED"),
    ("datetime.date", "2026-01-02", "datetime.date(2026, 1, 2)"),
    ("list", [1, "a"], "[1, 'a']"),
    ("list[int]", [1, 2], "[1, 2]"),
    ("set[str]", ["a"], "{'a'}"),
    ("tuple[int, str]", [1, "a"], "(1, 'a')"),
    ("tuple[float, ...]", [1.5], "(1.5,)"),
    ("dict", {"a b": 1}, "{'a b': 1}"),
    ("dict[str, list[int]]", {"城": [1]}, "{'城': [1]}"),
    ("Place", {"名称": "a", "zip-code": 5}, "Place(**{'名称': 'a', 'zip-code': 5})"),
    ("list[Point]", [{"x": 1}], "[Point(1)]"),
    ("Tree", {"below": [{"below": [{}]}]}, "Tree(below=[Tree(below=[Tree()])])"),
    ("Options", {"limit": 1}, "{'limit': 1}"),
    ("Annotated[int, 'In cents', Field(gt=0)]", 5, "5"),
    ("Optional[Annotated[str, Doc('名称')]]", "a", "'a'"),
]
# The code that holds a function, and the name of the parameter that it fills.
HOLDERS = {
    "function": ("{define}\nmade = tool(run, name=name)", None),
    "partial": ("{define}\nmade = tool(functools.partial(run, 1), name=name)", "bound"),
    "named partial": (
        "{define}\nmade = tool(functools.wraps(run)(functools.partial(run, 1)), name=name)",
        "bound",
    ),
    "method": ("class A:\n @tool(name=name)\n {define}\nmade = A().run", "self"),
    "class method": ("class A:\n @tool(name=name)\n @classmethod\n {define}\nmade = A.run", "cls"),
    "class method outside": (
        "class A:\n @classmethod\n @tool\n {define}\nmade = tool(A.run, name=name)",
        "cls",
    ),
    "static": ("class A:\n @tool(name=name)\n @staticmethod\n {define}\nmade = A().run", None),
    "static outside": (
        "class A:\n @staticmethod\n @tool(name=name)\n {define}\nmade = A.run",
        None,
    ),
    "object": ("class A:\n {define}\n __call__ = run\nmade = tool(A(), name=name)", "self"),
    "class": ("class A:\n {define}\n __init__ = run\nmade = tool(A, name=name)", "self"),
}


@dataclass
class _Signature:
    rng: random.Random
    written: list = field(default_factory=list)
    arguments: dict = field(default_factory=dict)
    expected: dict = field(default_factory=dict)  # as code

    def named(self, name, may_default):
        hint, value, code = self.rng.choice(TYPES)
        self.expected[name] = code
        form = self.rng.choice(["plain", "plain", "annotated alias", "default alias", "default"])
        alias = self.rng.choice(["$", "x-", "别"]) + name
        option = self.rng.choice(["alias", "validation_alias"])
        if form == "annotated alias":
            self.written.append(f"{name}: Annotated[{hint}, Field({option}={alias!r})]")
            self.arguments[alias] = value
        elif form == "default alias" and may_default:
            self.written.append(f"{name}: {hint} = Field({option}={alias!r})")
            self.arguments[alias] = value
        elif form == "default" and may_default:
            self.written.append(f"{name}: {hint} = {code}")
        else:
            self.written.append(f"{name}: {hint}")
            self.arguments[name] = value

    def starred(self):
        hint, value, code = self.rng.choice(TYPES)
        self.written.append(f"*rest: {hint}")
        self.arguments["rest"] = [value, value]
        self.expected["rest"] = f"({code}, {code})"

    def keywords(self):
        hint, value, code = self.rng.choice([*TYPES, *[("Unpack[Options]", 2, "2")] * 10])
        self.written.append(f"**more: {hint}")
        self.arguments["limit"] = value
        self.expected["more"] = f"{{'limit': {code}}}"

    def fill(self):
        first, second, *others = self.rng.sample(NAMES, self.rng.randint(2, 4))
        self.named(first, may_default=False)
        if self.rng.random() < 0.3:
            self.written.append("/")
        self.named(second, may_default=True)
        if self.rng.random() < 0.3:
            self.starred()
        elif others:
            self.written.append("*")
        for name in others:
            self.named(name, may_default=True)
        if self.rng.random() < 0.4:
            self.keywords()


def function_case(seed):
    rng = random.Random(seed)
    signature = _Signature(rng)
    signature.fill()
    holder = rng.choice(list(HOLDERS))
    template, filled = HOLDERS[holder]
    written = ", ".join(filter(None, [filled, *signature.written]))
    given = ", ".join(f"{name!r}: {name}" for name in signature.expected)
    keyword = "def" if holder == "class" else rng.choice(["def", "async def"])
    source = template.format(define=f"{keyword} run({written}): received.append({{{given}}})")
    if rng.random() < 0.3:
        source = f"from __future__ import annotations\n{source}"

    scope = {**vars(_prelude()), "tool": tool, "name": f"function_{seed}", "received": []}
    exec(source, scope)
    expected = {name: eval(code, scope) for name, code in signature.expected.items()}
    return Case(scope["made"], signature.arguments, expected, scope["received"], source)


@functools.cache
def _prelude():
    """A real module, since annotations are resolved through `sys.modules`."""
    module = sys.modules["generated_types"] = types.ModuleType("generated_types")
    exec(PRELUDE, vars(module))
    return module
