"""Which keys are secrets, and all those that this process's models have or could be given."""

import os
from typing import TYPE_CHECKING
from weakref import WeakValueDictionary

from plainloop.providers.presets import PRESETS

if TYPE_CHECKING:
    from plainloop.providers.endpoint import Endpoint

_SHORTEST = 8  # shorter ones are placeholders such as "none", and would match ordinary words
# Longer words that stand in for a key, with servers that need none.
_PLACEHOLDERS = {
    *("lm-studio", "lmstudio", "llama.cpp", "llama-cpp", "llamacpp", "llamafile"),
    *("sk-no-key-required", "no-key-required", "not-needed", "not-required", "not-used"),
    *("placeholder", "anything", "whatever"),
}
_VARIABLES = {
    *(preset.key_variable for preset in PRESETS.values() if preset.key_variable),
    *("ANTHROPIC_FOUNDRY_API_KEY", "AZURE_OPENAI_AD_TOKEN"),
}

_endpoints: WeakValueDictionary[int, "Endpoint"] = WeakValueDictionary()


def is_secret(key: str) -> bool:
    return len(key) >= _SHORTEST and key.lower().replace("_", "-") not in _PLACEHOLDERS


def count_in(endpoint: "Endpoint") -> None:
    _endpoints[id(endpoint)] = endpoint


def every_secret() -> set[str]:
    """A flow's code, or a function that picks a model, may turn to any of these at any time."""
    keys = (os.environ.get(name, "").strip() for name in _VARIABLES)
    secrets = set(filter(is_secret, keys))
    for reference in _endpoints.valuerefs():  # a copy, since another thread may be making one
        if endpoint := reference():
            secrets |= endpoint.secrets
    return secrets
