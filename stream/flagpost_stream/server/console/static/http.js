// HTTP requests to the server. Only its fragments, which it escapes, are ever inserted into a page as HTML.

const REQUEST_TIMEOUT_MS = 60_000;

export class HttpError extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

// Returns the response's body. Throws an HttpError for an error status, or with status 0 for a network failure.
export async function fetchText(method, path, body) {
  let response, text;
  try {
    response = await fetch(path, {
      method,
      headers: { "Content-Type": "application/json", "X-Flagpost-Console": "1" },
      body: body === undefined ? undefined : JSON.stringify(body),
      // A claim is released while its page unloads.
      keepalive: method === "DELETE",
      signal: AbortSignal.timeout(REQUEST_TIMEOUT_MS),
    });
    text = await response.text();
  } catch {
    throw new HttpError(0, "The server cannot be reached.");
  }
  if (response.ok) return text;
  if (response.status === 401 && location.pathname !== "/login") {
    location.assign(`/login?${new URLSearchParams({ next: location.pathname + location.search })}`);
  }
  const isJson = response.headers.get("Content-Type")?.startsWith("application/json");
  const message = isJson ? JSON.parse(text).error : `The server responded with status ${response.status}.`;
  throw new HttpError(response.status, message);
}

export async function fetchJson(method, path, body) {
  return JSON.parse(await fetchText(method, path, body));
}
