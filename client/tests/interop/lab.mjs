// `grantlab serve`, for as long as one test runs.

import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { createInterface } from "node:readline";
import { binary } from "./user.mjs";

/** Each setting is a `KEY=VALUE` of the world, or a vendor's name. */
export async function serve(t, ...settings) {
  const args = ["serve", "--json", ...settings.flatMap((it) => [it.includes("=") ? "--set" : "--vendor", it])];
  const child = spawn(binary("grantlab"), args, { stdio: ["ignore", "pipe", "ignore"] });
  t.after(() => child.kill());
  const lines = createInterface(child.stdout);
  const [ready] = await Promise.race([once(lines, "line"), once(lines, "close")]);
  assert.ok(ready, "grantlab serve did not start");
  const { mcp_url, control_url } = JSON.parse(ready);
  const control = async (method, path) => {
    const response = await fetch(new URL(path, control_url), { method });
    assert.ok(response.ok, await response.clone().text());
    return response.json();
  };
  return {
    url: mcp_url,
    expire: () => control("POST", "expire"),
    revoke: (what = "grant") => control("POST", `revoke?what=${what}`),
    brokenRules: async () => (await control("GET", "history")).findings.map((finding) => finding.rule),
  };
}
