// The router, and the header of every page.

import { hasStatus, isSignedIn, setToken, TOKEN_KEY } from "./api.js";
import {
  isControllerRunning,
  refreshControllerStatus,
  showControllerStatus,
  statusIndicator,
} from "./controller-status.js";
import { createButton, renderEmptyState, renderError, showToast } from "./controls.js";
import { createIcon, getElement, h, setChildren } from "./dom.js";
import { subscribeToEvents } from "./events.js";
import { refreshAges } from "./format.js";
import { createDevicesPage } from "./pages/devices.js";
import { createNewProjectPage } from "./pages/new-project.js";
import { createNewTaskPage } from "./pages/new-task.js";
import { createQueuePage } from "./pages/queue.js";
import { createSignInPage } from "./pages/sign-in.js";
import { createTaskPage } from "./pages/task.js";
import { getSavedScrollPosition, saveScrollPosition } from "./scroll-positions.js";

/** @type {Page} */
let page = { view: null };
let subscription = new AbortController();
/** The position to scroll to once the page has loaded its data. */
let pendingScrollPosition = 0;

/** @param {string} pageName */
function renderHeader(pageName) {
  /** @param {string} target @param {Parameters<typeof createIcon>[0]} iconName @param {string} label */
  const renderLink = (target, iconName, label) =>
    h("a", { href: `#/${target}`, "aria-current": target === pageName && "page" }, createIcon(iconName), label);
  const links = [
    renderLink("", "queue", "Queue"),
    renderLink("new", "plus", "New task"),
    renderLink("devices", "phone", "Devices"),
  ];
  const signOutAttributes = { class: "quiet", "aria-label": "Sign out", title: "Sign out" };
  return [
    h("a", { class: "brand", href: "#/" }, h("img", { src: "icon.svg", alt: "" }), "execbro"),
    h("nav", { "aria-label": "Pages" }, links),
    statusIndicator,
    createButton(signOutAttributes, () => setToken(null), createIcon("signOut")),
  ];
}

/** @param {string} event */
async function handleEvent(event) {
  if (event === "offline") return showControllerStatus("offline");
  const currentPage = page;
  const entries = Object.entries({ ...page.eventHandlers, worker: refreshControllerStatus });
  const handlers = new Set(
    entries.filter(([name]) => event === "reset" || event === name).map(([, handler]) => handler),
  );
  // A new Task or request makes a stopped controller necessary.
  if (event === "task" && !isControllerRunning()) handlers.add(refreshControllerStatus);
  // The notice, the sign-in page and the Task's page already show these three errors.
  const reportError = (/** @type {unknown} */ error) =>
    hasStatus(error, 0, 401, 404) || showToast(renderError(error), "bad");
  await Promise.all([...handlers].map((handler) => handler().catch(reportError)));
  if (page === currentPage && event === "reset" && pendingScrollPosition > 0) {
    scrollTo(0, pendingScrollPosition);
    pendingScrollPosition = 0;
  }
}

/** A hidden tab closes its stream, since a browser allows only six connections to one host. */
function resubscribe() {
  subscription.abort();
  subscription = new AbortController();
  if (document.body.dataset.page !== "sign-in" && !document.hidden) {
    subscribeToEvents(page.taskId, subscription.signal, handleEvent);
  }
}

/** @param {string[]} segments @param {URLSearchParams} query @returns {Page} */
function createPage([pageName, id = "", tabName = ""], query) {
  if (pageName === "sign-in") return createSignInPage(id);
  if (pageName === "") return createQueuePage(query);
  if (pageName === "tasks" && /^[a-z0-9]([a-z0-9.-]{0,98}[a-z0-9])?$/.test(id)) return createTaskPage(id, tabName);
  if (pageName === "new") return createNewTaskPage(query);
  if (pageName === "new-project") return createNewProjectPage();
  if (pageName === "devices") return createDevicesPage();
  return { view: renderEmptyState("There is no such page", h("a", { href: "#/" }, "Go to the queue")) };
}

function showCurrentRoute() {
  const [path, query] = location.hash.replace(/^#\/?/, "").split("?");
  const segments = isSignedIn() || path.startsWith("sign-in/") ? path.split("/") : ["sign-in"];
  const returnsToQueue = document.body.dataset.page === "tasks" && segments[0] === "";
  pendingScrollPosition = history.state?.isVisited || returnsToQueue ? getSavedScrollPosition(location.href) : 0;
  history.replaceState({ isVisited: true }, "");
  document.body.dataset.page = segments[0];
  document.title = "execbro";
  page = createPage(segments, new URLSearchParams(query));
  setChildren(getElement("bar"), renderHeader(segments[0]));
  getElement("page").replaceChildren(h("div", {}, page.view));
  getElement("page").focus({ preventScroll: true });
  scrollTo(0, 0);
  resubscribe();
}

history.scrollRestoration = "manual";
addEventListener("hashchange", (event) => {
  if (event.oldURL) saveScrollPosition(event.oldURL);
  showCurrentRoute();
});
addEventListener("pagehide", () => saveScrollPosition(location.href));
addEventListener("storage", ({ key }) => (key === TOKEN_KEY || key === null) && showCurrentRoute());
document.addEventListener("visibilitychange", resubscribe);
setInterval(refreshAges, 20_000);
showCurrentRoute();
