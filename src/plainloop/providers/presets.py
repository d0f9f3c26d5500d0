"""What each vendor needs. docs/models.md has the same facts for users."""

from dataclasses import dataclass, field, replace

from plainloop.core.text import Json
from plainloop.providers import thinking as dialects
from plainloop.providers.thinking import Dialect

CLOUD_NAMES = "azure", "bedrock", "vertex"


@dataclass(frozen=True)
class Preset:
    url: str
    key_variable: str
    default_model: str | None = None
    needs_key: bool = True
    prices: str | None = None  # the provider's id in genai-prices
    thinking: Dialect = dialects.effort
    settings: Json = field(default_factory=dict)  # where it differs from the defaults of Settings


_OPENAI = Preset("https://api.openai.com/v1", "OPENAI_API_KEY", "gpt-6.2-sol", prices="openai")
_RESPONSES = replace(
    _OPENAI,
    thinking=dialects.responses,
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
    thinking=dialects.qwen,
)
_GLM = Preset(
    "https://api.z.ai/api/paas/v4", "ZAI_API_KEY", "glm-5.3", prices="zai", thinking=dialects.glm
)
_KIMI = Preset(
    "https://api.moonshot.ai/v1",
    "MOONSHOT_API_KEY",
    "kimi-k3",
    prices="moonshotai",
    thinking=dialects.switch,
    settings={"needs_reasoning": True},
)


def _self_hosted(port: int, name: str, thinking: Dialect) -> Preset:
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
        thinking=dialects.claude,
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
        thinking=dialects.switch,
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
        thinking=dialects.openrouter,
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
    "ollama": _self_hosted(11434, "OLLAMA", dialects.effort),
    "vllm": _self_hosted(8000, "VLLM", dialects.template),
    "llamacpp": _self_hosted(8080, "LLAMACPP", dialects.template),
    "local": Preset(
        "",
        "",
        needs_key=False,
        thinking=dialects.template,
        settings={
            "json_mode": "json_schema",
            "protocol": "json",
            "window": 8192,
            "images": False,
            "fields": {"temperature": 0},  # a small model follows instructions best so
        },
    ),
}


def _cloud(name: str, key_variable: str, prices: str) -> dict[str, Preset]:
    """It serves each of the three wires, as `azure-chat` and so on. Its bare name picks one."""
    bare = Preset("", key_variable, needs_key=False, prices=prices)
    presets = {name: bare}
    for maker in ("anthropic", "openai-chat", "openai-responses"):
        like = PRESETS[maker]
        wired = replace(bare, thinking=like.thinking, settings=like.settings)
        presets[f"{name}-{maker.removeprefix('openai-')}"] = wired
    return presets


PRESETS |= _cloud("azure", "AZURE_OPENAI_API_KEY", "azure")
PRESETS |= _cloud("bedrock", "AWS_BEARER_TOKEN_BEDROCK", "aws")
PRESETS |= _cloud("vertex", "", "google")
