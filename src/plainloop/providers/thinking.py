"""`Model(thinking=...)` as an effort that the model has, and then in its vendor's words."""

import logging
from collections.abc import Callable

from plainloop.core.text import Json
from plainloop.providers.abilities import Abilities

Thinking = bool | str  # on, off, or a level of effort
Dialect = Callable[[Thinking, Abilities], Json]

_EFFORTS = "none", "minimal", "low", "medium", "high", "xhigh", "max"
_BUDGET = 2048  # tokens, for a Claude that takes no effort


def nearest(wanted: Thinking, model: Abilities) -> Thinking:
    """An effort that the model lacks becomes the next one up, or else its highest."""
    if wanted is True:
        return model.thinking_on or True
    effort = wanted or "none"
    if not model.efforts or effort in model.efforts or effort not in _EFFORTS:
        return wanted
    higher = _EFFORTS[_EFFORTS.index(effort) :]
    return next((one for one in model.efforts if one in higher), model.efforts[-1])


def _effort_of(thinking: Thinking) -> str:
    if isinstance(thinking, str):
        return thinking
    return "medium" if thinking else "none"


def _level(name: str, thinking: Thinking) -> Json:
    return {name: thinking} if isinstance(thinking, str) else {}


def effort(thinking: Thinking, model: Abilities) -> Json:
    return {"reasoning_effort": _effort_of(thinking)}


def responses(thinking: Thinking, model: Abilities) -> Json:
    reasoning = {"effort": _effort_of(thinking)}
    if thinking:
        reasoning["summary"] = "auto"
    return {"reasoning": reasoning}


def claude(thinking: Thinking, model: Abilities) -> Json:
    if thinking in (False, "none"):
        return {"thinking": {"type": model.thinking_off}}
    if thinking is True and model.thinks_by_budget:
        return {"thinking": {"type": "enabled", "budget_tokens": _BUDGET}}
    fields: Json = {"thinking": {"type": "adaptive", "display": "summarized"}}
    if isinstance(thinking, str):
        fields["output_config"] = {"effort": thinking}
    return fields


def switch(thinking: Thinking, model: Abilities) -> Json:
    kind = "enabled" if thinking else "disabled"
    return {"thinking": {"type": kind}, **_level("reasoning_effort", thinking)}


def glm(thinking: Thinking, model: Abilities) -> Json:
    fields = switch(thinking, model)
    fields["thinking"]["clear_thinking"] = False  # keeps earlier turns, and so the cached prefix
    return fields


def qwen(thinking: Thinking, model: Abilities) -> Json:
    is_on = thinking not in (False, "none")
    if is_on and thinking is not True:
        logging.getLogger("plainloop.models").warning(
            "Qwen has no efforts, so thinking is only turned on. "
            'To bound it, give extra={"thinking_budget": TOKENS}.'
        )
    return {"enable_thinking": is_on}


def openrouter(thinking: Thinking, model: Abilities) -> Json:
    return {"reasoning": {"enabled": bool(thinking), **_level("effort", thinking)}}


def template(thinking: Thinking, model: Abilities) -> Json:
    return {"chat_template_kwargs": {"enable_thinking": thinking not in (False, "none")}}
