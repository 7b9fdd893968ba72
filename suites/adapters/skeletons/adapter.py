"""Wraps an MCP client library for grantlab. Fill in `login` and `call`."""

from pathlib import Path

from protocol import Browse, Client, Message, NeedsLoginError, serve


class MyClient(Client):
    def __init__(self, settings: Message) -> None:
        self.url: str = settings["url"]
        # Keep tokens here: every process of a case is given the same directory.
        self.store = Path(settings["store"])

    async def login(self, browse: Browse) -> None:
        """Make an authorization URL, get `redirect = await browse(url)`, and redeem the code in it."""
        raise NotImplementedError("fill in `login` in adapter.py")

    async def call(self, tool: str) -> None:
        """Call the tool with the stored tokens, refreshing them if need be. Never start a login."""
        raise NeedsLoginError("fill in `call` in adapter.py")


# `reusable` lets one process serve case after case. Drop it if the library keeps global state.
serve({"name": "my-client", "features": ["reusable"]}, MyClient)
