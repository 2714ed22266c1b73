// Whether a web page has finished reacting to an input, so that a tool need not wait for a fixed time.

/** A timer with a longer delay is not part of the reaction. */
const MAX_REACTION_DELAY_MS = 200;

/** The ids of the short timers and the animation frames that are pending. */
const scheduledWork = { timers: new Set(), frames: new Set() };

/** The browser's functions, whose calls are not recorded. */
const untrackedHost = { setTimeout: host.setTimeout, requestAnimationFrame: host.requestAnimationFrame };

/** Replaces the global functions that schedule and cancel a callback with ones that keep its id in `pendingIds`.
 * @param {string} scheduleName @param {string} cancelName @param {Set<unknown>} pendingIds */
function trackCallbacks(scheduleName, cancelName, pendingIds) {
  const schedule = host[scheduleName];
  const cancel = host[cancelName];
  host[scheduleName] = (/** @type {any[]} */ ...parameters) => {
    const id = schedule.apply(host, parameters);
    if (Number(parameters[1]) > MAX_REACTION_DELAY_MS) return id;
    pendingIds.add(id);
    // A second callback runs right after the app's, whose stack traces so stay as they are.
    if (scheduleName !== "setInterval") schedule.call(host, () => pendingIds.delete(id), parameters[1]);
    return id;
  };
  host[cancelName] = (/** @type {unknown} */ id) => {
    pendingIds.delete(id);
    return cancel.call(host, id);
  };
}

function trackScheduledWork() {
  trackCallbacks("setTimeout", "clearTimeout", scheduledWork.timers);
  trackCallbacks("setInterval", "clearInterval", scheduledWork.timers);
  trackCallbacks("requestAnimationFrame", "cancelAnimationFrame", scheduledWork.frames);
  isTrackingWork = true;
}

/** False in a page whose scripts ran before the probe. */
let isTrackingWork = false;

function hasPendingWork() {
  return (
    scheduledWork.timers.size + scheduledWork.frames.size + lazyBundles.pendingCount > 0 ||
    listRootFibers().some((root) => root.stateNode.pendingLanes !== 0) ||
    hasRunningAnimation() ||
    isLoadingAssets()
  );
}

function hasRunningAnimation() {
  return host.document.getAnimations().some((/** @type {Fields} */ animation) => animation.playState === "running");
}

/** Whether nothing is pending after the next frame, in which layout callbacks run, and the effects that follow it;
 * `null` if that cannot be known. */
methods.isIdleAfterFrame = () => {
  if (!isTrackingWork) return null;
  const waitFor = (/** @type {Function} */ schedule) => new Promise((resolve) => schedule.call(host, resolve));
  return waitFor(untrackedHost.requestAnimationFrame)
    .then(() => waitFor(untrackedHost.setTimeout))
    .then(() => !hasPendingWork());
};
