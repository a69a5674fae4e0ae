// Calls to the service. The key lasts as long as the tab, and travels only in a header.

const STORED_AS = "cache-service-key";

export const key = {
  get: () => sessionStorage.getItem(STORED_AS),
  set: (value) => sessionStorage.setItem(STORED_AS, value),
  forget: () => sessionStorage.clear(),
};

async function send(method, path, body, type = "application/json") {
  const headers = { "Content-Type": type };
  if (key.get()) headers.Authorization = `Bearer ${key.get()}`;
  const response = await fetch(path, { method, headers, body }).catch(() => {
    throw Object.assign(new Error("The service cannot be reached."), { status: 0 });
  });
  if (response.ok) return response.status === 204 ? null : response.json();
  const { status } = response;
  if (status === 401) dispatchEvent(new Event("unauthorized"));
  const { detail } = await response.json().catch(() => ({}));
  throw Object.assign(new Error(detail ?? `The service answered ${status}.`), { status });
}

export const call = (route, body = {}) => send("POST", `console/api/${route}`, JSON.stringify(body));
export const upload = (route, fields, data) =>
  send("POST", `console/api/${route}?${new URLSearchParams(fields)}`, data, "application/octet-stream");
export const deleteEntry = (id) => send("DELETE", `v1/entries/${encodeURIComponent(id)}`);
