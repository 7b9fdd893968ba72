// The test that docs/vendor-lab.md gives to authors of MCP servers, run at a careful server and at a careless one.

import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { readFileSync } from "node:fs";
import { createServer } from "node:http";
import { text } from "node:stream/consumers";
import { test } from "node:test";
import { createRemoteJWKSet, jwtVerify } from "jose";
import { serve } from "./server.mjs";

const page = readFileSync(new URL("../../../docs/vendor-lab.md", import.meta.url), "utf8");
const [, example] = page.match(/```js\n(.*?)```/s);

for (const [format, checksAudience, failures] of [
  ["jwt", true, []],
  ["jwt-rs256", true, []],
  ["jwt", false, ["wrong-audience"]],
]) {
  test(`the documented test, with ${format}, at a server that ${checksAudience ? "checks" : "ignores"} aud`, async (t) => {
    const server = createServer().listen(0, "127.0.0.1");
    t.after(() => server.close());
    await once(server, "listening");
    const url = `http://127.0.0.1:${server.address().port}/mcp`;
    const lab = await serve(t, "--resource", url, "--set", `token.format=${format}`);
    const keys = createRemoteJWKSet(new URL(`${lab.issuer}/oauth/jwks`));
    server.on("request", async (request, response) => {
      const expected = { issuer: lab.issuer, audience: checksAudience ? url : undefined };
      const verified = await jwtVerify(request.headers.authorization.slice(7), keys, expected).catch(() => null);
      response.writeHead(verified ? 200 : 401).end();
    });

    const script = example.replace("http://127.0.0.1:9001", lab.control_url).replace("http://localhost:3000/mcp", url);
    const child = spawn(process.execPath, ["--test-reporter=tap", "--input-type=module", "--eval", script], {
      env: {},
    });
    const results = [...(await text(child.stdout)).matchAll(/^(not )?ok \d+ - (.*)$/gm)];
    assert.equal(results.length, 6);
    assert.deepEqual(
      results.filter(([, failed]) => failed).map(([, , name]) => name),
      failures,
    );
  });
}
