// Calls to the admin API. Paths are relative, so the page also works under a reverse proxy's prefix.

const TIMEOUT_MS = 30_000;
const TOKEN_KEY = "gapwatch-token";

/** gapwatch answered, and said no. */
export class Refusal extends Error {
  /**
   * @param {number} status
   * @param {string} reason
   */
  constructor(status, reason) {
    super(reason);
    this.status = status;
  }
}

/**
 * A header holds bytes, and no control character. Whatever was pasted must reach gapwatch, to be called wrong there.
 * @param {string} token
 */
export function keepToken(token) {
  const bytes = new TextEncoder().encode(token.replace(/\p{Cc}/gu, "\ufffd"));
  sessionStorage.setItem(TOKEN_KEY, Array.from(bytes, (byte) => String.fromCharCode(byte)).join(""));
}

/**
 * @param {string} path
 * @param {Record<string, string>} parameters
 */
export function get(path, parameters = {}, timeout = TIMEOUT_MS) {
  const query = String(new URLSearchParams(parameters));
  return call(query ? `${path}?${query}` : path, { signal: AbortSignal.timeout(timeout) });
}

/**
 * @param {string} path
 * @param {object} body
 */
export function post(path, body = {}) {
  return call(path, { method: "POST", body: JSON.stringify(body), headers: { "Content-Type": "application/json" } });
}

/** @type {(path: string, request: RequestInit) => Promise<any>} */
async function call(path, request) {
  const headers = new Headers(request.headers);
  const token = sessionStorage.getItem(TOKEN_KEY);
  if (token) headers.set("Authorization", `Bearer ${token}`);
  const response = await fetch(`api/v1/${path}`, { signal: AbortSignal.timeout(TIMEOUT_MS), ...request, headers });
  if (response.ok) return response.json();
  const { error } = await response.json().catch(() => ({}));
  throw new Refusal(response.status, error ?? `the answer was HTTP ${response.status}`);
}
