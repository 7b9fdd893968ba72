"""FastMCP with its in-memory OAuth provider. It prints its MCP URL."""

import socket

import uvicorn
from fastmcp import FastMCP
from fastmcp.server.auth.providers.in_memory import InMemoryOAuthProvider
from mcp.server.auth.settings import ClientRegistrationOptions, RevocationOptions

listener = socket.create_server(("127.0.0.1", 0))
origin = f"http://127.0.0.1:{listener.getsockname()[1]}"
auth = InMemoryOAuthProvider(
    base_url=origin,
    client_registration_options=ClientRegistrationOptions(enabled=True),
    revocation_options=RevocationOptions(enabled=True),
)
server = FastMCP("fastmcp", auth=auth)


@server.tool
def whoami() -> str:
    return "ada"


print(f"{origin}/mcp", flush=True)
uvicorn.Server(uvicorn.Config(server.http_app(), log_level="warning")).run([listener])
