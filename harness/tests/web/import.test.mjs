// From a login that Chromium made and recorded to a case that fails for a careless client.

import assert from "node:assert/strict";
import { spawnSync } from "node:child_process";
import { mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { test } from "node:test";
import { binary, launch } from "./browser.mjs";
import { elsewhere, logIn } from "./page-client.mjs";
import { serve } from "./server.mjs";

test("a recorded login imports however it is saved, and its case passes only a careful client", async (t) => {
  const folder = mkdtempSync(join(tmpdir(), "har-"));
  t.after(() => rmSync(folder, { recursive: true }));
  const grantlab = (...args) => spawnSync(binary("grantlab"), args, { cwd: folder, encoding: "utf8" });
  const read = (name) => readFileSync(join(folder, name), "utf8");

  const quirks = ["expires-in-string", "dead-rt-unauthorized-client", "token-status-201"];
  const lab = await serve(t, "--vendor", quirks.join());
  const browser = await launch();
  t.after(() => browser.close());
  const context = await browser.newContext({ recordHar: { path: join(folder, "acme.har") } });
  const page = await context.newPage();
  await page.goto(await elsewhere(t));
  const { tokens, refresh } = await logIn(page, lab.mcp_url);
  const next = await refresh(tokens.refresh_token);
  await refresh(tokens.refresh_token);
  await refresh(next.refresh_token);
  await context.close();

  const har = JSON.stringify(JSON.parse(read("acme.har")), null, 2);
  assert.ok(har.includes(tokens.refresh_token));
  const presets = [read("acme.har"), `\ufeff${har}`, har.replaceAll("\n", "\r\n")].map((text) => {
    writeFileSync(join(folder, "copy.har"), text);
    const { status, stdout, stderr } = grantlab("import", "copy.har", "--out", "acme.toml");
    assert.equal(status, 0, stderr);
    assert.doesNotMatch(stdout + read("acme.toml") + read("acme-case.toml"), /glab_|127\.0\.0\.1/);
    return read("acme.toml");
  });
  assert.equal(new Set(presets).size, 1);
  const included = [...presets[0].matchAll(/^ {2}"(.*)",$/gm)].map(([, name]) => name);
  assert.deepEqual(included.sort(), [...quirks, "rotation-reuse-detection"].sort());

  assert.equal(grantlab("replay", "acme-case.toml").status, 0);
  const careless = grantlab("replay", "acme-case.toml", "--adapter", `'${binary("specimen")}' --flaw no-lock`);
  assert.equal(careless.status, 1, careless.stderr);
  assert.match(careless.stdout, /fence\.no-replay/);
});
