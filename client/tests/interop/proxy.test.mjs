// The TypeScript SDK's stdio client as the host of one `mcp-grant proxy`.

import assert from "node:assert/strict";
import { EventEmitter, once } from "node:events";
import { test } from "node:test";
import { Client } from "@modelcontextprotocol/client";
import { StdioClientTransport } from "@modelcontextprotocol/client/stdio";
import { serve } from "./lab.mjs";
import { binary, output, User } from "./user.mjs";

for (const [revision, mode] of [
  ["2025-11-25", "legacy"],
  ["2026-07-28", "legacy"],
  ["2026-07-28", "auto"],
]) {
  test(`a host that negotiates "${mode}" outlasts expiries and a revocation at a ${revision} server`, async (t) => {
    const lab = await serve(t, `mcp.revision=${revision}`);
    const user = new User(t, lab.url);
    await user.logIn();

    const host = new Client({ name: "host", version: "1" }, { versionNegotiation: { mode } });
    const command = binary("mcp-grant");
    await host.connect(new StdioClientTransport({ command, args: ["proxy", "lab"], env: user.env, stderr: "ignore" }));
    t.after(() => host.close());
    const whoami = async () => (await host.callTool({ name: "whoami", arguments: {} })).content[0].text;
    assert.ok((await host.listTools()).tools.some((tool) => tool.name === "whoami"));
    assert.equal(await whoami(), "AT1@A");

    await lab.expire();
    assert.deepEqual(await Promise.all([whoami(), whoami(), whoami()]), ["AT2@A", "AT2@A", "AT2@A"]);
    user.outliveToken();
    assert.equal(await whoami(), "AT3@A");

    await lab.revoke();
    await assert.rejects(whoami, /mcp-grant login lab/);
    await user.logIn();
    assert.equal(await whoami(), "AT4@A");
    await lab.expire();
    assert.equal(await whoami(), "AT5@A");
    assert.deepEqual(await lab.brokenRules(), []);
  });

  test(`a host that negotiates "${mode}" starts before the login to a ${revision} server`, async (t) => {
    const lab = await serve(t, `mcp.revision=${revision}`);
    const user = new User(t, lab.url);
    const host = new Client({ name: "host", version: "1" }, { versionNegotiation: { mode } });
    const changes = new EventEmitter();
    host.setNotificationHandler("notifications/tools/list_changed", () => changes.emit("change"));
    // As a user would set it up, and with the little environment that the SDK passes on.
    const snippet = JSON.parse(output(await user.run("snippet", "lab", "claude-desktop")));
    await host.connect(new StdioClientTransport({ ...snippet.mcpServers.lab, stderr: "ignore" }));
    t.after(() => host.close());
    const tools = async () => (await host.listTools()).tools.map((tool) => tool.name);
    const call = async (name) => (await host.callTool({ name, arguments: {} })).content[0].text;
    const announces = (event) => Promise.all([once(changes, "change"), event()]);

    assert.deepEqual(await tools(), ["mcp_grant_login"]);
    const instructions = await call("mcp_grant_login");
    assert.equal(await call("mcp_grant_login"), instructions);
    await announces(() => fetch(instructions.match(/http:\S+/)[0]));
    assert.ok((await tools()).includes("whoami"));
    assert.equal(await call("whoami"), "AT1@A");

    await lab.revoke();
    await announces(() => assert.rejects(call("whoami"), /mcp-grant login lab/));
    assert.deepEqual(await tools(), ["mcp_grant_login"]);
    await announces(() => user.logIn());
    assert.equal(await call("whoami"), "AT2@A");
    assert.deepEqual(await lab.brokenRules(), []);
  });
}

test("the login tool gives a code where the flow is the device's", async (t) => {
  const grants = ["authorization_code", "refresh_token", "urn:ietf:params:oauth:grant-type:device_code"];
  const lab = await serve(t, `token.grant-types=${JSON.stringify(grants)}`, "device.interval=1");
  const user = new User(t, lab.url, { oauth: { flow: "device" } });
  const host = new Client({ name: "host", version: "1" });
  const changed = new Promise((resolve) => host.setNotificationHandler("notifications/tools/list_changed", resolve));
  const command = binary("mcp-grant");
  await host.connect(new StdioClientTransport({ command, args: ["proxy", "lab"], env: user.env, stderr: "ignore" }));
  t.after(() => host.close());
  const { content } = await host.callTool({ name: "mcp_grant_login", arguments: {} });
  await fetch(content[0].text.match(/open (\S+) and confirm the code \S+/)[1]);
  await changed;
  assert.equal(await user.whoami(), "AT1@A");
});

test("a host that speaks only 2026-07-28 starts before the login", async (t) => {
  const lab = await serve(t, "mcp.revision=2026-07-28");
  const user = new User(t, lab.url, { protocol: "stateless" });
  const host = new Client({ name: "host", version: "1" }, { versionNegotiation: { mode: { pin: "2026-07-28" } } });
  const command = binary("mcp-grant");
  await host.connect(new StdioClientTransport({ command, args: ["proxy", "lab"], env: user.env, stderr: "ignore" }));
  t.after(() => host.close());
  const tools = async () => (await host.listTools()).tools.map((tool) => tool.name);
  assert.deepEqual(await tools(), ["mcp_grant_login"]);
  await user.logIn();
  assert.ok((await tools()).includes("whoami"));
});
