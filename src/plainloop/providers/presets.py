"""What each vendor needs. docs/models.md has the same facts for users."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from plainloop.core.text import Json

Thinking = bool | str  # on, off, or a level of effort


def _effort(thinking: Thinking) -> Json:
    return _level(thinking) or {"reasoning_effort": "medium" if thinking else "none"}


def _level(thinking: Thinking, name: str = "reasoning_effort") -> Json:
    return {} if isinstance(thinking, bool) else {name: thinking}


def _switch(thinking: Thinking) -> Json:
    return {"thinking": {"type": "enabled" if thinking else "disabled"}, **_level(thinking)}


def _claude(thinking: Thinking) -> Json:
    if thinking is False:
        return {"thinking": {"type": "disabled"}}
    adaptive = {"thinking": {"type": "adaptive", "display": "summarized"}}
    return adaptive if thinking is True else {**adaptive, "output_config": {"effort": thinking}}


def _glm(thinking: Thinking) -> Json:
    fields = _switch(thinking)
    fields["thinking"]["clear_thinking"] = False  # keeps earlier turns, and so the cached prefix
    return fields


def _openrouter(thinking: Thinking) -> Json:
    return {"reasoning": {"enabled": bool(thinking), **_level(thinking, "effort")}}


def _responses(thinking: Thinking) -> Json:
    effort = {"effort": _effort(thinking)["reasoning_effort"]}
    return {"reasoning": {**effort, "summary": "auto"} if thinking else effort}


def _template(thinking: Thinking) -> Json:
    return {"chat_template_kwargs": {"enable_thinking": bool(thinking)}}


@dataclass(frozen=True)
class Preset:
    url: str
    key_variable: str
    default_model: str | None = None
    needs_key: bool = True
    prices: str | None = None  # the provider's id in genai-prices
    thinking: Callable[[Thinking], Json] = _effort
    settings: Json = field(default_factory=dict)  # where it differs from the defaults of Settings


_OPENAI = Preset("https://api.openai.com/v1", "OPENAI_API_KEY", "gpt-6.2-sol", prices="openai")
_RESPONSES = replace(
    _OPENAI,
    thinking=_responses,
    settings={
        "wire": "responses",
        "limit_field": "max_output_tokens",
        "json_mode": "json_schema",
        "max_tokens": 16_384,
    },
)
_QWEN = Preset(
    "https://dashscope-intl.aliyuncs.com/compatible-mode/v1",
    "DASHSCOPE_API_KEY",
    "qwen-plus",
    thinking=lambda thinking: {"enable_thinking": bool(thinking)},
)
_GLM = Preset("https://api.z.ai/api/paas/v4", "ZAI_API_KEY", "glm-5.3", prices="zai", thinking=_glm)
_KIMI = Preset(
    "https://api.moonshot.ai/v1",
    "MOONSHOT_API_KEY",
    "kimi-k3",
    prices="moonshotai",
    thinking=_switch,
    settings={"needs_reasoning": True},
)


def _self_hosted(port: int, name: str, thinking: Callable[[Thinking], Json]) -> Preset:
    settings = {"json_mode": "json_schema", "max_tokens": 4096}
    url = f"http://localhost:{port}/v1"
    return Preset(url, f"{name}_API_KEY", needs_key=False, thinking=thinking, settings=settings)


# In the order in which the command line looks for a key.
PRESETS = {
    "anthropic": Preset(
        "https://api.anthropic.com/v1",
        "ANTHROPIC_API_KEY",
        "claude-sonnet-5-6",
        prices="anthropic",
        thinking=_claude,
        settings={"wire": "anthropic", "json_mode": None, "max_tokens": 16_384},
    ),
    "openai": _RESPONSES,
    "openai-responses": _RESPONSES,
    "openai-chat": replace(_OPENAI, settings={"json_mode": "json_schema"}),
    "deepseek": Preset(
        "https://api.deepseek.com",
        "DEEPSEEK_API_KEY",
        "deepseek-flash",
        prices="deepseek",
        thinking=_switch,
        settings={"needs_reasoning": True},
    ),
    "qwen": _QWEN,
    "qwen-cn": replace(_QWEN, url="https://dashscope.aliyuncs.com/compatible-mode/v1"),
    "glm": _GLM,
    "glm-cn": replace(_GLM, url="https://open.bigmodel.cn/api/paas/v4", prices="zhipuai"),
    "kimi": _KIMI,
    "kimi-cn": replace(_KIMI, url="https://api.moonshot.cn/v1"),
    "openrouter": Preset(
        "https://openrouter.ai/api/v1",
        "OPENROUTER_API_KEY",
        "openrouter/auto",
        prices="openrouter",
        thinking=_openrouter,
    ),
    "gemini": Preset(
        "https://generativelanguage.googleapis.com/v1beta/openai",
        "GEMINI_API_KEY",
        "gemini-3.8-flash",
        prices="google",
        settings={"needs_signature": True},
    ),
    "groq": Preset(
        "https://api.groq.com/openai/v1", "GROQ_API_KEY", "openai/gpt-oss-120b", prices="groq"
    ),
    "mistral": Preset(
        "https://api.mistral.ai/v1",
        "MISTRAL_API_KEY",
        "mistral-medium-latest",
        prices="mistral",
        settings={"json_mode": "json_schema", "alternate": True, "stream_usage": False},
    ),
    "ollama": _self_hosted(11434, "OLLAMA", _effort),
    "vllm": _self_hosted(8000, "VLLM", _template),
    "llamacpp": _self_hosted(8080, "LLAMACPP", _template),
    "local": Preset(
        "",
        "",
        needs_key=False,
        thinking=_template,
        settings={"json_mode": "json_schema", "protocol": "json", "window": 8192, "images": False},
    ),
}


def settings_for(vendor: str, name: str, *, own_host: bool) -> Json:
    """A preset's settings, with what follows from the model's name and where it is served."""
    settings = {"wire": "chat", "json_mode": "json_object", "max_tokens": 8192, "fields": {}}
    settings |= PRESETS[vendor].settings
    if vendor == "openai-chat" and (own_host or re.match(r"gpt-[5-9]|o\d", name)):
        settings["limit_field"] = "max_completion_tokens"  # other servers silently ignore this one
    if settings["wire"] == "anthropic" or (vendor == "openrouter" and "claude" in name):
        # One marker at the top level follows the end of the prompt, so no message ever changes.
        settings |= {"bound_reasoning": True, "fields": {"cache_control": {"type": "ephemeral"}}}
    if re.search("stral|mixtral|gemma", name, re.IGNORECASE):
        settings["alternate"] = True
    return settings
