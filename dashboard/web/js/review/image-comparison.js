// An image before and after a change.

import { h, setChildren } from "../dom.js";

/** @typedef {{before?: string | null, after?: string | null, difference?: string | null}} ImageUrls */

/** @param {string} url @param {string} caption @param {string} subject */
const renderFigure = (url, caption, subject) =>
  h("figure", {}, h("figcaption", {}, caption), h("img", { src: url, alt: `${caption}: ${subject}` }));

/** The range input covers the images, so that a drag anywhere moves the divider. @param {string} before @param {string} after @param {string} subject */
function createSlider(before, after, subject) {
  const input = h("input", {
    type: "range",
    min: 0,
    max: 100,
    value: 50,
    "aria-label": `Compare before and after: ${subject}`,
  });
  const frame = h(
    "div",
    { class: "slider" },
    h("img", { src: after, alt: `After: ${subject}` }),
    h("img", { class: "slider-before", src: before, alt: `Before: ${subject}` }),
    input,
    h("span", { class: "slider-divider" }),
  );
  input.addEventListener("input", () => frame.style.setProperty("--position", `${input.value}%`));
  const caption = h("figcaption", { class: "slider-caption" }, h("span", {}, "Before"), h("span", {}, "After"));
  return h("figure", {}, caption, frame);
}

/** @param {ImageUrls} urls @param {string} subject */
export function createImageComparison({ before, after, difference }, subject) {
  if (!before || !after) {
    const url = before || after;
    return url && h("div", { class: "comparison-images" }, renderFigure(url, before ? "Before" : "After", subject));
  }
  const images = h("div", { class: "comparison-images" });
  /** @type {[label: string, render: () => Child][]} */
  const modes = [
    ["Slider", () => createSlider(before, after, subject)],
    ["Side by side", () => [renderFigure(before, "Before", subject), renderFigure(after, "After", subject)]],
  ];
  if (difference) modes.push(["Difference", () => renderFigure(difference, "Difference", subject)]);
  const buttons = modes.map(([label], index) =>
    h("button", { type: "button", onclick: () => selectMode(index) }, label),
  );

  /** @param {number} selectedIndex */
  function selectMode(selectedIndex) {
    for (const [index, button] of buttons.entries()) button.ariaPressed = String(index === selectedIndex);
    setChildren(images, modes[selectedIndex][1]());
  }

  selectMode(0);
  return h("div", { class: "comparison" }, images, h("div", { class: "segmented" }, buttons));
}
