// Starts `grantlab serve` for one test.

import { spawn } from "node:child_process";
import { once } from "node:events";
import { createInterface } from "node:readline";
import { binary } from "./browser.mjs";

/** Resolves to the line that `--json` prints, with `stop`. The server stops when the test ends, at the latest. */
export async function serve(test, ...options) {
  const child = spawn(binary("grantlab"), ["serve", "--json", ...options], { stdio: ["ignore", "pipe", "ignore"] });
  test.after(() => child.kill());
  const lines = createInterface({ input: child.stdout });
  const [line] = await Promise.race([once(lines, "line"), once(lines, "close")]);
  return { ...JSON.parse(line), stop: () => child.kill() && once(child, "exit") };
}

/** Opens an MCP session under an access token, and returns the HTTP status. */
export async function initialize(url, token) {
  const params = { protocolVersion: "2025-11-25", capabilities: {}, clientInfo: { name: "test", version: "1" } };
  const response = await fetch(url, {
    method: "POST",
    headers: {
      authorization: `Bearer ${token}`,
      accept: "application/json, text/event-stream",
      "content-type": "application/json",
    },
    body: JSON.stringify({ jsonrpc: "2.0", id: 1, method: "initialize", params }),
  });
  return response.status;
}
