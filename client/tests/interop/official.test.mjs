// The official suite's client scenarios: those about auth with the library, and the others through the proxy.

import assert from "node:assert/strict";
import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { parse } from "yaml";
import { binary, run, scratch } from "./user.mjs";

const SUITE = join(import.meta.dirname, "node_modules/@modelcontextprotocol/conformance");

const LIBRARY = { command: binary("examples/conformance"), success: /^tools called: [1-9]/ };
// Some of its scenarios have no tool.
const SDK_HOST = {
  command: `${process.execPath} ${join(import.meta.dirname, "peers/sdk-host.mjs")}`,
  success: /^tools called: \d/,
};

// The suite passes these for any client that stops early, even by crashing, so the reason is checked as well.
const REFUSALS = {
  "auth/scope-retry-limit": /which the last login already asked for/,
  "auth/resource-mismatch": /oauth\.resource/,
  "auth/metadata-issuer-mismatch": /oauth\.issuer/,
  "auth/iss-supported-missing": /promises `iss`, but the answer has none/,
  "auth/iss-wrong-issuer": /the answer's `iss` is/,
  "auth/iss-unexpected": /the answer's `iss` is/,
  "auth/iss-normalized": /the answer's `iss` is/,
  // The proxy passes these on as they are. The SDK refuses the one, and the other's server has no `tools/call`.
  "sep-2322-client-request-state": /^test_mrtr_no_result_type: .*missing required resultType.*\ntools called/,
  "json-schema-ref-no-deref": /^\w+: Method not found\ntools called/,
};

for (const [revision, count, selection] of [
  ["2025-11-25", 14, ["--suite", "auth", "--spec-version"]],
  ["2026-07-28", 25, ["--requirements"]],
]) {
  test(`the scored auth scenarios of ${revision} pass`, async (t) => {
    const scored = scoredIn(revision).filter((name) => name.startsWith("auth/"));
    assert.equal(scored.length, count);
    await judge(t, [...selection, revision], scored);
  });
}

for (const [revision, count] of [
  ["2025-11-25", 4],
  ["2026-07-28", 7],
]) {
  test(`the other scored scenarios of ${revision} pass through the proxy`, async (t) => {
    const scored = scoredIn(revision).filter((name) => !name.startsWith("auth/"));
    assert.equal(scored.length, count);
    for (const scenario of scored) {
      await judge(t, ["--scenario", scenario, "--spec-version", revision], [scenario], SDK_HOST);
    }
  });
}

test("the back-compatibility scenarios pass", (t) =>
  judge(
    t,
    ["--suite", "backcompat"],
    ["auth/2025-03-26-oauth-metadata-backcompat", "auth/2025-03-26-oauth-endpoint-fallback"],
  ));

test("the client credentials scenarios pass", (t) =>
  judge(t, ["--suite", "extensions"], ["auth/client-credentials-basic", "auth/client-credentials-jwt"]));

function scoredIn(revision) {
  return parse(readFileSync(join(SUITE, `requirements/${revision}.yaml`), "utf8")).client;
}

/** A selection also holds scenarios that are not about auth, so its saved checks decide and not its exit status. */
async function judge(t, selection, scenarios, client = LIBRARY) {
  const out = scratch(t);
  const command = ["client", "--command", client.command, "--output-dir", out, ...selection];
  const { err } = await run(process.execPath, [join(SUITE, "dist/index.js"), ...command]);
  const saved = readdirSync(out, { recursive: true });
  for (const scenario of scenarios) {
    await t.test(scenario, () => {
      const dir = saved.find((name) => name.replace(/-\d{4}-\d\d-\d\dT[\d-]+Z$/, "") === scenario);
      assert.ok(dir, `the suite did not run it:\n${err}`);
      const read = (file) => readFileSync(join(out, dir, file), "utf8");
      const checks = JSON.parse(read("checks.json"));
      const complaints = checks.filter((check) => ["FAILURE", "WARNING"].includes(check.status));
      assert.deepEqual(complaints, [], `${JSON.stringify(complaints, null, 2)}\n${read("stderr.txt")}`);
      assert.ok(checks.some((check) => check.status === "SUCCESS"));
      assert.match(read("stdout.txt") + read("stderr.txt"), REFUSALS[scenario] ?? client.success);
    });
  }
}
