// `examples/rmcp.rs`: a client on the official Rust SDK that sends through the library.

import assert from "node:assert/strict";
import { test } from "node:test";
import { gateway } from "./gateway.mjs";
import { serve } from "./lab.mjs";
import { binary, output, run, User } from "./user.mjs";

const listTools = (user) => run(binary("examples/rmcp"), ["lab"], { env: user.env });

for (const settings of [["mcp.answer=json"], ["mcp.answer=sse", "mcp.stream=noisy", "mcp.get-stream=true"]]) {
  test(`eight rmcp clients share one refresh, with ${settings.join(" ")}`, async (t) => {
    const lab = await serve(t, ...settings);
    const user = new User(t, lab.url);
    await user.logIn();
    await lab.expire();
    const runs = await Promise.all(Array.from({ length: 8 }, () => listTools(user)));
    for (const ran of runs) assert.match(output(ran), /^whoami$/m);
    assert.equal(await user.whoami(), "AT2@A");
    assert.deepEqual(await lab.brokenRules(), []);

    await lab.revoke();
    assert.match((await listTools(user)).err, /Run: mcp-grant login lab/);
  });
}

for (const [kind, expected] of [
  ["does not answer it", 2],
  ["answers it", 1],
]) {
  test(`rmcp sends a call ${expected} time(s) after a 404 that ${kind}`, async (t) => {
    const lab = await serve(t);
    const owner = new User(t, lab.url);
    await owner.logIn();
    let calls = 0;
    const origin = await gateway(t, lab.url, (body, forward) => {
      const { id, method } = JSON.parse(body ?? "{}");
      if (method !== "tools/call" || ++calls > 1) return forward();
      const error = { code: -32001, message: "not found" };
      return Response.json({ jsonrpc: "2.0", id: expected === 1 ? id : null, error }, { status: 404 });
    });
    const headers = { Authorization: `Bearer ${owner.tokens().access_token}` };
    const { env } = new User(t, origin + new URL(lab.url).pathname, { auth: "none", headers });
    const ran = await run(binary("examples/rmcp"), ["lab", "whoami"], { env });
    assert.equal(calls, expected);
    assert.match(ran.out + ran.err, expected === 1 ? /HTTP 404/ : /AT1@A/);
  });
}
