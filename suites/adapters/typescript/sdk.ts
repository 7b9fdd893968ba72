// A grantlab adapter for the official TypeScript SDK.

import { Client as McpClient, StreamableHTTPClientTransport, UnauthorizedError } from "@modelcontextprotocol/client";
import { type Browse, type Client, NeedsLoginError, type Settings, serve } from "./protocol.ts";
import { FileProvider } from "./provider.ts";

interface Connection {
  client: McpClient;
  transport: StreamableHTTPClientTransport;
  ready: Promise<void>;
}

class SdkClient implements Client {
  readonly #settings: Settings;
  readonly #provider: FileProvider;
  #connection?: Connection;
  /** Whether the server has asked for more scope since the last login. */
  #lacksScope = false;

  constructor(settings: Settings) {
    this.#settings = settings;
    this.#provider = new FileProvider(settings);
  }

  async login(browse: Browse): Promise<void> {
    const provider = this.#provider;
    // For a step-up, the SDK has already begun the authorization.
    const begun = this.#lacksScope && provider.authorization && this.#connection;
    const { transport } = begun || (await this.#beginAuthorization());
    const { authorization } = provider;
    if (!authorization) return;
    provider.authorization = undefined;
    this.#lacksScope = false;
    const response = new URL(await browse(authorization.href)).searchParams;
    // The SDK leaves this check to its user.
    if (response.get("state") !== authorization.searchParams.get("state")) throw new Error("`state` is wrong");
    await transport.finishAuth(response);
    await this.forget();
  }

  async call(tool: string): Promise<void> {
    this.#connection ??= this.#connect();
    const { client, ready } = this.#connection;
    try {
      await ready;
      await client.callTool({ name: tool, arguments: {} });
    } catch (error) {
      if (!this.#lacksScope && this.#connection?.client === client) this.#connection = undefined;
      throw error instanceof UnauthorizedError ? new NeedsLoginError(error.message) : error;
    }
  }

  async close(): Promise<void> {
    await this.#connection?.transport.terminateSession().catch(console.error);
  }

  async forget(): Promise<void> {
    await this.#connection?.client.close();
    this.#connection = undefined;
  }

  async #beginAuthorization(): Promise<Connection> {
    await this.forget();
    this.#provider.invalidateCredentials("discovery");
    Object.assign(this.#provider, { authorization: undefined, hideTokens: true });
    const connection = this.#connect();
    try {
      await connection.ready;
      // Some servers ask for a token only when a tool is called.
      await connection.client.callTool({ name: "whoami", arguments: {} });
    } catch (error) {
      if (!(error instanceof UnauthorizedError)) throw error;
    } finally {
      this.#provider.hideTokens = false;
    }
    return connection;
  }

  #connect(): Connection {
    const transport = new StreamableHTTPClientTransport(new URL(this.#settings.url), {
      authProvider: this.#provider,
      requestInit: { headers: this.#settings.headers },
      fetch: async (url, init) => {
        // The stream's 401 would begin a second authorization, and the provider has room for one verifier.
        const isStream = init?.method === "GET" && String(url) === new URL(this.#settings.url).href;
        if (isStream && this.#provider.hideTokens) return new Response(null, { status: 405 });
        const response = await fetch(url, init);
        this.#lacksScope ||= response.headers.get("www-authenticate")?.includes("insufficient_scope") ?? false;
        return response;
      },
    });
    const client = new McpClient({ name: "grantlab adapter", version: "1" }, { versionNegotiation: { mode: "auto" } });
    return { client, transport, ready: client.connect(transport) };
  }
}

const features = ["reusable", "parallel", "pre-registered", "cimd", "step-up", "headers", "2026-07-28"];
await serve({ name: "typescript-sdk", features }, (settings) => new SdkClient(settings));
