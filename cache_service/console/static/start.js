// What a tenant with nothing in it does first.

import { card, copyable, el, muted } from "./dom.js";

export const whereKeysAre = (tenant = "NAME") => [
  "Keys are in the settings file that the service was started with, as ",
  el("code", {}, "api_keys"),
  " under ",
  el("code", {}, `[tenants.${tenant}]`),
  ". ",
  el("code", {}, "cache-service init"),
  " writes them to ",
  el("code", {}, "cache.toml"),
  ".",
];

export function firstStep({ tenant, keyless, scopes, require_documents: cites }) {
  const quoted = (words) => `'${words.replaceAll("'", "'\\''")}'`;
  const fields = { scope: scopes?.slice(0, 1), documents: cites ? { faq: "v1" } : undefined };
  const curl = (route, body) =>
    [
      `curl ${quoted(new URL(`v1/${route}`, location.href).href)}`,
      ...(keyless ? [] : ['-H "Authorization: Bearer $CACHE_SERVICE_API_KEY"']),
      `-d ${quoted(JSON.stringify({ ...body, ...fields }))}`,
    ].join(" \\\n  ");
  const commands = [
    curl("store", { query: "What is the deadline for a refund?", answer: "30 days." }),
    curl("lookup", { query: "What is the time limit for getting a refund?" }),
  ];
  const variable = el("code", {}, "CACHE_SERVICE_API_KEY");
  return card(
    "First step",
    el("p", {}, "Store an answer, and ask for it in other words:"),
    copyable(commands.join("\n")),
    keyless
      ? muted("This service has no keys, so none is needed.")
      : muted("First set ", variable, " to a key. ", whereKeysAre(tenant)),
  );
}
