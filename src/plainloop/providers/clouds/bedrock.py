"""Amazon Bedrock. It has two front doors, and a model's id says which one serves it.

- A plain id, such as `anthropic.claude-sonnet-5-5`, is on Mantle, which speaks the vendors' APIs.
- One with a region or a version, or an ARN, is on the runtime. Claude there takes its name in the
  URL, and streams in AWS's binary frames.
"""

import base64
import json
import re
from dataclasses import replace
from functools import cached_property
from typing import Any
from urllib.parse import quote, urlsplit

from plainloop.core.settings import Settings
from plainloop.errors import ModelError, UsageError, needs_extra
from plainloop.providers.abilities import plain_name
from plainloop.providers.clouds.cloud import Cloud, first_set
from plainloop.providers.endpoint import (
    Chunks,
    Target,
    claude_version,
    joined,
    plain_headers,
    wire_url,
)
from plainloop.providers.failures import from_body

_ON_THE_RUNTIME = r"^(us|eu|apac|jp|au|ca|us-gov|global)\.|^arn:|-v?\d+:\d|-v\d$"
_REGION = r"[a-z]{2,8}(?:-[a-z0-9]+)+-\d+"
_CACHES_BY_ITSELF = r"claude-(opus-4-[78]|[a-z]+-[5-9])"
_STATUSES = {"validationException": 400, "throttlingException": 429}


async def _as_events(frames: Chunks) -> Chunks:
    from botocore.eventstream import EventStreamBuffer, ParserError

    buffer = EventStreamBuffer()
    async for chunk in frames:
        buffer.add_data(chunk)
        try:
            whole_frames = list(buffer)
        except ParserError:
            raise ModelError("the stream is not in Bedrock's format") from None
        for frame in whole_frames:
            if frame.headers.get(":message-type") != "event":
                raise _failure(frame)
            if event := json.loads(frame.payload).get("bytes"):
                yield b"data: " + base64.b64decode(event).replace(b"\n", b" ") + b"\n\n"


def _failure(frame: Any) -> ModelError:
    status = _STATUSES.get(frame.headers.get(":exception-type"), 500)
    said = json.loads(frame.payload) if frame.payload else frame.headers.get(":error-message")
    return from_body(said, status)


class Bedrock(Cloud):
    sign_in_advice = (
        "Set AWS_BEARER_TOKEN_BEDROCK, or sign in as for the aws command, "
        "and check that you may use the model in this region."
    )
    passing_errors = "EndpointConnectionError", "ConnectTimeoutError", "ReadTimeoutError"

    @property
    def _on_runtime(self) -> bool:
        if "bedrock-mantle" in self.url or urlsplit(self.url).path.startswith("/anthropic"):
            return False
        return "bedrock-runtime" in self.url or bool(re.search(_ON_THE_RUNTIME, self.name))

    def url_in_environment(self) -> str:
        if not self.is_claude:
            return first_set("AWS_BEDROCK_BASE_URL")
        if self._on_runtime:
            return first_set("ANTHROPIC_BEDROCK_BASE_URL")
        return first_set("ANTHROPIC_BEDROCK_MANTLE_BASE_URL")

    def adapted(self, settings: Settings) -> Settings:
        if not (self.is_claude and self._on_runtime):
            return settings
        left_out = ["model", "stream"]
        if not re.match(_CACHES_BY_ITSELF, plain_name(self.name)):
            left_out.append("cache_control")
        version = {"anthropic_version": claude_version(settings, "bedrock-2023-05-31")}
        return replace(settings, left_out=left_out, fields=version | settings.fields)

    def unframed(self, settings: Settings, chunks: Chunks) -> Chunks:
        return _as_events(chunks) if _is_framed(settings) else chunks

    async def target(self, settings: Settings, route: str = "", body: bytes = b"") -> Target:
        if _is_framed(settings):
            _need_botocore(f"Streaming from {self.spec}")
        base = self.url or self._own_url(await self._region())
        if "model" in settings.left_out:
            action = "invoke-with-response-stream" if settings.stream else "invoke"
            url = joined(base, f"/model/{quote(self.name, safe=':')}/{action}")
        else:
            url = wire_url(base, settings, route)

        headers = plain_headers(settings) | self.headers
        if key := await self.key():
            return url, {"Authorization": f"Bearer {key}"} | headers
        if self.given_key == "":  # the user's own headers, or a gateway, will do it
            return url, headers
        region = await self._region()
        return url, await self.by_library(lambda: self._signed(url, headers, body, region))

    def _own_url(self, region: str) -> str:
        if self._on_runtime:
            domain = "amazonaws.com.cn" if region.startswith("cn-") else "amazonaws.com"
            host = f"https://bedrock-runtime.{region}.{domain}"
            return host if self.is_claude else f"{host}/openai/v1"
        host = f"https://bedrock-mantle.{region}.api.aws"
        if self.is_claude:
            return f"{host}/anthropic"
        is_apart = re.match("gpt-(?!oss)|gemma-4", plain_name(self.name))
        return f"{host}/openai/v1" if is_apart else f"{host}/v1"

    async def _region(self) -> str:
        if named := re.search(rf"bedrock(?:-[a-z-]+)?[.:]({_REGION})", f"{self.url} {self.name}"):
            return named[1]
        region = first_set("AWS_REGION", "AWS_DEFAULT_REGION") or await self.by_library(
            self._region_of_profile
        )
        if not re.fullmatch(_REGION, region):
            raise UsageError(f"{self.spec} needs a region. Set AWS_REGION, as in us-east-1.")
        return region

    def _region_of_profile(self) -> str:
        try:
            return self._session.get_config_variable("region") or ""
        except ImportError:  # a key needs no extra, so the advice is to name the region
            return ""

    @cached_property
    def _session(self) -> Any:
        from botocore.session import Session

        return Session()

    def _signed(
        self, url: str, headers: dict[str, str], body: bytes, region: str
    ) -> dict[str, str]:
        from botocore.auth import SigV4Auth
        from botocore.awsrequest import AWSRequest
        from botocore.exceptions import NoCredentialsError

        if not (credentials := self._session.get_credentials()):
            raise NoCredentialsError
        current = credentials.get_frozen_credentials()  # renewed, if they are about to expire
        self.hide_token(current.secret_key)
        self.hide_token(current.token or "")
        request = AWSRequest("POST", url, headers, body)
        service = "bedrock" if self._on_runtime else "bedrock-mantle"
        SigV4Auth(current, service, region).add_auth(request)
        return dict(request.headers)


def _is_framed(settings: Settings) -> bool:
    return settings.stream and "stream" in settings.left_out


def _need_botocore(what: str) -> None:
    try:
        import botocore  # noqa: F401
    except ImportError:
        raise UsageError(needs_extra(what, "bedrock")) from None
