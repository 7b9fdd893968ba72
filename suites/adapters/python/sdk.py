"""A grantlab adapter for the official Python SDK's `mcp.client.oauth`, with its own file store and browser flow."""

from pathlib import Path

from mcp.client import oauth

from connection import Connection
from protocol import Browse, Client, Message, NeedsLoginError, serve


class SdkClient(Client):
    """`BrowserAuth` in its two halves, so that a call asks for a login and does not start one."""

    def __init__(self, settings: Message) -> None:
        url, client = settings["url"], None
        if given := settings.get("client"):
            client = oauth.RegisteredClient(
                issuer=given["issuer"], client_id=given["id"], client_secret=given.get("secret")
            )
        app = oauth.OAuthApp(
            "grantlab adapter",
            store=oauth.FileOAuthStore(Path(settings["store"], "oauth"), encryption_key=None),
            client_metadata_url=settings.get("client_metadata_url"),
            server_settings={url: oauth.ServerSettings(client=client)},
        )
        self._auth = app.auth(url, user_id="local")
        self._connection = Connection(url, self._auth)
        self._challenge: oauth.Challenge | None = None

    async def login(self, browse: Browse) -> None:
        async def open_url(url: str) -> None:
            browse(url)

        challenge, self._challenge = self._challenge, None
        await oauth.authorize_in_browser(self._auth, challenge, open_url=open_url)

    async def call(self, tool: str) -> None:
        try:
            await self._connection.call(tool)
        except oauth.AuthorizationRequiredError as error:
            self._challenge = error.challenge
            raise NeedsLoginError(error) from error

    async def logout(self) -> None:
        await self._auth.delete_tokens()

    async def close(self) -> None:
        await self._connection.close()

    def forget(self) -> None:
        self._connection.forget()


FEATURES = ["reusable", "parallel", "loopback", "logout", "pre-registered", "cimd", "step-up", "2026-07-28"]
serve({"name": "python-sdk", "features": FEATURES}, SdkClient)
