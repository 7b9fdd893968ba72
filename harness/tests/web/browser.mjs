// What every browser test starts from: the system's Chromium, and the binaries that `make web` built.

import { execFileSync } from "node:child_process";
import { fileURLToPath } from "node:url";
import { chromium } from "playwright-core";

/** The path of one of the workspace's debug binaries. */
export function binary(name) {
  return fileURLToPath(new URL(`../../../target/debug/${name}`, import.meta.url));
}

/** Starts `$CHROMIUM`, or else the `chromium` on `PATH`. */
export function launch() {
  const executablePath = process.env.CHROMIUM ?? execFileSync("which", ["chromium"], { encoding: "utf8" }).trim();
  return chromium.launch({ executablePath, args: ["--disable-gpu", "--disable-quic"] });
}
