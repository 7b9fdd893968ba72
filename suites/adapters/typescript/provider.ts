// The `OAuthClientProvider` that the official TypeScript SDK leaves to its user.

import { randomUUID } from "node:crypto";
import { readFileSync, renameSync, rmSync, statSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import type {
  OAuthClientProvider,
  OAuthDiscoveryState,
  StoredOAuthClientInformation,
  StoredOAuthTokens,
} from "@modelcontextprotocol/client";
import type { Settings } from "./protocol.ts";

/** Keeps the SDK's objects whole, in JSON files that are read on every access. There is no lock. */
export class FileProvider implements OAuthClientProvider {
  /** Nothing listens here: the harness hands the redirect over. */
  readonly redirectUrl = "http://127.0.0.1:8976/callback";
  readonly clientMetadata = {
    client_name: "grantlab adapter",
    redirect_uris: [this.redirectUrl],
    grant_types: ["authorization_code", "refresh_token"],
    token_endpoint_auth_method: "none",
  };
  readonly clientMetadataUrl?: string;
  /** Its absence tells the SDK that the client is pre-registered. */
  readonly saveClientInformation?: (client: StoredOAuthClientInformation) => void;
  /** The authorization that the SDK last began. */
  authorization?: URL;
  /** Makes the SDK log in although tokens are stored, and leaves them there in case it fails. */
  hideTokens = false;

  readonly #settings: Settings;
  #verifier = "";
  #discovery?: OAuthDiscoveryState;

  constructor(settings: Settings) {
    this.#settings = settings;
    this.clientMetadataUrl = settings.client_metadata_url;
    if (!settings.client) this.saveClientInformation = (client) => this.#write("client", client);
  }

  state(): string {
    return randomUUID();
  }

  clientInformation(): StoredOAuthClientInformation | undefined {
    const given = this.#settings.client;
    return given ? { client_id: given.id, client_secret: given.secret, issuer: given.issuer } : this.#read("client");
  }

  tokens(): StoredOAuthTokens | undefined {
    return this.hideTokens ? undefined : this.#read("tokens");
  }

  saveTokens(tokens: StoredOAuthTokens): void {
    this.#write("tokens", tokens);
  }

  redirectToAuthorization(url: URL): void {
    this.authorization = url;
  }

  codeVerifier(): string {
    return this.#verifier;
  }

  saveCodeVerifier(verifier: string): void {
    this.#verifier = verifier;
  }

  discoveryState(): OAuthDiscoveryState | undefined {
    return this.#discovery;
  }

  saveDiscoveryState(state: OAuthDiscoveryState): void {
    this.#discovery = state;
  }

  invalidateCredentials(scope: "all" | "client" | "tokens" | "verifier" | "discovery"): void {
    for (const name of ["client", "tokens"]) {
      if (scope === "all" || scope === name) rmSync(this.#path(name), { force: true });
    }
    if (scope === "all" || scope === "discovery") this.#discovery = undefined;
  }

  #path(name: string): string {
    return join(this.#settings.store, `${encodeURIComponent(this.#settings.url)}.${name}.json`);
  }

  #read<T>(name: string): T | undefined {
    // `existsSync` would take any error for a missing file.
    const exists = statSync(this.#path(name), { throwIfNoEntry: false });
    return exists ? JSON.parse(readFileSync(this.#path(name), "utf8")) : undefined;
  }

  #write(name: string, value: object): void {
    const next = `${this.#path(name)}.${process.pid}`;
    writeFileSync(next, JSON.stringify(value), { mode: 0o600, flush: true });
    renameSync(next, this.#path(name));
  }
}
