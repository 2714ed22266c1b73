// Building elements. A string is always text.

/** @param {Child} child @returns {(Node | string)[]} */
function flattenChildren(child) {
  if (Array.isArray(child)) return child.flatMap(flattenChildren);
  if (child === false || child === null || child === undefined || child === "") return [];
  return [child instanceof Node ? child : String(child)];
}

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Record<string, string | number | boolean | null | undefined | ((event: any) => unknown)>} attributes
 * @param {Child[]} children
 */
export function h(tag, attributes = {}, ...children) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name.slice("on".length), value);
    else if (value === true) element.setAttribute(name, "");
    else if (value !== false && value !== null && value !== undefined) element.setAttribute(name, String(value));
  }
  element.append(...flattenChildren(children));
  return element;
}

/** Replaces the children. The keyboard's focus goes to the new element of the same id. @param {Element} parent @param {Child[]} children */
export function setChildren(parent, ...children) {
  const focusedId = parent.contains(document.activeElement) && document.activeElement?.id;
  parent.replaceChildren(...flattenChildren(children));
  if (focusedId) document.getElementById(focusedId)?.focus({ preventScroll: true });
}

/** @type {WeakMap<Element, string>} */
const renderedKeys = new WeakMap();

/**
 * Renders into `parent` only if `dependencies` have changed, so that a selection or a playing video survives other updates.
 * @param {Element} parent @param {unknown} dependencies @param {() => Child} render
 */
export function renderIfChanged(parent, dependencies, render) {
  const key = JSON.stringify([dependencies]);
  if (renderedKeys.get(parent) === key) return;
  renderedKeys.set(parent, key);
  setChildren(parent, render());
}

/** Lets the keyboard scroll an element whose content may overflow. @param {HTMLElement} element */
export const makeFocusable = (element) => Object.assign(element, { tabIndex: 0 });

/** @param {string} html Markdown that the server has rendered and sanitized */
export function renderMarkdown(html) {
  const element = h("div", { class: "prose" });
  element.innerHTML = html;
  for (const link of element.querySelectorAll("a")) Object.assign(link, { target: "_blank", rel: "noreferrer" });
  for (const block of element.querySelectorAll("pre")) makeFocusable(block);
  for (const table of element.querySelectorAll("table")) {
    const container = makeFocusable(h("div", { class: "table-container" }));
    table.replaceWith(container);
    container.append(table);
  }
  return element;
}

const SVG_NAMESPACE = "http://www.w3.org/2000/svg";
const ICON_PATHS = {
  alert: "M12 6v8M12 18v.01",
  comment: "M5 4h14a2 2 0 0 1 2 2v9a2 2 0 0 1-2 2h-8l-5 4v-4H5a2 2 0 0 1-2-2V6a2 2 0 0 1 2-2z",
  search: "M10.5 4a6.5 6.5 0 1 0 0 13 6.5 6.5 0 0 0 0-13zM15.5 15.5L20 20",
  queue: "M4 6h16M4 12h16M4 18h10",
  plus: "M12 5v14M5 12h14",
  phone: "M9 2h6a3 3 0 0 1 3 3v14a3 3 0 0 1-3 3H9a3 3 0 0 1-3-3V5a3 3 0 0 1 3-3zM11 18h2",
  host: "M5 4h14a2 2 0 0 1 2 2v8a2 2 0 0 1-2 2H5a2 2 0 0 1-2-2V6a2 2 0 0 1 2-2zM12 16v4M8 20h8",
  browser: "M5 4h14a2 2 0 0 1 2 2v12a2 2 0 0 1-2 2H5a2 2 0 0 1-2-2V6a2 2 0 0 1 2-2zM3 9h18",
  up: "M6 15l6-6 6 6",
  down: "M6 9l6 6 6-6",
  top: "M6 17l6-6 6 6M6 6h12",
  back: "M15 5l-7 7 7 7",
  check: "M5 12.5l4.5 4.5L19 7.5",
  cross: "M6 6l12 12M18 6L6 18",
  dash: "M7 12h10",
  star: "M12 3l2.7 5.9 6.3.7-4.7 4.3 1.3 6.3-5.6-3.2-5.6 3.2 1.3-6.3L3 9.6l6.3-.7z",
  signOut: "M10 4H6a2 2 0 0 0-2 2v12a2 2 0 0 0 2 2h4M15 8l4 4-4 4M19 12H9",
};

/** @param {keyof typeof ICON_PATHS} name */
export function createIcon(name) {
  const svg = document.createElementNS(SVG_NAMESPACE, "svg");
  const path = document.createElementNS(SVG_NAMESPACE, "path");
  path.setAttribute("d", ICON_PATHS[name]);
  svg.setAttribute("viewBox", "0 0 24 24");
  svg.setAttribute("aria-hidden", "true");
  svg.append(path);
  return svg;
}

/** @param {string} id */
export const getElement = (id) => /** @type {HTMLElement} */ (document.getElementById(id));
