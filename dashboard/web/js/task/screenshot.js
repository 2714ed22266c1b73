// The newest screenshot of the app: from a launch, or one that the agent took.

import { getArtifactUrl } from "../api.js";
import { h } from "../dom.js";

export function createScreenshotPanel() {
  const image = h("img", { alt: "The latest screenshot of the app" });
  const element = h("section", { class: "screen", hidden: true }, h("h2", {}, "Latest screenshot"), image);
  let lastModified = "";
  let isWorking = false;

  /** @param {string} [url] */
  function showImage(url) {
    if (url) image.src = url;
    // Finished work has its screenshots in the review.
    element.hidden = !isWorking || !image.src;
  }

  /** @param {Detail} detail */
  function update({ artifacts, card }) {
    const screenshots = artifacts.filter(({ path }) => /^(latest|proof)-[^/]*\.png$/.test(path));
    const newest = screenshots.sort((a, b) => Date.parse(b.modified) - Date.parse(a.modified)).at(0);
    const isNew = newest && newest.modified !== lastModified;
    lastModified = newest?.modified ?? "";
    isWorking = card.section !== "ended" && card.reason !== "WorkReady";
    showImage(isNew ? getArtifactUrl(newest) : undefined);
  }

  return { element, showImage, update };
}
