// Real servers, each at its defaults but for open registration.

import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { text } from "node:stream/consumers";
import { deploy } from "./provider.mjs";
import { built, scratch } from "./user.mjs";

const python = built("interop/servers/bin/python");
const read = (file) => readFileSync(join(import.meta.dirname, file), "utf8");
const npm = (name) => `${name} ${JSON.parse(read("package.json")).devDependencies[name]}`;
const pypi = (name) => read("servers/requirements.txt").match(`(?<=^|\n)${name}==.+`)[0].replace("==", " ");

/** By the name of its preset: the software that is installed, and how to start it and get its MCP URL. */
export const SERVERS = {
  "better-auth": { software: npm("better-auth"), start: program(process.execPath, "better-auth.mjs") },
  "cloudflare-workers": {
    software: npm("@cloudflare/workers-oauth-provider"),
    start: program(process.execPath, "cloudflare.mjs"),
  },
  "django-oauth-toolkit": { software: pypi("django-oauth-toolkit"), start: program(python, "django_server.py") },
  fastmcp: { software: pypi("fastmcp"), start: program(python, "fastmcp_server.py") },
  "oidc-provider": { software: npm("oidc-provider"), start: async (t) => (await deploy(t)).url },
};

function program(interpreter, script) {
  return async (t) => {
    const env = { PATH: process.env.PATH, HOME: scratch(t), FASTMCP_CHECK_FOR_UPDATES: "off" };
    const child = spawn(interpreter, [join(import.meta.dirname, "servers", script)], { cwd: env.HOME, env });
    t.after(() => child.kill());
    const log = text(child.stderr);
    const lines = createInterface(child.stdout);
    const [url] = await Promise.race([once(lines, "line"), once(lines, "close")]);
    return url ?? assert.fail(await log);
  };
}
