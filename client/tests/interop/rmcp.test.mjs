// `examples/rmcp.rs`: a client on the official Rust SDK that sends through the library.

import assert from "node:assert/strict";
import { test } from "node:test";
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
