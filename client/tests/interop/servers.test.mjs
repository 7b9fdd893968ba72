// Five real servers: `grantlab probe` finds each to be as its preset says, and `mcp-grant` works at each.

import assert from "node:assert/strict";
import { existsSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { describe, test } from "node:test";
import { signIn } from "./browser.mjs";
import { serve } from "./lab.mjs";
import { SERVERS } from "./servers.mjs";
import { binary, output, run, User } from "./user.mjs";

// Most of a probe's time is spent waiting for the end of a grace window.
describe("real servers", { concurrency: true }, () => {
  for (const [name, { software, start }] of Object.entries(SERVERS)) {
    test(software, async (t) => {
      const url = await start(t);

      await t.test("mcp-grant logs in, races and logs out", () => logInRaceAndLogOut(t, url));
      await t.test(`serve --vendor ${name} measures the same`, async () => {
        const [real, played] = await Promise.all([probe(url), serve(t, name).then((lab) => probe(lab.url))]);
        assert.deepEqual(played, real);
        assert.ok(output(await run(binary("grantlab"), ["explain", name])).includes(`measured = "${software}"`));
      });
    });
  }
});

async function probe(url) {
  const env = { PATH: process.env.PATH };
  const measurement = JSON.parse(
    output(await run(binary("grantlab"), ["probe", url, "--json"], { env, browse: signIn })),
  );
  const { simultaneous, ...refresh } = measurement.refresh;
  assert.ok(simultaneous && refresh.replay && refresh.reuse && refresh.revocation, JSON.stringify(measurement));
  // How two requests in flight end is left to chance at a real server, and a world takes them in turn.
  return { ...measurement, refresh };
}

async function logInRaceAndLogOut(t, url) {
  const user = new User(t, url);
  await user.logIn(signIn);
  const seen = new Set([user.tokens().refresh_token]);
  for (let round = 1; round <= 3; round++) {
    user.outliveToken();
    assert.deepEqual(await Promise.all(Array.from({ length: 6 }, () => user.whoami())), Array(6).fill("ada"));
    assert.equal(seen.add(user.tokens().refresh_token).size, round + 1);
  }

  const file = (name) => join(user.home, "mcp-tokens", name);
  const [{ client_id, client_secret }, { token_endpoint }] = ["client", "meta"].map((it) =>
    JSON.parse(readFileSync(file(`lab.${it}.json`))),
  );
  const body = new URLSearchParams({
    grant_type: "refresh_token",
    refresh_token: user.tokens().refresh_token,
    client_id,
  });
  const headers = client_secret && { authorization: `Basic ${btoa(`${client_id}:${client_secret}`)}` };
  output(await user.run("logout", "lab"));
  assert.ok(!existsSync(file("lab.json")));
  const refusal = await (await fetch(token_endpoint, { method: "POST", headers, body })).json();
  assert.equal(refusal.error, "invalid_grant");
}
