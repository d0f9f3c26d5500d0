"""From what the user asked of a model to its Settings: preset, then table, then the options."""

import re
from dataclasses import dataclass

from plainloop.core.settings import Settings
from plainloop.core.text import Json, clean, dumps
from plainloop.core.values import check_positive
from plainloop.errors import UsageError
from plainloop.providers.abilities import Abilities, plain_name
from plainloop.providers.endpoint import Endpoint
from plainloop.providers.presets import PRESETS
from plainloop.providers.thinking import Thinking, nearest

_OUR_FIELDS = {"model", "messages", "input", "system", "stream", "max_tokens"}
# An object in `extra` with one of these is a whole choice, which ours could only contradict.
_WHOLE_CHOICE = {"type", "effort", "enabled", "max_tokens"}
_DEFAULTS: Json = {"wire": "chat", "json_mode": "json_object", "max_tokens": 8192, "fields": {}}


@dataclass(frozen=True, kw_only=True)
class Options:
    """Those of Model's options that shape a request. None is one that the user has not set."""

    window: int | None
    stream: bool
    protocol: str | None
    max_tokens: int | None
    temperature: float | None
    thinking: Thinking | None
    send_reasoning: bool
    images: bool | None
    pdfs: bool | None
    strict: bool
    extra: Json

    def __post_init__(self) -> None:
        for option, value in (("window", self.window), ("max_tokens", self.max_tokens)):
            if value is not None:
                check_positive(option, value)
        if self.protocol not in (None, "native", "json"):
            raise UsageError(f'protocol must be "native" or "json", not {self.protocol!r}.')
        if taken := _OUR_FIELDS & set(self.extra):
            raise UsageError(f"extra cannot set {', '.join(sorted(taken))}: plainloop sends that.")
        try:
            dumps([self.extra, self.temperature, self.thinking])
        except (TypeError, ValueError) as error:
            raise UsageError(f"extra must hold only JSON values: {error}.") from None


def settings_for(
    vendor: str, options: Options, endpoint: Endpoint, abilities: Abilities
) -> Settings:
    """`vendor` names one wire, so it is never a bare `openai` or cloud."""
    name = endpoint.name
    settings = _DEFAULTS | PRESETS[vendor].settings
    settings |= _by_name(vendor, name, settings["wire"], endpoint.is_own_host)
    settings |= _unless_none(images=abilities.images, max_tokens=abilities.max_tokens)
    settings |= _unless_none(
        window=options.window, protocol=options.protocol, images=options.images
    )
    # A PDF's pages reach a model as pictures.
    settings["pdfs"] = abilities.pdfs and settings.get("images", True)
    settings |= _unless_none(pdfs=options.pdfs)
    if window := settings.get("window"):
        settings["max_tokens"] = max(1, min(settings["max_tokens"], window // 4))
    settings |= _unless_none(max_tokens=options.max_tokens)

    fields = settings["fields"] | _unless_none(temperature=options.temperature)
    if options.thinking is not None:
        fields |= PRESETS[vendor].thinking(nearest(options.thinking, abilities), abilities)
    settings["fields"] = _with_extra(fields, options.extra)
    settings["refuses"] = list(abilities.refuses)
    settings["strict"] = abilities.strict if options.strict else None
    settings |= {"stream": options.stream, "send_reasoning": options.send_reasoning}
    return endpoint.adapted(Settings(vendor, name, **settings))


def _unless_none(**values: object) -> Json:
    return {name: value for name, value in values.items() if value is not None}


def _by_name(vendor: str, name: str, wire: str, is_own_host: bool) -> Json:
    """Habits that follow a family of models to whichever server it is on."""
    settings: Json = {}
    is_gpt = re.match(r"gpt-[5-9]|o\d", name if vendor == "openai-chat" else plain_name(name))
    if vendor == "openai-chat" and is_own_host:
        settings["limit_field"] = "max_completion_tokens"
    if vendor.endswith("-chat") and is_gpt:
        settings["limit_field"] = "max_completion_tokens"  # other models silently ignore this one
    if wire == "anthropic" or (vendor == "openrouter" and "claude" in name):
        # One marker at the top level follows the end of the prompt, so no message ever changes.
        settings |= {"bound_reasoning": True, "fields": {"cache_control": {"type": "ephemeral"}}}
    if re.search("stral|mixtral|gemma", name, re.IGNORECASE):
        settings["alternate"] = True
    if vendor == "vertex-chat" and "gemini" in name:
        settings["needs_signature"] = True
    return settings


def _with_extra(fields: Json, extra: Json) -> Json:
    """An object adds to ours, as to `output_config`, unless it is a whole choice."""
    merged = dict(fields)
    for name, value in extra.items():
        ours = merged.get(name)
        if isinstance(ours, dict) and isinstance(value, dict) and not value.keys() & _WHOLE_CHOICE:
            value = value | {key: item for key, item in ours.items() if key not in value}
        merged[name] = value
    return {name: clean(value) for name, value in merged.items() if value is not None}
