// Cloudflare's workers-oauth-provider as one Worker, in workerd. It prints its MCP URL.

import { readFileSync } from "node:fs";
import { convertV4MiniflareOptions, Miniflare } from "miniflare";

const module = (path, source) => ({ type: "ESModule", path, contents: readFileSync(new URL(source), "utf8") });
const options = {
  host: "127.0.0.1",
  port: 0,
  cf: false,
  compatibilityDate: "2026-01-01",
  kvNamespaces: ["OAUTH_KV"],
  modules: [
    module("worker.js", import.meta.resolve("./cloudflare-worker.mjs")),
    module("provider.js", import.meta.resolve("@cloudflare/workers-oauth-provider")),
  ],
};
console.log(new URL("/mcp", await new Miniflare(convertV4MiniflareOptions(options)).ready).href);
