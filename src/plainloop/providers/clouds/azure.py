"""Azure OpenAI, and Claude and other models on Foundry. The name in the spec is a deployment's."""

import re
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from urllib.parse import urlsplit

from plainloop.core.settings import Settings
from plainloop.errors import UsageError
from plainloop.providers.clouds.cloud import Cloud, first_set
from plainloop.providers.endpoint import Target, joined, plain_headers, wire_url

_NOT_OPENAIS = "deepseek|llama|stral|grok|kimi|phi|qwen|cohere|glm|minimax|gpt-oss"


class Azure(Cloud):
    sign_in_advice = "Check the key, or sign in with az login, and your role on the resource."
    passing_errors = "ServiceRequestError", "ServiceResponseError"

    def url_in_environment(self) -> str:
        if self.is_claude:
            if url := first_set("ANTHROPIC_FOUNDRY_BASE_URL"):
                return url
            if resource := first_set("ANTHROPIC_FOUNDRY_RESOURCE"):
                return f"https://{resource}.services.ai.azure.com"
        return first_set("AZURE_OPENAI_ENDPOINT")

    def wired_vendor(self) -> str:
        if self.vendor == "azure" and "/anthropic" in urlsplit(self.url).path:
            return "azure-anthropic"
        return super().wired_vendor()

    def fixed_key(self) -> str:
        if self.given_key is None and self.is_claude:
            return first_set("ANTHROPIC_FOUNDRY_API_KEY", self.key_variable)
        return super().fixed_key()

    def adapted(self, settings: Settings) -> Settings:
        if settings.wire == "chat" and not re.search(_NOT_OPENAIS, self.name, re.IGNORECASE):
            return replace(settings, limit_field="max_completion_tokens")
        return settings

    async def target(self, settings: Settings, route: str = "", body: bytes = b"") -> Target:
        url = wire_url(self._root(), settings, route)
        return url, plain_headers(settings) | await self._proof() | self.headers

    def _root(self) -> str:
        """The portal gives a resource's address with no path, or with one for another API."""
        if not self.url:
            raise UsageError(
                f"{self.spec} needs its resource's address. Set AZURE_OPENAI_ENDPOINT, "
                "as in https://NAME.openai.azure.com, or give base_url."
            )
        path = urlsplit(self.url).path.rstrip("/")
        if path not in ("", "/openai", "/openai/v1"):
            return self.url
        if self.is_claude:
            url = self.url.replace(".openai.azure.com", ".services.ai.azure.com")
            return joined(url, "/anthropic", instead_of=path)
        return joined(self.url, "/openai/v1", instead_of=path)

    async def _proof(self) -> dict[str, str]:
        key = await self.key()
        if callable(self.given_key):
            return {"Authorization": f"Bearer {key}"}
        if key:
            return {"api-key": key, "x-api-key": key} if self.is_claude else {"api-key": key}
        if self.given_key == "":  # the user's own headers, or a gateway, will do it
            return {}
        token = first_set("AZURE_OPENAI_AD_TOKEN") or await self.by_library(lambda: self._token())
        self.hide_token(token)
        return {"Authorization": f"Bearer {token}"}

    @cached_property
    def _token(self) -> Callable[[], str]:
        from azure.identity import DefaultAzureCredential, get_bearer_token_provider

        is_foundry = ".services.ai.azure.com" in self._root() or self.is_claude
        audience = "ai.azure.com" if is_foundry else "cognitiveservices.azure.com"
        return get_bearer_token_provider(DefaultAzureCredential(), f"https://{audience}/.default")
