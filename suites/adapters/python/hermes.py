"""A long-lived Hermes agent with no model: it dispatches MCP tools as the agent's loop does."""

import asyncio
import json
import logging

from tools.mcp_tool import discover_mcp_tools, shutdown_mcp_servers
from tools.registry import registry

from protocol import Client, NeedsLoginError, serve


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
    def __init__(self) -> None:
        self._warnings = Warnings()
        logging.getLogger().addHandler(self._warnings)

    async def call(self, tool: str) -> None:
        self._warnings.wants_login.clear()
        call = asyncio.create_task(asyncio.to_thread(self._dispatch, f"mcp__lab__{tool}"))
        warned = asyncio.create_task(self._warnings.wants_login.wait())
        await asyncio.wait([call, warned], return_when=asyncio.FIRST_COMPLETED)
        warned.cancel()
        if not call.done():
            raise NeedsLoginError("it logged that `hermes mcp login` is needed")
        result = call.result()
        if "error" in result:
            wants_login = result.get("needs_reauth") or self._warnings.wants_login.is_set()
            raise (NeedsLoginError if wants_login else RuntimeError)(result["error"])

    async def close(self) -> None:
        await asyncio.to_thread(shutdown_mcp_servers)

    def _dispatch(self, name: str) -> dict[str, object]:
        if name not in registry.get_all_tool_names():
            discover_mcp_tools()
        result: dict[str, object] = json.loads(registry.dispatch(name, {}))
        return result


serve({"name": "hermes"}, lambda _: Agent())
