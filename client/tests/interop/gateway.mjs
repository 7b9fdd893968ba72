// A reverse proxy on loopback, for as long as one test runs.

import { once } from "node:events";
import { createServer } from "node:http";
import { text } from "node:stream/consumers";

/** Returns its origin. `answer` gets each request's body and a function that forwards it, and gives a `Response`. */
export async function gateway(t, upstream, answer) {
  const server = createServer(async (request, response) => {
    const { method, headers, url } = request;
    const body = method === "POST" ? await text(request) : undefined;
    const reply = await answer(body, () => fetch(new URL(url, upstream), { method, headers, body }));
    const kept = [...reply.headers].filter(([name]) => !["content-length", "transfer-encoding"].includes(name));
    response.writeHead(reply.status, Object.fromEntries(kept)).end(await reply.bytes());
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  t.after(() => server.close().closeAllConnections());
  return `http://127.0.0.1:${server.address().port}`;
}
