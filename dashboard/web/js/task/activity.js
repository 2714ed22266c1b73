// The prompt and the agent's transcript, which grows as it works.

import { callApi, getTaskPath } from "../api.js";
import { createButton } from "../controls.js";
import { h, renderIfChanged, renderMarkdown, setChildren } from "../dom.js";
import { serializeCalls } from "../events.js";
import { renderOutput } from "../review/checks.js";

/** Older entries are removed, which bounds the size of the page. The Task's files have the whole log. */
const MAX_ENTRY_COUNT = 3000;
const FOLLOW_THRESHOLD_PX = 60;

/** @param {string} label @param {string | undefined} text */
const renderMessage = (label, text) => h("p", { class: "message" }, h("small", {}, label), text);

/** @param {Entry} entry */
function renderEntry({ kind, text, html }) {
  if (html) return h("li", { class: kind }, renderMarkdown(html));
  if (kind === "reply") return h("li", { class: kind }, renderMessage("You replied", text));
  if (kind === "fixRound") {
    const label = h("small", {}, "Fix round: the work went back to the agent");
    return h("li", { class: "fix-round" }, h("div", { class: "message" }, label, renderOutput(text)));
  }
  if (kind === "call") {
    const [tool, ...subject] = text.split(" ");
    return h("li", { class: kind }, h("strong", {}, tool), " ", subject.join(" "));
  }
  const firstLine = text.trim().split("\n")[0];
  if (kind === "printed" || (firstLine === text.trim() && firstLine.length < 80)) return h("li", { class: kind }, text);
  return h("li", { class: kind }, h("details", {}, h("summary", {}, firstLine), h("pre", {}, text)));
}

/** @param {string} id @param {(url: string) => void} showScreenshot */
export function createActivityLog(id, showScreenshot) {
  const prompt = h("div");
  const truncationNotice = h("div");
  const entryList = h("ol");
  const provisionalList = h("ol");
  const element = h("div", { class: "log", role: "log", "aria-label": "Transcript", "aria-live": "off", tabindex: 0 });
  element.append(prompt, truncationNotice, entryList, provisionalList);
  /** `null` requests the end of the transcript. @type {number | null} */
  let offset = null;
  let sourceKey = "";
  let isFollowing = true;
  let keepsAllEntries = false;
  element.addEventListener("scroll", () => {
    isFollowing = element.scrollHeight - element.scrollTop - element.clientHeight < FOLLOW_THRESHOLD_PX;
  });

  /** Limits the height to what is left of the viewport, so that the newest lines are on screen. */
  function scrollToEnd() {
    if (!element.offsetParent) return;
    element.style.setProperty("--top-offset", `${element.getBoundingClientRect().top + scrollY}px`);
    if (isFollowing) element.scrollTo(0, element.scrollHeight);
  }
  // Also when its tab is opened.
  new ResizeObserver(() => requestAnimationFrame(scrollToEnd)).observe(element);

  function readFromStart() {
    offset = 0;
    isFollowing = false;
    keepsAllEntries = true;
    return readEntries();
  }

  const readEntries = serializeCalls(async () => {
    for (let hasMore = true; hasMore && element.isConnected; ) {
      const requestedOffset = offset;
      const requestedSource = sourceKey;
      /** @type {Activity} */
      const page = await callApi(getTaskPath(id, offset === null ? "activity" : `activity?offset=${offset}`));
      if (requestedOffset !== offset || requestedSource !== sourceKey) continue;
      if (page.offset === 0 || requestedOffset === null) {
        setChildren(entryList);
        setChildren(truncationNotice);
      }
      entryList.append(...page.entries.slice(keepsAllEntries ? 0 : -MAX_ENTRY_COUNT).map(renderEntry));
      renderIfChanged(provisionalList, page.provisional, () => page.provisional.map(renderEntry));
      const skippedStart = requestedOffset === null && page.offset > 0;
      const isTruncated = !keepsAllEntries && (entryList.childElementCount >= MAX_ENTRY_COUNT || skippedStart);
      while (isTruncated && entryList.childElementCount > MAX_ENTRY_COUNT) entryList.firstChild?.remove();
      if (isTruncated) setChildren(truncationNotice, createButton({}, readFromStart, "Show from the start"));
      if (page.screenshot) showScreenshot(page.screenshot);
      offset = page.nextOffset;
      hasMore = page.nextOffset > page.offset && page.nextOffset < page.size;
      scrollToEnd();
    }
  });

  /** @param {Detail} detail */
  function update({ spec, status }) {
    renderIfChanged(prompt, spec.prompt, () => renderMessage("Prompt", spec.prompt));
    // A complete Task's transcript is the report's copy, which has other offsets.
    const isComplete = status.conditions.some(({ type, status }) => type === "Complete" && status === "True");
    const currentKey = `${status.attempt} ${isComplete}`;
    if (currentKey !== sourceKey) {
      sourceKey = currentKey;
      offset = keepsAllEntries ? 0 : null;
    }
    return readEntries();
  }

  return { element, readEntries, update };
}
