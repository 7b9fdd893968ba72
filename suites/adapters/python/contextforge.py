"""A grantlab adapter that only calls a replica of ContextForge. The replica does all the OAuth."""

import asyncio
from functools import cached_property
from urllib.parse import urlsplit

from gateway import Gateway
from protocol import Browse, Client, Message, NeedsLoginError, serve


class Caller(Client):
    def __init__(self, settings: Message) -> None:
        self._settings = settings
        self._name = f"{settings.get('case')}{settings['server']}"

    async def login(self, browse: Browse) -> None:
        server_id = self._gateway.servers().get(self._name) or self._add_server()
        redirect = urlsplit(await browse(self._gateway.request("GET", f"/oauth/authorize/{server_id}")))
        self._gateway.request("GET", f"{redirect.path}?{redirect.query}")
        self._gateway.request("POST", f"/oauth/fetch-tools/{server_id}")

    async def call(self, tool: str) -> None:
        await asyncio.to_thread(self._call, tool)

    def _call(self, tool: str) -> None:
        params = {"name": f"{self._name}-{tool.replace('_', '-')}", "arguments": {}}
        call = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}
        answer = self._gateway.request("POST", "/rpc", call)
        if "error" in answer or answer["result"].get("isError"):
            raise (RuntimeError if self._has_tokens() else NeedsLoginError)(answer.get("error") or answer["result"])

    def _has_tokens(self) -> bool:
        """A call's error says only "Internal error", so this asks what its interface would show."""
        server_id = self._gateway.servers().get(self._name)
        status = server_id and self._gateway.request("GET", f"/oauth/status/{server_id}")["user_token_status"]["status"]
        return status not in (None, "missing")

    @cached_property
    def _gateway(self) -> Gateway:
        return Gateway(self._settings["replica_port"])

    def _add_server(self) -> str:
        url = self._settings["url"]
        oauth = {
            "grant_type": "authorization_code",
            "redirect_uri": f"http://127.0.0.1:{self._settings['replica_port']}/oauth/callback",
            "scopes": ["mcp:read"],
            "issuer": self._settings["issuer"],
            "resource": url,
        }
        server = {"name": self._name, "url": url, "transport": "STREAMABLEHTTP", "auth_type": "oauth"}
        return str(self._gateway.request("POST", "/v1/gateways", {**server, "oauth_config": oauth})["id"])


serve({"name": "contextforge", "features": ["reusable", "parallel", "several-servers"]}, Caller)
