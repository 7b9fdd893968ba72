"""ContextForge's HTTP API, as its administrator uses it. `gateway.py PORT CASE` removes the servers of a case."""

import json
import os
import sys
from http.client import HTTPConnection
from typing import Any


class Gateway:
    """One replica."""

    def __init__(self, port: int) -> None:
        self._port = port
        self._headers = {"content-type": "application/json"}
        account = {"email": os.environ["PLATFORM_ADMIN_EMAIL"], "password": os.environ["PLATFORM_ADMIN_PASSWORD"]}
        token = self.request("POST", "/v1/auth/email/login", account)["access_token"]
        self._headers["authorization"] = f"Bearer {token}"

    def servers(self) -> dict[str, str]:
        """The id of each MCP server, by its name."""
        return {server["name"]: server["id"] for server in self.request("GET", "/v1/gateways?limit=0")}

    def request(self, method: str, path: str, body: object = None) -> Any:  # noqa: ANN401
        """Returns where a redirect leads, or the JSON, or else the text."""
        connection = HTTPConnection("127.0.0.1", self._port)
        try:
            connection.request(method, path, None if body is None else json.dumps(body), self._headers)
            response = connection.getresponse()
            text = response.read().decode()
        finally:
            connection.close()
        if response.status >= 400:
            raise RuntimeError(f"{method} {path.partition('?')[0]} got {response.status}: {text[:300]}")
        is_json = response.getheader("content-type", "").startswith("application/json")
        return response.getheader("location") or (json.loads(text) if is_json else text)


if __name__ == "__main__":
    gateway = Gateway(int(sys.argv[1]))
    for name, server_id in gateway.servers().items():
        if name.startswith(sys.argv[2]):
            gateway.request("DELETE", f"/v1/gateways/{server_id}")
