"""Chat or Responses, for a spec that leaves it open: a cloud's, or `openai` at another address.

Recent GPT models take tools only on Responses. But a gateway may have only Chat, and take tools
there. So where the table cannot be sure, the server's own refusal decides.
"""

import re
from urllib.parse import urlsplit

from plainloop.core.settings import Settings
from plainloop.errors import ModelError
from plainloop.providers.endpoint import Endpoint

_NO_GATEWAY = ".openai.com", ".azure.com"
_NO_SUCH_ROUTE = (
    "(?i)operation is unsupported|supported.{0,20}Responses"  # Azure, of a model that has only Chat
    "|not implemented|(unknown|invalid|unsupported) (path|url|route|endpoint)"
    "|not in this API's format"  # a web page, served for any address
)


class WireChoice:
    def __init__(self, on_chat: Settings, endpoint: Endpoint) -> None:
        abilities = endpoint.abilities
        effort = on_chat.fields.get("reasoning_effort")
        match abilities.chat_refuses_tools:
            case "if it thinks":
                self._refuses_tools = effort not in (None, "none")
            case "unless thinking is off":
                self._refuses_tools = effort != "none"
            case "never":
                self._refuses_tools = False

        host = urlsplit(endpoint.url).hostname or ""
        self._is_direct = endpoint.vendor != "openai" or host.endswith(_NO_GATEWAY)
        always_thinks = bool(abilities.efforts) and "none" not in abilities.efforts
        self._is_sure = self._refuses_tools and (self._is_direct or always_thinks)
        if "/deployments/" in endpoint.url:  # Azure's older API, which has only Chat
            self._is_sure = False
        self._refused: set[str] = set()  # wires
        self._has_responses = False

    def wants_responses(self, has_tools: bool) -> bool:
        if "responses" in self._refused:
            return False
        return "chat" in self._refused or (has_tools and self._is_sure)

    def answered(self, wire: str) -> None:
        self._has_responses |= wire == "responses"

    def changes_after(self, wire: str, error: ModelError) -> bool:
        """Whether the other wire is to be tried now."""
        is_wrong_wire = self._is_not_for_chat(error) if wire == "chat" else self._lacks_route(error)
        if not is_wrong_wire:
            return False
        self._refused = self._refused | {wire}
        if len(self._refused) == 1:
            return True
        self._refused = set()  # neither works, and the next run may find that mended
        return False

    def _is_not_for_chat(self, error: ModelError) -> bool:
        if error.status not in (400, 404):
            return False
        said = str(error).lower()
        if "/responses" in said or "responses api" in said:
            return True
        return self._refuses_tools and "tools" in said and "reasoning" in said

    def _lacks_route(self, error: ModelError) -> bool:
        if self._has_responses:
            return False
        if error.kind == "auth":  # a gateway that lists its routes forbids the rest
            return error.status == 403 and not self._is_direct
        return error.status in (404, 405, 501) or bool(re.search(_NO_SUCH_ROUTE, str(error)))
