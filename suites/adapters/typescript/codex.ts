// Calls tools through `codex app-server`, as an editor does. The arguments are the command that starts it.

import { spawn } from "node:child_process";
import { once } from "node:events";
import { createInterface } from "node:readline";
import { type Client, NeedsLoginError, serve } from "./protocol.ts";

interface Response {
  id?: number;
  method?: string;
  result?: { thread?: { id: string }; isError?: boolean; content?: unknown };
  error?: { message: string };
}

/** Codex has no error code for this, only words. */
const WANTS_LOGIN = /auth(orization|entication)? required|not logged in|codex mcp login|re-?authenticat/i;

class AppServer implements Client {
  readonly #child = spawn(process.execPath, process.argv.slice(2), { stdio: ["pipe", "pipe", "inherit"] });
  readonly #pending = new Map<number | undefined, (response: Response) => void>();
  readonly #initialized: Promise<void>;
  readonly #server: string;
  #thread?: Promise<string | undefined>;
  #nextId = 1;

  constructor(server: string) {
    this.#server = server;
    this.#child.on("exit", (code) => process.exit(code ?? 1));
    createInterface({ input: this.#child.stdout }).on("line", (line) => {
      const response: Response = JSON.parse(line);
      if (!response.method) this.#pending.get(response.id)?.(response);
    });
    const clientInfo = { name: "grantlab", version: "1" };
    this.#initialized = this.#request("initialize", { clientInfo }).then(() => this.#send({ method: "initialized" }));
  }

  async call(tool: string): Promise<void> {
    await this.#initialized;
    this.#thread ??= this.#request("thread/start", { ephemeral: true }).then((result) => result?.thread?.id);
    const threadId = await this.#thread;
    try {
      const call = { threadId, server: this.#server, tool, arguments: {} };
      const result = await this.#request("mcpServer/tool/call", call);
      if (result?.isError) throw new Error(JSON.stringify(result.content));
    } catch (error) {
      // A thread keeps a server that failed to start, so its user would open another.
      this.#thread = undefined;
      throw WANTS_LOGIN.test(String(error)) ? new NeedsLoginError(String(error)) : error;
    }
  }

  async close(): Promise<void> {
    this.#child.stdin.end();
    await once(this.#child, "exit");
  }

  async #request(method: string, params: object): Promise<Response["result"]> {
    const id = this.#nextId++;
    const { result, error } = await new Promise<Response>((resolve) => {
      this.#pending.set(id, resolve);
      this.#send({ id, method, params });
    });
    if (error) throw new Error(error.message);
    return result;
  }

  #send(message: object): void {
    this.#child.stdin.write(`${JSON.stringify(message)}\n`);
  }
}

await serve({ name: "codex" }, ({ server }) => new AppServer(server));
