"""Checks a request against the official SDKs' types. Unlike pydantic, it refuses unknown fields."""

import functools
import types
import typing
from collections import abc

import typing_extensions
from anthropic.types import message_create_params as messages
from openai.types.chat import completion_create_params as chat
from openai.types.responses import response_create_params as responses

_REQUESTS = {
    "anthropic": messages.MessageCreateParams,
    "chat": chat.CompletionCreateParams,
    "responses": responses.ResponseCreateParams,
}
_WRAPPERS = typing.Annotated, typing.Required, typing.NotRequired


def fits_sdk(wire, body):
    return _fits(body, _REQUESTS[wire])


@functools.cache
def _fields(shape):
    hints = typing_extensions.get_type_hints(shape, include_extras=True)
    return hints, {
        name for name, hint in hints.items() if typing.get_origin(hint) is typing.Required
    }


def _fits(value, hint):
    origin, inner = typing.get_origin(hint), typing.get_args(hint)
    if hint in (object, typing.Any):
        return True
    if origin in _WRAPPERS:
        return _fits(value, inner[0])
    if origin in (typing.Union, types.UnionType):
        return any(_fits(value, option) for option in inner)
    if origin in (typing.Literal, typing_extensions.Literal):
        return value in inner
    if typing_extensions.is_typeddict(hint):
        hints, required = _fields(hint)
        keys_fit = isinstance(value, dict) and required <= value.keys() <= hints.keys()
        return keys_fit and all(_fits(item, hints[name]) for name, item in value.items())
    if origin in (dict, abc.Mapping):
        return isinstance(value, dict) and all(_fits(item, inner[1]) for item in value.values())
    if origin:  # the SDKs' several kinds of sequence
        return isinstance(value, list) and all(_fits(item, inner[0]) for item in value)
    return isinstance(hint, type) and isinstance(value, int | float if hint is float else hint)
