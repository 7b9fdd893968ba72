// Drives the core that Gemini CLI bundles, which has no command to log in. The argument is the bundle's folder.

import { AsyncLocalStorage } from "node:async_hooks";
import { readFileSync } from "node:fs";
import nodeModule from "node:module";
import { join } from "node:path";
import { type Client, NeedsLoginError, type Settings, serve } from "./protocol.ts";

interface Connection {
  callTool(call: { name: string; arguments: object }): Promise<unknown>;
  close(): Promise<void>;
}

/** The part of the core that is used here. It is published with no types. */
interface Core {
  MCPOAuthProvider: new () => { authenticate(server: string, oauth: object, url: string): Promise<unknown> };
  connectToMcpServer(...parameters: [string, string, object, boolean, object, object]): Promise<Connection>;
  coreEvents: { on(event: "consent-request", listener: (request: { onConfirm(yes: boolean): void }) => void): void };
  Storage: { getMcpOAuthTokensPath(): string };
}

// The bundle holds several builds, under names that change with each release.
const bundle = process.argv[2];
const coreFile = /import\("(\.\/dist-\w+\.js)"\)/.exec(readFileSync(join(bundle, "gemini.js"), "utf8"))?.[1];
if (!coreFile) throw new Error(`${bundle}/gemini.js imports no core`);
const core: Core = await import(join(bundle, coreFile));
// Node.js saves its compile cache at an exit, and most of these processes are killed. Before 22.10 it has none.
nodeModule.flushCompileCache?.();

// It asks for consent by an event if it has a terminal, and otherwise on stdin and stdout, which are taken.
process.stdin.isTTY = process.stdout.isTTY = true;
core.coreEvents.on("consent-request", (request) => request.onConfirm(true));

// In place of GEMINI_CLI_HOME, with which a refresh that ends after the next `open` would be saved in that one's store.
const store = new AsyncLocalStorage<string>();
core.Storage.getMcpOAuthTokensPath = () => join(store.getStore() ?? "", ".gemini", "mcp-oauth-tokens.json");

const WORKSPACE = { getDirectories: () => [], onDirectoriesChanged: () => () => {} };
const CONTEXT = { sanitizationConfig: {}, emitMcpDiagnostic: () => {} };

class Session implements Client {
  readonly #settings: Settings;
  readonly #oauth: object;
  #connection?: Promise<Connection>;

  constructor(settings: Settings) {
    this.#settings = settings;
    this.#oauth = { enabled: false, clientId: settings.client?.id, clientSecret: settings.client?.secret };
  }

  async login(): Promise<void> {
    const { server, url, store: folder } = this.#settings;
    await store.run(folder, () => new core.MCPOAuthProvider().authenticate(server, { ...this.#oauth }, url));
    await this.close();
  }

  async call(tool: string): Promise<void> {
    const { server, url, headers, store: folder } = this.#settings;
    const config = { type: "http", url, headers, oauth: this.#oauth };
    try {
      await store.run(folder, async () => {
        this.#connection ??= core
          .connectToMcpServer("grantlab", server, config, false, WORKSPACE, CONTEXT)
          .catch((error) => {
            this.#connection = undefined;
            throw error;
          });
        await (await this.#connection).callTool({ name: tool, arguments: {} });
      });
    } catch (error) {
      throw /\/mcp auth|Unauthorized/.test(String(error)) ? new NeedsLoginError(String(error)) : error;
    }
  }

  async close(): Promise<void> {
    const connection = await this.#connection?.catch(() => undefined);
    this.#connection = undefined;
    await connection?.close();
  }

  forget(): Promise<void> {
    return this.close();
  }
}

const features = ["reusable", "parallel", "loopback", "pre-registered", "headers", "several-servers"];
await serve({ name: "gemini-cli", features }, (settings) => new Session(settings));
