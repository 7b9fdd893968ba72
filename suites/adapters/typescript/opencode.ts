// Drives `opencode serve` over HTTP, as its own terminal interface does. The argument is the program.
//
// It takes over a second to start, so one process serves store after store. Its data and its locks are behind a link
// that each `open` moves. That path is relative because a lock is named for the path of the file that it guards.

import { spawn } from "node:child_process";
import { randomUUID } from "node:crypto";
import { existsSync, globSync, mkdirSync, mkdtempSync, readFileSync, renameSync, symlinkSync } from "node:fs";
import { homedir } from "node:os";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { setTimeout } from "node:timers/promises";
import { type Client, NeedsLoginError, type Settings, serve } from "./protocol.ts";

interface Status {
  status: string;
  error?: string;
}

const LOCKS = "state/opencode/locks";

const folder = mkdtempSync(join(homedir(), "opencode-"));
const link = join(folder, "store");
linkTo(mkdtempSync(join(folder, "unused-")));
const password = randomUUID();
const env = { XDG_DATA_HOME: "store/data", XDG_STATE_HOME: "store/state", OPENCODE_DB: ":memory:" };
const child = spawn(process.argv[2], ["serve", "--pure", "--hostname=127.0.0.1", "--port=0"], {
  cwd: folder,
  env: { ...process.env, ...env, OPENCODE_SERVER_PASSWORD: password },
  stdio: ["ignore", "pipe", "inherit"],
});
child.on("exit", (code) => process.exit(code ?? 1));
process.on("exit", () => child.kill());
const origin = await new Promise<string>((resolve) => {
  createInterface({ input: child.stdout }).on("line", (line) => {
    const url = /listening on (http:\S+)/.exec(line)?.[1];
    if (url) resolve(url);
  });
});
await request("GET", "");

function linkTo(store: string): void {
  const folders = ["data/opencode/log", LOCKS].map((path) => join(store, path));
  for (const missing of folders.filter((path) => !existsSync(path))) mkdirSync(missing, { recursive: true });
  symlinkSync(store, `${link}.new`);
  renameSync(`${link}.new`, link);
}

/** It reads its tokens for an event stream even after a disconnect. A lock that it held as the link moved would stay. */
async function lockReleased(): Promise<void> {
  const mayBeOwn = (lock: string): boolean => {
    try {
      return JSON.parse(readFileSync(join(link, LOCKS, lock, "meta.json"), "utf8")).pid === child.pid;
    } catch {
      return true;
    }
  };
  // A killed process may have left a lock that names no owner.
  const deadline = Date.now() + 2000;
  while (Date.now() < deadline && globSync("*.lock", { cwd: join(link, LOCKS) }).some(mayBeOwn)) await setTimeout(5);
}

async function request<T>(method: string, path: string, body?: object): Promise<T> {
  const headers = { authorization: `Basic ${btoa(`opencode:${password}`)}`, "content-type": "application/json" };
  const response = await fetch(`${origin}/mcp${path}`, { method, headers, body: JSON.stringify(body) });
  if (!response.ok) throw new Error(`${response.status} ${await response.text()}`);
  return (await response.json()) as T;
}

async function open(settings: Settings & { port?: string }): Promise<Client> {
  const { server: name, url, headers, client, port, store } = settings;
  await lockReleased();
  linkTo(store);
  const oauth = { clientId: client?.id, clientSecret: client?.secret, callbackPort: port ? Number(port) : undefined };
  await request("POST", "", { name, config: { type: "remote", url, headers, oauth, enabled: false } });

  const conclude = async ({ status, error }: Status): Promise<void> => {
    await request("POST", `/${name}/disconnect`);
    if (status !== "connected") throw new (status === "needs_auth" ? NeedsLoginError : Error)(error ?? status);
  };
  return {
    login: async () => conclude(await request("POST", `/${name}/auth/authenticate`)),
    call: async () => {
      await request("POST", `/${name}/connect`);
      await conclude((await request<Record<string, Status>>("GET", ""))[name]);
    },
    logout: () => request("DELETE", `/${name}/auth`),
  };
}

const features = ["reusable", "loopback", "logout", "pre-registered", "headers", "several-servers"];
await serve({ name: "opencode", features, lacks: ["long-lived"] }, open);
