// A refresh whose answer Node.js has compressed, or that meets a disk which is really full.

import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { appendFileSync, cpSync, mkdirSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { brotliCompressSync, deflateSync, gzipSync, zstdCompressSync } from "node:zlib";
import { gateway } from "./gateway.mjs";
import { output, scratch, User } from "./user.mjs";

const codings = { br: brotliCompressSync, deflate: deflateSync, gzip: gzipSync, zstd: zstdCompressSync };
const successor = JSON.stringify({ access_token: "access-2", refresh_token: "refresh-2" });

for (const [coding, compress] of Object.entries(codings)) {
  test(`a refresh that is answered in ${coding} is saved`, async (t) => {
    const headers = { "content-encoding": coding };
    const user = await withExpiredToken(t, () => new Response(compress(successor), { headers }));
    assert.equal(output(await user.run("token", "lab")), "access-2\n");
    assert.equal(user.tokens().refresh_token, "refresh-2");
  });
}

test("a full disk stops a refresh before it is sent, and one that fills up meanwhile loses nothing", async (t) => {
  const disk = await smallDisk(t);
  const filler = join(disk, "filler");
  const fill = () => assert.throws(() => appendFileSync(filler, Buffer.alloc(1 << 20)), { code: "ENOSPC" });
  let refreshes = 0;
  const user = await withExpiredToken(t, () => {
    refreshes++;
    fill();
    return new Response(successor);
  });
  cpSync(user.home, disk, { recursive: true });
  user.home = user.env.MCP_GRANT_HOME = disk;

  fill();
  assert.match((await user.run("token", "lab")).err, /No space left/);
  assert.equal(refreshes, 0);
  rmSync(filler);
  assert.equal(output(await user.run("token", "lab")), "access-2\n");
  assert.deepEqual([refreshes, user.tokens().refresh_token], [1, "refresh-2"]);
});

async function withExpiredToken(t, refresh) {
  const answer = (body) => (body?.includes("refresh-1") ? refresh() : new Response("", { status: 404 }));
  const issuer = await gateway(t, undefined, answer);
  const user = new User(t, `${issuer}/mcp`);
  const files = {
    "lab.json": { access_token: "access-1", refresh_token: "refresh-1", expires_at: 1 },
    "lab.client.json": { client_id: "c" },
    "lab.meta.json": { issuer, token_endpoint: `${issuer}/token` },
  };
  mkdirSync(join(user.home, "mcp-tokens"));
  for (const [name, it] of Object.entries(files))
    writeFileSync(join(user.home, "mcp-tokens", name), JSON.stringify(it));
  return user;
}

/** A tmpfs of 256 KiB in a mount namespace of its own, reached through the process that keeps that open. */
async function smallDisk(t) {
  const dir = scratch(t);
  const script = 'mount -t tmpfs -o size=256k tmpfs "$0" && echo && exec cat';
  const keeper = spawn("unshare", ["--mount", "sh", "-c", script, dir], { stdio: ["pipe", "pipe", "inherit"] });
  t.after(() => keeper.kill());
  await once(keeper.stdout, "readable");
  assert.ok(keeper.stdout.read(), "cannot mount a tmpfs");
  return `/proc/${keeper.pid}/root${dir}`;
}
