"""A connection of the official Python SDK that outlives one call."""

import asyncio
import logging
from collections.abc import Awaitable
from typing import TypeVar

import httpx2
from mcp import Client
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.exceptions import ConnectionClosedError, SessionNotFoundError

T = TypeVar("T")

LEFT = "the adapter has left this server"
logging.getLogger("mcp.client.streamable_http").addFilter(lambda record: LEFT not in record.getMessage())


class Connection:
    """Connects at the first call, and again once the SDK has closed the connection or lost its session."""

    def __init__(self, url: str, auth: httpx2.Auth) -> None:
        self._url = url
        # The time limits are those of the SDK's own default client.
        self.http = httpx2.AsyncClient(auth=auth, timeout=httpx2.Timeout(30, read=300))
        self._held: tuple[asyncio.Task[None], asyncio.Future[Client]] | None = None
        self._closing = asyncio.Event()

    async def call(self, tool: str) -> None:
        if self._held is None or self._held[0].done():
            ready = asyncio.get_running_loop().create_future()
            self._held = asyncio.create_task(self._hold(ready)), ready
        holder, ready = self._held
        try:
            client = await _unless_ended(holder, asyncio.shield(ready))
            await _unless_ended(holder, client.call_tool(tool, {}))
        except SessionNotFoundError:
            holder.cancel()
            self._held = None
            raise
        except ExceptionGroup as group:
            cause: Exception = group
            while isinstance(cause, ExceptionGroup):
                cause = cause.exceptions[0]
            raise cause from None

    async def close(self) -> None:
        self._closing.set()
        if self._held:
            await asyncio.gather(self._held[0], return_exceptions=True)

    def forget(self) -> None:
        # The SDK ends its session even when it is cancelled, so that request is stopped here.
        self.http.event_hooks["request"] = [_refuse]
        self._closing.set()

    async def _hold(self, ready: "asyncio.Future[Client]") -> None:
        """The SDK's contexts must be entered and left by one task."""
        async with Client(streamable_http_client(self._url, http_client=self.http)) as client:
            ready.set_result(client)
            await self._closing.wait()


async def _refuse(request: httpx2.Request) -> None:
    raise httpx2.ConnectError(LEFT, request=request)


async def _unless_ended(holder: "asyncio.Task[None]", work: Awaitable[T]) -> T:
    """A failure of the transport surfaces in the task that holds the connection, not in the caller."""
    future = asyncio.ensure_future(work)
    await asyncio.wait([holder, future], return_when=asyncio.FIRST_COMPLETED)
    if future.done() and isinstance(future.exception(), ConnectionClosedError):
        await asyncio.wait([holder])
    if holder.done():
        future.cancel()
        holder.result()
    return await future
