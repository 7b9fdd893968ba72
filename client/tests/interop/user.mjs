// A user with an empty home, the binaries that `make interop` built, and a browser that consents.

import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join, resolve } from "node:path";

/** A path in Cargo's target directory. */
export function built(path) {
  return resolve(import.meta.dirname, "../../..", process.env.CARGO_TARGET_DIR ?? "target", path);
}

export function binary(name) {
  return built(`debug/${name}`);
}

export function scratch(t) {
  const dir = mkdtempSync(join(tmpdir(), "interop-"));
  t.after(() => rmSync(dir, { recursive: true, force: true }));
  return dir;
}

/** Runs a program to its end. With `browse`, each authorization URL that it prints is opened once. */
export async function run(program, args, { env, browse } = {}) {
  const child = spawn(program, args, { env, timeout: 120_000 });
  const ran = { out: "", err: "" };
  const failure = Promise.withResolvers();
  const opened = new Set();
  for (const stream of ["out", "err"]) {
    child[`std${stream}`].setEncoding("utf8").on("data", (text) => {
      ran[stream] += text;
      for (const [, url] of ran[stream].matchAll(/(http:\S+code_challenge\S+)\s/g)) {
        if (!opened.has(url)) browse?.(url).catch(failure.reject);
        opened.add(url);
      }
    });
  }
  try {
    [ran.status] = await Promise.race([once(child, "close"), failure.promise]);
    return ran;
  } finally {
    child.kill();
  }
}

export function output({ status, out, err }) {
  assert.equal(status, 0, out + err);
  return out;
}

/** One home, whose `config.yaml` has the server `lab`. */
export class User {
  constructor(t, url, settings = {}) {
    this.home = scratch(t);
    this.env = { PATH: process.env.PATH, HOME: this.home, MCP_GRANT_HOME: this.home };
    const lab = JSON.stringify({ url, auth: "oauth", ...settings });
    writeFileSync(join(this.home, "config.yaml"), `mcp_servers:\n  lab: ${lab}\n`);
  }

  run(...args) {
    return run(binary("mcp-grant"), args, { env: this.env });
  }

  async logIn(browse = fetch) {
    output(await run(binary("mcp-grant"), ["login", "lab", "--no-browser"], { env: this.env, browse }));
  }

  async whoami() {
    return JSON.parse(output(await this.run("call", "lab", "whoami"))).content[0].text;
  }

  tokens() {
    return JSON.parse(readFileSync(join(this.home, "mcp-tokens/lab.json"), "utf8"));
  }

  /** Leaves the token file as it would be once the access token's time has run out. */
  outliveToken() {
    const tokens = { ...this.tokens(), expires_at: Date.now() / 1000 - 60 };
    writeFileSync(join(this.home, "mcp-tokens/lab.json"), JSON.stringify(tokens));
  }
}
