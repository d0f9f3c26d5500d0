"""What each model takes, as one table. docs/models.md has the same facts for users.

Every row that matches a model applies, in order. A model that none matches gets its preset's
defaults and is sent what the user asks for, as it is.
"""

import re
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Literal

from plainloop.core.settings import Refused, Strict
from plainloop.core.text import Json


@dataclass(frozen=True)
class Abilities:
    efforts: tuple[str, ...] = ()  # of thinking, from the lowest; with "none" it can be turned off
    thinking_on: str | None = None  # the effort that `thinking=True` means, if it must name one
    thinking_off: str = "disabled"  # Claude's word for it
    thinks_by_budget: bool = False  # a Claude from before adaptive thinking
    images: bool | None = None
    pdfs: bool = False
    max_tokens: int | None = None  # thinking counts against it
    # When Chat Completions refuses its tools, so that they need the Responses API.
    chat_refuses_tools: Literal["never", "if it thinks", "unless thinking is off"] = "never"
    refuses: tuple[Refused, ...] = ("root_choices", "bare_arrays")  # in a tool's schema
    strict: Strict | None = None


_CLAUDE = "anthropic", "azure", "bedrock", "vertex"
_GPT = "openai", "azure", "bedrock", "vertex"
_GEMINI = "gemini", "vertex"
_SELF_HOSTED = "ollama", "vllm", "llamacpp", "local"

_CLAUDE_REFUSES = "root_choices", "odd_keys"
_CLAUDE_STRICT = Strict(answer="always", tools=20, optional=24, unions=16)
_LOW_TO_HIGH = "low", "medium", "high"
_LOW_TO_MAX = *_LOW_TO_HIGH, "xhigh", "max"
_LOW_HIGH_MAX = "low", "high", "max"
_ROOM_TO_THINK = 32_768

# The vendors, the start of the model's name, and what differs.
_TABLE: list[tuple[tuple[str, ...], str, Json]] = [
    (("anthropic",), "", {"refuses": _CLAUDE_REFUSES}),
    (_CLAUDE, "claude", {"refuses": _CLAUDE_REFUSES, "pdfs": True}),
    (_CLAUDE, r"claude-[a-z]+-(4-[5-8]\b|[5-9])", {"strict": _CLAUDE_STRICT}),
    (_CLAUDE, r"claude-(3|\w+-4(?!-[6-8]\b))", {"thinks_by_budget": True}),
    (_CLAUDE, "claude-sonnet-5-5", {"thinking_off": "between_tools"}),
    (_CLAUDE, "claude-(fable|mythos|opus-5-[56]|sonnet-5-6)", {"efforts": _LOW_TO_MAX}),
    (("anthropic",), "claude-(opus|sonnet)-5-6", {"strict": Strict(answer="always", tools=256)}),
    (("bedrock",), "claude-fable-5", {"strict": None}),
    # OpenAI
    (_GPT, r"gpt-(4o|4\.1|[5-9])|o[1-9]", {"strict": Strict(answer="always", tools=128)}),
    (_GPT, r"gpt-(4o|4\.1|[5-9])|o(?![13]-mini)[1-9]", {"pdfs": True}),
    (_GPT, "o[134]", {"efforts": _LOW_TO_HIGH}),
    (_GPT, r"gpt-5($|-(mini|nano|\d))", {"efforts": ("minimal", *_LOW_TO_HIGH)}),
    (_GPT, "gpt-5-pro", {"efforts": ("high",), "thinking_on": "high"}),
    (_GPT, r"gpt-5\.[2-5]-pro", {"efforts": ("medium", "high", "xhigh")}),
    (_GPT, r"gpt-5(\.1)?-codex($|-mini)", {"efforts": _LOW_TO_HIGH}),
    (_GPT, r"gpt-5\.[1-3]-chat", {"efforts": ("medium",)}),
    (_GPT, r"gpt-5\.4", {"chat_refuses_tools": "if it thinks"}),
    (_GPT, r"gpt-(5\.6|6)", {"chat_refuses_tools": "unless thinking is off"}),
    (_GPT, r"gpt-6(\.\d)?-astra|gpt-6\.[12]-sol", {"efforts": _LOW_TO_MAX}),
    (("groq", "bedrock", "vertex", "azure"), "gpt-oss", {"efforts": _LOW_TO_HIGH, "images": False}),
    (("groq",), "gpt-oss", {"strict": Strict(answer="without_tools")}),
    # Google
    (_GEMINI, "gemini", {"strict": Strict(answer="without_tools"), "pdfs": True}),
    (_GEMINI, r"gemini-([34]|2\.5)", {"max_tokens": _ROOM_TO_THINK}),
    (_GEMINI, r"gemini-([34]|2\.5-pro)", {"efforts": _LOW_TO_HIGH}),
    (_GEMINI, r"gemini-3(\.[1-6])?-flash", {"efforts": ("minimal", *_LOW_TO_HIGH)}),
    # Others
    (("deepseek",), "deepseek-(flash|v4)", {"max_tokens": _ROOM_TO_THINK}),
    (("deepseek",), "deepseek-v4-pro", {"images": False}),
    (("glm",), r"glm-5\.[34]", {"efforts": _LOW_HIGH_MAX, "max_tokens": _ROOM_TO_THINK}),
    (("glm",), r"glm-5(\.[1-3])?$", {"images": False}),
    (("kimi",), "", {"refuses": ("root_choices", "bare_arrays", "odd_names")}),
    (("kimi",), "kimi-k3", {"efforts": _LOW_HIGH_MAX, "max_tokens": _ROOM_TO_THINK}),
    (("qwen",), "qwen-(plus|max|flash|turbo)", {"images": False}),
    (("mistral",), "", {"strict": Strict(answer="without_tools", tools=128)}),
    (
        ("mistral",),
        "(mistral|magistral)-(medium|small)($|-latest|-3|-26)",
        {"efforts": ("none", "high"), "thinking_on": "high"},
    ),
    (("mistral",), "mistral-large-(4|latest)", {"efforts": _LOW_TO_HIGH}),
    (("openrouter",), "claude|auto", {"refuses": (*_CLAUDE_REFUSES, "bare_arrays")}),
    (_SELF_HOSTED, "", {"strict": Strict(answer="without_tools")}),
]


@lru_cache(maxsize=256)
def abilities_of(vendor: str, name: str) -> Abilities:
    family = vendor.partition("-")[0]
    abilities = Abilities()
    for vendors, start, changes in _TABLE:
        if family in vendors and re.match(start, plain_name(name)):
            abilities = replace(abilities, **changes)
    return abilities


def plain_name(name: str) -> str:
    """Without what a host puts before it, as in `openai/gpt-oss-120b` or `us.anthropic.claude`."""
    return re.sub(r"^(.*/)?([a-z-]+\.)*", "", name.lower())
