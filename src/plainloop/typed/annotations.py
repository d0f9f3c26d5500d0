"""The words that annotations hold for a reader, and that pydantic leaves out of a schema."""

import typing
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache
from inspect import cleandoc
from typing import Annotated, Any

from plainloop.core.text import Json
from plainloop.typed.schema import rewrite
from plainloop.typed.signatures import aliases_of


def words_in(hint: Any, inside: tuple[Any, ...] = ()) -> Iterator[str]:
    """Each text and `Doc` in an `Annotated`, also within an Optional, a list or a type alias."""
    if type(hint).__name__ == "TypeAliasType" and hint not in inside:
        yield from words_in(hint.__value__, (*inside, hint))
    elif typing.get_origin(hint) is Annotated:
        yield from words_in(hint.__origin__, inside)
        texts = (getattr(item, "documentation", item) for item in hint.__metadata__)
        yield from (text for text in texts if isinstance(text, str))
    else:
        for part in typing.get_args(hint):
            yield from words_in(part, inside)


def describe(schema: Json, texts: Iterable[str | None]) -> None:
    """Add to its description each text that is not there yet."""
    for text in texts:
        said = schema.get("description", "")
        if text and cleandoc(text).strip() not in cleandoc(said):
            schema["description"] = f"{said}\n{cleandoc(text)}".strip()


def described_schema(model: Any) -> Json:
    """A pydantic model's schema, with the words on the fields of every type inside it."""
    schema = model.model_json_schema(schema_generator=_generator())

    def with_own_description(node: Json) -> Json:
        """Where a type is written out, a note on the field would replace its docstring."""
        if "$ref" in node and "description" in node:
            target = schema.get("$defs", {}).get(node["$ref"].rpartition("/")[2], {})
            node = dict(node)
            describe(node, [target.get("description")])
        return node

    return dict(rewrite(schema, with_own_description))


@cache
def _generator() -> Any:
    from pydantic.json_schema import GenerateJsonSchema

    class Generator(GenerateJsonSchema):
        def model_schema(self, schema: Any) -> Json:
            return _describe_fields(super().model_schema(schema), schema["cls"])

        def dataclass_schema(self, schema: Any) -> Json:
            return _describe_fields(super().dataclass_schema(schema), schema["cls"])

        def typed_dict_schema(self, schema: Any) -> Json:
            return _describe_fields(super().typed_dict_schema(schema), schema.get("cls"))

        def emit_warning(self, kind: Any, detail: str) -> None:
            if kind != "non-serializable-default":  # the function applies its own defaults
                super().emit_warning(kind, detail)

    return Generator


def _describe_fields(schema: Json, kind: Any) -> Json:
    properties = schema.get("properties", {})
    for name, hint in _field_hints(kind).items():
        if isinstance(properties.get(name), dict):
            describe(properties[name], words_in(hint))
    return schema


def _field_hints(kind: Any) -> Json:
    """By the names that the fields have in the schema."""
    if fields := getattr(kind, "__pydantic_fields__", None):
        return {
            (aliases_of(info) or [name])[0]: info.rebuild_annotation()
            for name, info in fields.items()
        }
    with suppress(NameError, TypeError):  # a local name, which only pydantic could see
        return typing.get_type_hints(kind, include_extras=True)
    return {}
