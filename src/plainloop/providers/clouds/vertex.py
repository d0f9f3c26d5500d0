"""Google's Vertex AI: Claude, Gemini, and the models that it serves through OpenAI's API."""

import re
from dataclasses import replace
from functools import cached_property
from typing import Any
from urllib.parse import quote

from plainloop.core.settings import Settings
from plainloop.errors import UsageError
from plainloop.providers.clouds.cloud import Cloud, first_set
from plainloop.providers.endpoint import Target, claude_version, joined, plain_headers, wire_url

_SCOPES = ["https://www.googleapis.com/auth/cloud-platform"]


class Vertex(Cloud):
    sign_in_advice = (
        "Run gcloud auth application-default login, or set GOOGLE_APPLICATION_CREDENTIALS, "
        "and check that the project may use the model."
    )
    passing_errors = ("TransportError",)

    def url_in_environment(self) -> str:
        return first_set("ANTHROPIC_VERTEX_BASE_URL") if self.is_claude else ""

    def listed_name(self) -> str:
        return self.name.removeprefix("google/")

    def adapted(self, settings: Settings) -> Settings:
        if self.name.startswith("gemini"):
            return replace(settings, name=f"google/{self.name}")
        if not self.is_claude:
            return settings
        version = {"anthropic_version": claude_version(settings, "vertex-2023-10-16")}
        return replace(settings, left_out=["model"], fields=version | settings.fields)

    async def target(self, settings: Settings, route: str = "", body: bytes = b"") -> Target:
        headers = plain_headers(settings)
        if key := await self.key():
            headers["Authorization"] = f"Bearer {key}"
        elif self.given_key is None:
            headers |= await self.by_library(self._proof)
        return await self._address(settings, route), headers | self.headers

    async def _address(self, settings: Settings, route: str) -> str:
        if self.url and not self.is_claude:  # as OpenAI's SDK takes it, with the project in it
            return wire_url(self.url, settings, route)
        root = await self._root()
        if self.is_claude:
            action = "streamRawPredict" if settings.stream else "rawPredict"
            name = quote(self.name, safe="@")
            return joined(root, f"/publishers/anthropic/models/{name}:{action}")
        place = "/publishers/openai/v1" if self.name.startswith("gpt-") else "/endpoints/openapi"
        return wire_url(root + place, settings, route)

    async def _root(self) -> str:
        if "/projects/" in self.url:
            return self.url
        locations = ["GOOGLE_CLOUD_LOCATION", "CLOUD_ML_REGION"]
        projects = ["GOOGLE_CLOUD_PROJECT", "ANTHROPIC_VERTEX_PROJECT_ID"]
        if self.is_claude:
            locations.reverse()
            projects.reverse()
        location = first_set(*locations) or "global"
        project = first_set(*projects)
        if not project and self.given_key is None:
            project = await self.by_library(lambda: self._default[1])
        if not project:
            raise UsageError(f"{self.spec} needs a project. Set GOOGLE_CLOUD_PROJECT.")
        if not re.fullmatch("[a-z0-9-]+", location):
            raise UsageError(f"{location!r} is no location. Give one such as us-east5, or global.")
        base = self.url or f"https://{_host(location)}/v1"
        return joined(base, f"/projects/{quote(project, safe=':')}/locations/{location}")

    @cached_property
    def _default(self) -> tuple[Any, Any]:
        """The credentials that Google's own tools would use, and their project."""
        import google.auth

        return google.auth.default(scopes=_SCOPES)

    @cached_property
    def _transport(self) -> Any:
        from google.auth.transport.requests import Request

        return Request()

    def _proof(self) -> dict[str, str]:
        credentials = self._default[0]
        if not credentials.valid:
            credentials.refresh(self._transport)
        self.hide_token(credentials.token)
        headers: dict[str, str] = {}
        credentials.apply(headers)
        return headers


def _host(location: str) -> str:
    if location == "global":
        return "aiplatform.googleapis.com"
    if location in ("us", "eu"):
        return f"aiplatform.{location}.rep.googleapis.com"
    return f"{location}-aiplatform.googleapis.com"
