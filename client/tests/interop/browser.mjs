// Enough of a browser to log in at the real servers.

import assert from "node:assert/strict";
import { request } from "node:http";
import { text } from "node:stream/consumers";

/** Follows redirects with cookies, and submits each page's form as `ada`, up to the redirect URI. */
export async function signIn(authorizationUrl) {
  const cookies = new Map();
  let [url, form] = [new URL(authorizationUrl), undefined];
  for (let hop = 0; hop < 12; hop++) {
    const response = await visit(url, form, [...cookies.values()].join("; "));
    for (const cookie of response.headers["set-cookie"] ?? []) cookies.set(cookie.split("=")[0], cookie.split(";")[0]);
    const [page, { location }] = [await text(response), response.headers];
    if (!location && !page.includes("<form")) return assert.equal(response.statusCode, 200, page);
    url = new URL(location ?? url, url);
    form = location ? undefined : filled(page);
  }
  assert.fail("the login does not end");
}

/** Not by `fetch`, which says that it is a script, and is then answered with JSON in place of a redirect. */
function visit(url, form, cookie) {
  const headers = { cookie, accept: "text/html", "content-type": "application/x-www-form-urlencoded" };
  return new Promise((resolve, reject) => {
    request(url, { method: form ? "POST" : "GET", headers }, resolve)
      .on("error", reject)
      .end(form);
  });
}

function filled(page) {
  const fields = new URLSearchParams({ login: "ada", password: "any" });
  for (const [input] of page.matchAll(/<input[^>]*>/g)) {
    const [name, value] = ["name", "value"].map((key) => input.match(` ${key}="([^"]*)"`)?.[1]);
    if (name && value) fields.set(name, value.replaceAll("&quot;", '"').replaceAll("&amp;", "&"));
  }
  return fields.toString();
}
