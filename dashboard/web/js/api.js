// Requests to the API. URLs are relative, so that a proxy may serve the app under a prefix.

export const TOKEN_KEY = "execbro-token";

export class ApiError extends Error {
  /** @param {number} status 0 if there was no response @param {string} message */
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

/** @param {unknown} error @param {number[]} statuses */
export const hasStatus = (error, ...statuses) => error instanceof ApiError && statuses.includes(error.status);

export const isSignedIn = () => localStorage.getItem(TOKEN_KEY) !== null;

/** Notifies the router with the event that a change in another tab causes. @param {string | null} token */
export function setToken(token) {
  if (token === null) localStorage.removeItem(TOKEN_KEY);
  else localStorage.setItem(TOKEN_KEY, token);
  dispatchEvent(new StorageEvent("storage", { key: TOKEN_KEY }));
}

/** @param {string} path @param {RequestInit} options @param {string | null} token */
export async function sendRequest(path, options, token = localStorage.getItem(TOKEN_KEY)) {
  const headers = { Authorization: `Bearer ${token}`, "Content-Type": "application/json", ...options.headers };
  const response = await fetch(path, { ...options, headers }).catch(() => {
    throw new ApiError(0, "The dashboard cannot be reached.");
  });
  if (response.ok) return response;
  const isRevoked = response.status === 401 && path.startsWith("api/") && token === localStorage.getItem(TOKEN_KEY);
  if (isRevoked) setToken(null);
  const body = await response.json().catch(() => ({}));
  throw new ApiError(response.status, body.error ?? `The dashboard responded with status ${response.status}.`);
}

/**
 * @param {string} path @param {string} method @param {object} [body] @param {string} [idempotencyKey]
 * @returns {Promise<any>}
 */
export async function callApi(path, method = "GET", body, idempotencyKey) {
  const headers = idempotencyKey ? { "Idempotency-Key": idempotencyKey } : undefined;
  return (await sendRequest(`api/${path}`, { method, headers, body: JSON.stringify(body) })).json();
}

/** `crypto.randomUUID` is unavailable over plain HTTP. */
export const generateId = () => crypto.getRandomValues(new Uint32Array(4)).join("-");

/** Omits empty values. @param {Record<string, string | number | boolean | null | undefined>} parameters */
export function formatQuery(parameters) {
  const entries = Object.entries(parameters).filter(([, value]) => value);
  return entries.length ? `?${new URLSearchParams(entries.map(([name, value]) => [name, String(value)]))}` : "";
}

/** @param {string} id @param {string} suffix */
export const getTaskPath = (id, suffix = "") => `tasks/${encodeURIComponent(id)}${suffix && `/${suffix}`}`;

/** @param {string} name @param {string} suffix */
export const getRepoPath = (name, suffix) => `repos/${encodeURIComponent(name)}/${suffix}`;

/** The time makes the browser load a file again that was replaced. @param {Artifact} artifact */
export const getArtifactUrl = (artifact) => `.${artifact.url}&at=${Date.parse(artifact.modified)}`;

/** @param {Artifact[]} artifacts @param {string | undefined} path */
export function findArtifactUrl(artifacts, path) {
  const artifact = artifacts.find((candidate) => candidate.path === path);
  return artifact && getArtifactUrl(artifact);
}
