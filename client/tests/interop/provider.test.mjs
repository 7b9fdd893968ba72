// The `mcp-grant` binary against oidc-provider, which revokes a grant whose spent refresh token comes back.

import assert from "node:assert/strict";
import { readFileSync, statSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { signIn } from "./browser.mjs";
import { deploy } from "./provider.mjs";
import { output, User } from "./user.mjs";

const RACERS = 8;

test("eight processes share one refresh, round after round", async (t) => {
  const { deployment, user } = await loggedIn(t);
  deployment.beforeToken = () => untilBlocked(RACERS - 1, join(user.home, "mcp-tokens/lab.json.refresh.lock"));
  for (let round = 1; round <= 6; round++) {
    const before = user.tokens();
    if (round % 2) await (await deployment.provider.AccessToken.find(before.access_token)).destroy();
    else user.outliveToken();

    const answers = await Promise.all(Array.from({ length: RACERS }, () => user.whoami()));
    assert.deepEqual(answers, Array(RACERS).fill("ada"));
    assert.notEqual(user.tokens().refresh_token, before.refresh_token);
    assert.deepEqual(deployment.grants, ["authorization_code", ...Array(round).fill("refresh_token")]);
  }
  assert.deepEqual(deployment.refusals, []);
});

test("a replay from outside ends the grant, and a new login mends it", async (t) => {
  const { deployment, user } = await loggedIn(t);
  const spent = user.tokens().refresh_token;
  user.outliveToken();
  await user.whoami();

  const { client_id } = JSON.parse(readFileSync(join(user.home, "mcp-tokens/lab.client.json"), "utf8"));
  const body = new URLSearchParams({ grant_type: "refresh_token", refresh_token: spent, client_id });
  assert.equal((await fetch(`${deployment.issuer}/token`, { method: "POST", body })).status, 400);
  assert.equal((await user.run("test", "lab")).status, 3);
  await user.logIn(signIn);
  assert.equal(await user.whoami(), "ada");
});

test("a login keeps the registration, unless the issuer does not know it", async (t) => {
  const { user } = await loggedIn(t);
  const file = join(user.home, "mcp-tokens/lab.client.json");
  const client = () => JSON.parse(readFileSync(file, "utf8"));
  const first = client();
  await user.logIn(signIn);
  const second = client();
  // Its old port may have been taken meanwhile.
  assert.equal(second.client_id === first.client_id, second.redirect_uris[0] === first.redirect_uris[0]);

  writeFileSync(file, JSON.stringify({ ...second, client_id: "forgotten" }));
  await user.logIn(signIn);
  assert.equal(await user.whoami(), "ada");
});

test("a logout revokes the grant at the issuer", async (t) => {
  const { deployment, user } = await loggedIn(t);
  const { refresh_token } = user.tokens();
  assert.ok(await deployment.provider.RefreshToken.find(refresh_token));
  output(await user.run("logout", "lab"));
  assert.equal(await deployment.provider.RefreshToken.find(refresh_token), undefined);
});

for (const [legacy, revision] of [
  ["stateless", "2025-11-25"],
  ["reject", "2026-07-28"],
]) {
  test(`the SDK's server is called in ${revision}`, async (t) => {
    const { user } = await loggedIn(t, legacy);
    assert.match(output(await user.run("test", "lab", "--json")), new RegExp(`"revision": "${revision}"`));
    assert.equal(await user.whoami(), "ada");
  });
}

async function loggedIn(t, legacy) {
  const deployment = await deploy(t, legacy);
  const user = new User(t, deployment.url);
  await user.logIn(signIn);
  return { deployment, user };
}

/** Makes the race certain: the refresh is held until the kernel shows all the other processes waiting for the lock. */
async function untilBlocked(count, lock) {
  const waiter = new RegExp(`-> FLOCK .*:${statSync(lock).ino} `, "g");
  const patience = AbortSignal.timeout(30_000);
  while ((readFileSync("/proc/locks", "utf8").match(waiter)?.length ?? 0) < count) {
    await sleep(5, null, { signal: patience });
  }
}
