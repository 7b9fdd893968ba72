"""A long-lived Hermes agent with no model: it dispatches MCP tools as the agent's loop does."""

import asyncio
import json
import logging
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from hermes_cli.config import load_config
from tools.interrupt import set_interrupt
from tools.mcp_tool import register_mcp_servers, shutdown_mcp_servers
from tools.registry import registry

from protocol import Client, NeedsLoginError, serve

T = TypeVar("T")


class Warnings(logging.Handler):
    """Hermes says that it wants a login only in its log, while the call waits for a reconnection."""

    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self._loop = asyncio.get_running_loop()
        self.wants_login = asyncio.Event()

    def emit(self, record: logging.LogRecord) -> None:
        text = self.format(record)
        print(text.splitlines()[0])
        if "hermes mcp login" in text:
            self._loop.call_soon_threadsafe(self.wants_login.set)


class Agent(Client):
    """It connects to one of the configured servers."""

    def __init__(self, server: str) -> None:
        self._server = server
        self._warnings = Warnings()
        logging.getLogger().addHandler(self._warnings)
        self._agent_thread = ThreadPoolExecutor(max_workers=1)
        self._thread_id = self._agent_thread.submit(threading.get_ident).result()

    async def call(self, tool: str) -> None:
        name = f"mcp__{self._server}__{tool}"
        self._warnings.wants_login.clear()
        if name not in registry.get_all_tool_names():
            own = {self._server: load_config()["mcp_servers"][self._server]}
            discovery = await self._until_warned(lambda: register_mcp_servers(own))
            if not discovery.done():
                raise NeedsLoginError("it logged that `hermes mcp login` is needed")

        set_interrupt(False, self._thread_id)
        call = await self._until_warned(lambda: registry.dispatch(name, {}))
        # As its user would. Left alone, the call keeps every later one waiting for five minutes.
        set_interrupt(not call.done(), self._thread_id)
        result = json.loads(await call)
        if "error" in result:
            wants_login = result.get("needs_reauth") or self._warnings.wants_login.is_set()
            raise (NeedsLoginError if wants_login else RuntimeError)(result["error"])

    async def close(self) -> None:
        await asyncio.to_thread(shutdown_mcp_servers)

    async def _until_warned(self, work: Callable[[], T]) -> "asyncio.Future[T]":
        """Runs work on the agent's thread, and returns when it has ended or Hermes has asked for a login."""
        running = asyncio.wrap_future(self._agent_thread.submit(work))
        warned = asyncio.create_task(self._warnings.wants_login.wait())
        either: list[asyncio.Future[Any]] = [running, warned]
        await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        warned.cancel()
        return running


serve({"name": "hermes"}, lambda settings: Agent(settings["server"]))
