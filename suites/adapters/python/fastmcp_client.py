"""A grantlab adapter for FastMCP's `Client` and `OAuth`, with the file store that its command line uses."""

import asyncio
import logging
from collections.abc import AsyncGenerator
from contextlib import AsyncExitStack, aclosing, suppress
from pathlib import Path

import fastmcp
import httpx2
from fastmcp.client.auth.oauth import OAuth
from key_value.aio.stores import filetree

from protocol import Browse, Client, Message, NeedsLoginError, serve


class Auth(OAuth):
    """Any request may begin a login. This one goes on with it only if it is for a login."""

    def __init__(self, settings: Message, is_for_login: bool) -> None:
        folder, client = Path(settings["store"]), settings.get("client", {})
        super().__init__(
            settings["url"],
            token_storage=filetree.FileTreeStore(
                data_directory=folder,
                key_sanitization_strategy=filetree.FileTreeV1KeySanitizationStrategy(folder),
                collection_sanitization_strategy=filetree.FileTreeV1CollectionSanitizationStrategy(folder),
            ),
            callback_port=int(settings["port"]),
            client_metadata_url=settings.get("client_metadata_url"),
            client_id=client.get("id"),
            client_secret=client.get("secret"),
            issuer=client.get("issuer"),
        )
        self._is_for_login = is_for_login
        self.wants_login = self.is_forgotten = False

    async def redirect_handler(self, authorization_url: str) -> None:
        if not self._is_for_login:
            self.wants_login = True
            raise NeedsLoginError
        await super().redirect_handler(authorization_url)

    async def async_auth_flow(self, request: httpx2.Request) -> AsyncGenerator[httpx2.Request, httpx2.Response]:
        """The SDK ends its session even when it is cancelled, so that request is stopped here."""
        response = None
        async with aclosing(super().async_auth_flow(request)) as flow:
            while not self.is_forgotten:
                try:
                    request = await flow.asend(response)  # type: ignore[arg-type]
                except StopAsyncIteration:
                    return
                response = yield request
        raise httpx2.ConnectError("the adapter has left this server", request=request)

    async def _initialize(self) -> None:
        """It has no way to ask for a login but to have no tokens. The stored ones stay until it replaces them."""
        await super()._initialize()
        if self._is_for_login:
            self.context.clear_tokens()


class FastMcpClient(Client):
    """Stays connected between calls, and connects again once FastMCP has closed the connection."""

    def __init__(self, settings: Message) -> None:
        self._settings = settings
        self._auth: Auth | None = None
        self._client: fastmcp.Client[fastmcp.client.StreamableHttpTransport] | None = None
        self._exits = AsyncExitStack()
        self._connecting = asyncio.Lock()

    async def login(self, browse: Browse) -> None:
        await self.close()
        self._auth = None
        async with fastmcp.Client(self._settings["url"], auth=Auth(self._settings, is_for_login=True)):
            pass

    async def call(self, tool: str) -> None:
        auth = self._auth = self._auth or Auth(self._settings, is_for_login=False)
        url, auth.wants_login = self._settings["url"], False
        try:
            async with self._connecting:
                if not (self._client and self._client.is_connected()):
                    self._client = await self._exits.enter_async_context(fastmcp.Client(url, auth=auth))
            await self._client.call_tool_mcp(tool, {})
        except Exception as error:
            if auth.wants_login:
                raise NeedsLoginError("it began an authorization") from error
            raise

    async def close(self) -> None:
        with suppress(Exception):
            await self._exits.aclose()

    def forget(self) -> None:
        if self._auth:
            self._auth.is_forgotten = True
        self._closing = asyncio.create_task(self.close())


# The SDK would log a traceback for each error that this adapter raises on purpose.
for name in ["mcp.client.auth.oauth2", "mcp.client.streamable_http"]:
    logging.getLogger(name).setLevel(logging.CRITICAL)
FEATURES = ["reusable", "parallel", "loopback", "pre-registered", "cimd", "several-servers", "2026-07-28"]
serve({"name": "fastmcp", "features": FEATURES}, FastMcpClient)
