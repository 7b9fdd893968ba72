"""The adapter's side of grantlab's JSON-lines protocol. It knows no MCP client, and needs no change."""

import asyncio
import json
import sys
from collections.abc import Awaitable, Callable
from typing import Any

Message = dict[str, Any]
Browse = Callable[[str], "asyncio.Future[str]"]
"""Has the user visit a URL. The future gives the redirect, unless the client declares `loopback`."""


class NeedsLoginError(Exception):
    """A person must log in before the call can work."""


class Client:
    """One client of one server, made from the `open` message."""

    async def login(self, browse: Browse) -> None:
        raise NotImplementedError("login")

    async def call(self, tool: str) -> None:
        raise NotImplementedError("call")

    async def logout(self) -> None:
        raise NotImplementedError("logout")

    async def close(self) -> None:
        """Ends the MCP session, as the process exits."""

    def forget(self) -> None:
        """Stops all work for this server, sending nothing more to it."""


def serve(hello: Message, open_client: Callable[[Message], Client]) -> None:
    """Answers the harness until the end of input."""
    asyncio.run(_Server(open_client).run(hello))


class _Server:
    def __init__(self, open_client: Callable[[Message], Client]) -> None:
        self._open_client = open_client
        self._client = Client()
        self._redirect: asyncio.Future[str] | None = None
        self._tasks: set[asyncio.Task[None]] = set()
        # Whatever the client prints is its log.
        self._out, sys.stdout = sys.stdout, sys.stderr

    async def run(self, hello: Message) -> None:
        self._send({"event": "hello", "protocol": 1, **hello})
        while line := await asyncio.to_thread(sys.stdin.readline):
            request = json.loads(line)
            if request["op"] == "callback" and self._redirect:
                self._redirect.set_result(request["url"])
            elif request["op"] in ("open", "login", "call", "logout"):
                task = asyncio.create_task(self._answer(request, self._perform(request)))
                self._tasks.add(task)
                task.add_done_callback(self._tasks.discard)
        await self._client.close()

    async def _perform(self, request: Message) -> None:
        if request["op"] == "open":
            self._client.forget()
            self._client = self._open_client(request)
        elif request["op"] == "login":
            await self._client.login(self._browse)
        elif request["op"] == "call":
            await self._client.call(request["tool"])
        else:
            await self._client.logout()

    async def _answer(self, request: Message, work: Awaitable[None]) -> None:
        try:
            await work
            answer = {"event": "ok"}
        except NeedsLoginError as error:
            answer = {"event": "needs_login", "message": str(error)}
        except Exception as error:
            answer = {"event": "error", "message": f"{type(error).__name__}: {error}"}
        self._send({**answer, "id": request.get("id")})

    def _browse(self, url: str) -> "asyncio.Future[str]":
        self._redirect = asyncio.get_running_loop().create_future()
        self._send({"event": "authorize", "url": url})
        return self._redirect

    def _send(self, message: Message) -> None:
        print(json.dumps(message), file=self._out, flush=True)
