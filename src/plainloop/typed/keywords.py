"""From a function's signature to its schema, and from a model's arguments to its keywords."""

import functools
import typing
from inspect import Parameter
from typing import Annotated, Any

from plainloop.core.text import Json, dumps
from plainloop.typed.annotations import describe, described_schema
from plainloop.typed.parameters import Parameters
from plainloop.typed.schema import tidy
from plainloop.typed.signatures import LEFT_OUT, Offered, Signature, aliases_of, unusable


class _Field:
    """One parameter as pydantic takes it."""

    def __init__(self, name: str, offered: Offered, note: str | None, taken: set[str]) -> None:
        from pydantic import AliasChoices, Field
        from pydantic.fields import FieldInfo

        self.name, self.hint = name, offered.hint
        default = offered.default
        infos = [item for item in _metadata(self.hint) if isinstance(item, FieldInfo)]
        # With a plain default, the function supplies it.
        self.is_always_passed = default is Parameter.empty or isinstance(default, FieldInfo)
        self.is_none_by_default = default is None
        self.accepted = [name]  # what the model may call it. The first is in the schema.
        for info in infos:
            if aliases := [alias for alias in aliases_of(info) if alias not in taken]:
                self.accepted = [*aliases, name]
                taken.update(aliases)

        if isinstance(default, FieldInfo):
            infos.append(default)
            self.is_none_by_default = default.default is None
            if aliases := aliases_of(default):
                self.accepted = aliases
            elif default.validation_alias:
                default = _renamed(default, self.accepted)
        elif default is Parameter.empty:
            default = ...
        elif default is LEFT_OUT:
            default = Field(default_factory=lambda: None)  # optional, with no default to show

        self.descriptions = [*(info.description for info in infos), note]
        described: Json = {"description": note} if note else {}
        named = Field(alias=name, validation_alias=AliasChoices(*self.accepted), **described)
        self.definition = Annotated[self.hint, named], default


def _metadata(hint: Any) -> tuple[Any, ...]:
    return hint.__metadata__ if typing.get_origin(hint) is Annotated else ()


def _renamed(info: Any, names: list[str]) -> Any:
    from pydantic import AliasChoices, Field

    made = Field(**info.asdict()["attributes"] | {"validation_alias": AliasChoices(*names)})
    made.metadata = info.metadata
    return made


def from_signature(signature: Signature, notes: dict[str, str]) -> Parameters:
    from pydantic import ValidationError

    taken = set(signature.offered)  # one name must not stand for two parameters
    # Fields get neutral names, because pydantic reserves some that a parameter can have.
    fields = {
        f"p{index}": _Field(name, offered, notes.get(name), taken)
        for index, (name, offered) in enumerate(signature.offered.items())
    }
    model, schema = _model(signature, fields)
    for field in fields.values():
        describe(schema["properties"].get(field.accepted[0], {}), field.descriptions)
    nullable = {name for f in fields.values() if f.is_none_by_default for name in f.accepted}

    def keywords(arguments: Json, by_name: bool | None) -> Json:
        values = model.model_validate_json(dumps(arguments), by_name=by_name)
        given = {
            field.name: getattr(values, key)
            for key, field in fields.items()
            if field.is_always_passed or any(name in arguments for name in field.accepted)
        }
        extra = values.model_extra or {}
        return {k: v for k, v in extra.items() if k not in signature.fixed} | given

    def validate(arguments: Json, by_name: bool | None = None) -> Json:
        if by_name:
            shown = {field.name: field.accepted[0] for field in fields.values()}
            arguments = {shown.get(name, name): value for name, value in arguments.items()}
        try:
            return keywords(arguments, by_name)
        except ValidationError:
            # For `limit: int = None`, null is the default, although it is no int.
            nulls = {key for key in nullable if arguments.get(key, "") is None}
            if not nulls:
                raise
        return keywords({k: v for k, v in arguments.items() if k not in nulls}, by_name)

    return Parameters(
        tidy(schema),
        validate,
        tuple(signature.context),
        functools.partial(validate, by_name=True),
        call=signature.call,
        accepted={f.name: f.accepted for f in fields.values() if f.accepted != [f.name]},
    )


def _model(signature: Signature, fields: dict[str, _Field]) -> tuple[Any, Json]:
    from pydantic import ConfigDict, TypeAdapter, create_model

    definitions: Json = {key: field.definition for key, field in fields.items()}
    if signature.extra not in (None, Any):
        definitions["__pydantic_extra__"] = dict[str, signature.extra]  # type: ignore[name-defined]
    config = ConfigDict(extra="forbid" if signature.extra is None else "allow")
    try:
        model = create_model(signature.tool, __config__=config, **definitions)
        return model, described_schema(model)
    except Exception:
        for field in fields.values():
            try:
                TypeAdapter(field.hint).json_schema()
            except Exception as error:
                raise unusable(signature.tool, field.name, error) from None
        raise
