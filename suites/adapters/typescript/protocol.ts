// The adapter's side of grantlab's JSON-lines protocol. It knows no MCP client, and needs no change.

import { createInterface } from "node:readline";

/** The `open` message. */
export interface Settings {
  url: string;
  /** A name for that server. */
  server: string;
  /** The directory that all of a case's processes share. */
  store: string;
  client?: { id: string; secret?: string; issuer: string };
  client_metadata_url?: string;
  headers?: Record<string, string>;
}

/** Has the user visit a URL. Gives the redirect, unless the client declares `loopback`. */
export type Browse = (url: string) => Promise<string>;

/** One client of one server. */
export interface Client {
  login?(browse: Browse): Promise<void>;
  call(tool: string): Promise<void>;
  logout?(): Promise<void>;
  /** Ends the MCP session, as the process exits. */
  close?(): Promise<void>;
  /** Stops all work for this server, sending nothing more to it. */
  forget?(): Promise<void>;
}

/** A person must log in before the call can work. */
export class NeedsLoginError extends Error {}

type Request =
  | ({ op: "open" } & Settings)
  | { op: "callback"; url: string }
  | { op: "call"; id: number; tool: string }
  | { op: "login" | "logout"; id: number };

/** Answers the harness until the end of input. */
export async function serve(
  hello: { name: string; features?: string[]; lacks?: string[] },
  open: (settings: Settings) => Client | Promise<Client>,
): Promise<void> {
  // Whatever the client prints is its log.
  console.log = console.info = console.debug = console.error;
  let client: Client | undefined;
  let redirect: ((url: string) => void) | undefined;

  const browse: Browse = (url) => {
    send({ event: "authorize", url });
    return new Promise((resolve) => {
      redirect = resolve;
    });
  };
  const reopen = async (settings: Settings): Promise<void> => {
    await client?.forget?.();
    client = await open(settings);
  };

  send({ event: "hello", protocol: 1, ...hello });
  for await (const line of createInterface({ input: process.stdin })) {
    const request: Request = JSON.parse(line);
    if (request.op === "open") await answer(undefined, () => reopen(request));
    if (request.op === "callback") redirect?.(request.url);
    if (request.op === "login") void answer(request.id, () => client?.login?.(browse));
    if (request.op === "call") void answer(request.id, () => client?.call(request.tool));
    if (request.op === "logout") void answer(request.id, () => client?.logout?.());
  }
  await client?.close?.();
  process.exit();
}

async function answer(id: number | undefined, work: () => Promise<void> | undefined): Promise<void> {
  try {
    await work();
    send({ event: "ok", id });
  } catch (error) {
    send({ event: error instanceof NeedsLoginError ? "needs_login" : "error", id, message: String(error) });
  }
}

function send(message: object): void {
  process.stdout.write(`${JSON.stringify(message)}\n`);
}
