// The event stream. It is read with fetch, since an EventSource cannot send the token.

import { formatQuery, sendRequest } from "./api.js";

const RECONNECT_DELAY_MS = 2000;
/** A page still loads behind a proxy that buffers the stream. */
const FIRST_EVENT_TIMEOUT_MS = 2000;
/** The server sends a keep-alive every 15 s, so a longer pause means a lost connection, as after a change of network. */
const IDLE_TIMEOUT_MS = 40_000;

/** @param {string} path @param {AbortSignal} signal @param {(event: string) => void} onEvent */
async function readStream(path, signal, onEvent) {
  const fallbackTimer = setTimeout(() => signal.aborted || onEvent("reset"), FIRST_EVENT_TIMEOUT_MS);
  const { body } = await sendRequest(path, { signal }).finally(() => clearTimeout(fallbackTimer));
  const reader = /** @type {ReadableStream} */ (body).pipeThrough(new TextDecoderStream()).getReader();
  for (let partialLine = ""; ; ) {
    const idleTimer = setTimeout(() => reader.cancel(), IDLE_TIMEOUT_MS);
    const { value, done } = await reader.read().finally(() => clearTimeout(idleTimer));
    if (done) return;
    const lines = (partialLine + value).split("\n");
    partialLine = lines.pop() ?? "";
    for (const line of lines) if (line.startsWith("event:")) onEvent(line.slice("event:".length).trim());
  }
}

/**
 * Reports each event by name, and `offline`, until `signal` aborts. Each connection begins with `reset`.
 * @param {string | undefined} task @param {AbortSignal} signal @param {(event: string) => void} onEvent
 */
export async function subscribeToEvents(task, signal, onEvent) {
  const path = `api/events${formatQuery({ task })}`;
  while (!signal.aborted) {
    await readStream(path, signal, onEvent).catch(() => signal.aborted || onEvent("offline"));
    await new Promise((resolve) => setTimeout(resolve, RECONNECT_DELAY_MS));
  }
}

/**
 * Runs `operation` one call at a time. Calls made meanwhile become one more run.
 * @param {() => Promise<void>} operation @returns {() => Promise<void>}
 */
export function serializeCalls(operation) {
  let lastRun = Promise.resolve();
  let isQueued = false;
  const startRun = () => {
    isQueued = false;
    return operation();
  };
  return () => {
    if (!isQueued) lastRun = lastRun.then(startRun, startRun);
    isQueued = true;
    return lastRun;
  };
}
