// Where each view is, by React Native's own layout engine.

import { measureLines } from "./text.mjs";
import { Yoga } from "./tools.mjs";

/** @typedef {import("./screen.mjs").Node} Node */
/** @typedef {import("./screen.mjs").Box} Box */

const SIZES = [
  "flex",
  "flexGrow",
  "flexShrink",
  "flexBasis",
  "width",
  "height",
  "minWidth",
  "minHeight",
  "maxWidth",
  "maxHeight",
];
const EDGES = ["Top", "Bottom", "Left", "Right", "Horizontal", "Vertical", "Start", "End", ""];
const CHOICES = [
  ["flexDirection", "setFlexDirection", "FLEX_DIRECTION"],
  ["justifyContent", "setJustifyContent", "JUSTIFY"],
  ["alignItems", "setAlignItems", "ALIGN"],
  ["alignSelf", "setAlignSelf", "ALIGN"],
  ["position", "setPositionType", "POSITION_TYPE"],
  ["overflow", "setOverflow", "OVERFLOW"],
  ["display", "setDisplay", "DISPLAY"],
];
/** In points: the gap above an iPhone's sheet. */
const SHEET_TOP = 69;
const NAVIGATION_BAR_HEIGHT = 44;

/** @typedef {{x: number, y: number}} Point */
/** The area below Android's status bar, or an iPhone's whole screen. @typedef {{y: number, width: number, height: number, platform: string}} Window */

export const isModal = (/** @type {Node} */ node) => /ModalHostView$|^RNSModalScreen$/.test(node.name);
export const isScrollView = (/** @type {Node} */ node) => /ScrollView$/.test(node.name);

/** The screen's y at which a modal is presented. @param {Node} node @param {Window} window */
function getModalTop(node, window) {
  const isSheet = /^(pageSheet|formSheet|modal)$/.test(node.props.presentationStyle ?? node.props.stackPresentation);
  return isSheet && window.platform === "ios" ? SHEET_TOP : window.y;
}

/** @param {Node} node @returns {string} */
export function textOf(node) {
  return node.name === "RCTRawText" ? node.props.text : node.children.map(textOf).join("");
}

const isLeaf = (/** @type {Node} */ node) => node.name === "RCTText" || /TextInput/.test(node.name);

/** The size that the platform gives a node through its state. @param {Node} node @param {Window} window */
function getNativeLayoutProps(node, window) {
  if (isModal(node)) return { width: window.width, height: window.y + window.height - getModalTop(node, window) };
  const isHeader = node.name === "RNSScreenStackHeaderConfig" && !node.props.hidden;
  if (isHeader) return { position: "absolute", top: 0, width: window.width, height: NAVIGATION_BAR_HEIGHT };
  const hasHeader = node.children.some((child) => child.name === "RNSScreenStackHeaderConfig" && !child.props.hidden);
  return hasHeader ? { paddingTop: NAVIGATION_BAR_HEIGHT } : {};
}

/** @param {Node} node @param {Window} window */
function yogaNodeOf(node, window) {
  const yoga = Yoga.Node.create();
  const props = { ...node.props, ...getNativeLayoutProps(node, window) };
  const withValue = (/** @type {string} */ name, /** @type {(value: any) => void} */ set) =>
    props[name] != null && !(props[name] === "auto" && /^(min|max)/.test(name)) && set(props[name]);
  for (const name of SIZES) withValue(name, (value) => yoga[`set${name[0].toUpperCase()}${name.slice(1)}`](value));
  for (const [name, setter, prefix] of CHOICES) {
    withValue(name, (value) => yoga[setter](Yoga[`${prefix}_${value.toUpperCase().replace("-", "_")}`]));
  }
  for (const side of EDGES) {
    const edge = Yoga[`EDGE_${side.toUpperCase() || "ALL"}`];
    withValue(`padding${side}`, (value) => yoga.setPadding(edge, value));
    withValue(`margin${side}`, (value) => yoga.setMargin(edge, value));
    if (!["Horizontal", "Vertical"].includes(side))
      withValue(side.toLowerCase(), (value) => yoga.setPosition(edge, value));
  }
  withValue("inset", (value) => yoga.setPosition(Yoga.EDGE_ALL, value));
  withValue("gap", (value) => yoga.setGap(Yoga.GUTTER_ALL, value));
  if (node.name === "RCTText") {
    yoga.setMeasureFunc((/** @type {number} */ maxWidth) => {
      const lines = measureLines(node, Number.isNaN(maxWidth) ? Infinity : maxWidth, window.platform);
      return { width: Math.max(...lines.map((line) => line.width)), height: lines.length * lines[0].height };
    });
  } else if (isLeaf(node)) {
    const size = props.fontSize ?? 14;
    yoga.setMeasureFunc(() => ({ width: (textOf(node).length * size) / 2, height: Math.round(size * 1.2) }));
  } else {
    for (const child of node.children) yoga.insertChild(yogaNodeOf(child, window), yoga.getChildCount());
  }
  return yoga;
}

/** @param {Node} node @param {string} name `translateX` or `translateY`. @returns {number} */
function getTranslation(node, name) {
  const steps = Array.isArray(node.props.transform) ? node.props.transform : [];
  return steps.reduce((sum, step) => sum + (Number(step[name]) || 0), 0);
}

/** Parents first. @param {Node[]} roots @param {Window} window @param {(tag: number) => Point} getScrollOffset @returns {Box[]} */
export function layOut(roots, window, getScrollOffset) {
  /** `origin` is the screen position of the parent's content, and `rootOrigin` that of the nearest root or modal.
   * @type {(node: Node, yoga: any, origin: Point, rootOrigin: Point, parent?: Box) => Box[]} */
  const createBoxes = (node, yoga, origin, rootOrigin, parent) => {
    const { left, top, width, height } = yoga.getComputedLayout();
    const x = origin.x + left + getTranslation(node, "translateX");
    const y = origin.y + top + getTranslation(node, "translateY");
    // LayoutableShadowNode.cpp measures a modal in its React parent, and the modal's descendants from the modal.
    const measured = { x: x - rootOrigin.x, y: y - rootOrigin.y };
    const position = isModal(node) ? { x: 0, y: getModalTop(node, window) } : { x, y };
    /** @type {Box} */
    const box = {
      node,
      parent,
      children: [],
      ...position,
      width,
      height,
      measured,
      layout: { x: left, y: top, width, height },
    };
    parent?.children.push(box);
    const offset = getScrollOffset(node.tag);
    const contentOrigin = { x: box.x - offset.x, y: box.y - offset.y };
    const descendants = (isLeaf(node) ? [] : node.children).flatMap((child, index) =>
      createBoxes(child, yoga.getChild(index), contentOrigin, isModal(node) ? position : rootOrigin, box),
    );
    return [box, ...descendants];
  };
  return roots.flatMap((root) => {
    const yoga = yogaNodeOf(root, window);
    yoga.calculateLayout(window.width, window.height);
    const origin = { x: 0, y: window.y };
    const boxes = createBoxes(root, yoga, origin, origin);
    yoga.freeRecursive();
    return boxes;
  });
}
