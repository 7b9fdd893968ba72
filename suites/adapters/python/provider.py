"""A grantlab adapter for the Python SDK's deprecated `OAuthClientProvider`, which leaves storage to its user."""

import asyncio
import logging
import os
import tempfile
from pathlib import Path
from typing import TypeVar
from urllib.parse import parse_qsl, quote, urlsplit

import httpx2
from mcp.client.auth import AuthorizationCodeResult, OAuthClientProvider
from mcp.shared.auth import OAuthClientInformationFull, OAuthClientMetadata, OAuthToken
from pydantic import BaseModel

from connection import Connection
from protocol import Browse, Client, Message, NeedsLoginError, serve

Model = TypeVar("Model", bound=BaseModel)

# Nothing listens at the redirect URI: the harness hands the redirect over.
METADATA = {
    "client_name": "grantlab adapter",
    "redirect_uris": ["http://127.0.0.1:8976/callback"],
    "token_endpoint_auth_method": "none",
}


class FileStorage:
    """JSON files that are read on every access and replaced in one step. There is no lock."""

    def __init__(self, settings: Message, hide_tokens: bool) -> None:
        self._folder, self._given, self._hide_tokens = Path(settings["store"]), settings.get("client"), hide_tokens
        self._server = quote(settings["url"], safe="")

    async def get_tokens(self) -> OAuthToken | None:
        return None if self._hide_tokens else self._read("tokens.json", OAuthToken)

    async def set_tokens(self, tokens: OAuthToken) -> None:
        self._write("tokens.json", tokens)
        self._hide_tokens = False

    async def get_client_info(self) -> OAuthClientInformationFull | None:
        if not self._given:
            return self._read("client.json", OAuthClientInformationFull)
        known = {"client_id": self._given["id"], "issuer": self._given["issuer"]}
        if secret := self._given.get("secret"):
            known |= {"client_secret": secret, "token_endpoint_auth_method": "client_secret_basic"}
        return OAuthClientInformationFull.model_validate(METADATA | known)

    async def set_client_info(self, client_info: OAuthClientInformationFull) -> None:
        self._write("client.json", client_info)

    def _read(self, name: str, model: type[Model]) -> Model | None:
        try:
            return model.model_validate_json((self._folder / f"{self._server}.{name}").read_text())
        except FileNotFoundError:
            return None

    def _write(self, name: str, value: BaseModel) -> None:
        with tempfile.NamedTemporaryFile("w", dir=self._folder, delete=False) as file:
            file.write(value.model_dump_json())
            file.flush()
            os.fsync(file.fileno())
        os.replace(file.name, self._folder / f"{self._server}.{name}")


class ProviderClient(Client):
    """The provider logs in only from within a request, so a login is a call that may use the browser."""

    def __init__(self, settings: Message) -> None:
        self._settings = settings
        self._browse: Browse | None = None
        self._redirect: asyncio.Future[str]
        self._last_tool, self._lacks_scope = "whoami", False
        self._connection = self._connect(hide_tokens=False)

    async def login(self, browse: Browse) -> None:
        if not self._lacks_scope:
            self._connection.forget()
            self._connection, self._last_tool = self._connect(hide_tokens=True), "whoami"
        self._browse = browse
        try:
            await self._connection.call(self._last_tool)
        except Exception:
            self._connection.forget()
            self._connection = self._connect(hide_tokens=False)
            raise
        finally:
            self._browse, self._lacks_scope = None, False

    async def call(self, tool: str) -> None:
        self._last_tool = tool
        await self._connection.call(tool)

    async def close(self) -> None:
        await self._connection.close()

    def forget(self) -> None:
        self._connection.forget()

    def _connect(self, hide_tokens: bool) -> Connection:
        provider = OAuthClientProvider(
            self._settings["url"],
            OAuthClientMetadata.model_validate(METADATA),
            FileStorage(self._settings, hide_tokens),
            self._on_redirect,
            self._on_callback,
            self._settings.get("client_metadata_url"),
        )
        connection = Connection(self._settings["url"], provider)
        connection.http.event_hooks["response"] = [self._on_response]
        return connection

    async def _on_response(self, response: httpx2.Response) -> None:
        self._lacks_scope |= "insufficient_scope" in response.headers.get("www-authenticate", "")

    async def _on_redirect(self, url: str) -> None:
        if self._browse is None:
            raise NeedsLoginError("the provider began an authorization")
        self._redirect = self._browse(url)

    async def _on_callback(self) -> AuthorizationCodeResult:
        query = dict(parse_qsl(urlsplit(await self._redirect).query, keep_blank_values=True))
        return AuthorizationCodeResult(code=query.get("code", ""), state=query.get("state"), iss=query.get("iss"))


# The provider would log a traceback for the error by which this adapter declines a browser.
logging.getLogger("mcp.client.auth.oauth2").addFilter(
    lambda record: not (record.exc_info and isinstance(record.exc_info[1], NeedsLoginError))
)
FEATURES = ["reusable", "parallel", "pre-registered", "cimd", "step-up", "2026-07-28"]
serve({"name": "python-sdk-provider", "features": FEATURES}, ProviderClient)
