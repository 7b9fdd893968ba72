// Wraps an MCP client library for grantlab. Fill in `login` and `call`.

import { type Browse, type Client, NeedsLoginError, type Settings, serve } from "./protocol.ts";

class MyClient implements Client {
  /** Keep tokens in `settings.store`: every process of a case is given the same directory. */
  readonly settings: Settings;

  constructor(settings: Settings) {
    this.settings = settings;
  }

  /** Make an authorization URL, get `redirect = await browse(url)`, and redeem the code in it. */
  async login(_browse: Browse): Promise<void> {
    throw new Error("fill in `login` in adapter.ts");
  }

  /** Call the tool with the stored tokens, refreshing them if need be. Never start a login. */
  async call(_tool: string): Promise<void> {
    throw new NeedsLoginError("fill in `call` in adapter.ts");
  }
}

// `reusable` lets one process serve case after case. Drop it if the library keeps global state.
await serve({ name: "my-client", features: ["reusable"] }, (settings) => new MyClient(settings));
