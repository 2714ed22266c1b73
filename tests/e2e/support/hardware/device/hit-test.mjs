// Which views the platform shows, and which of them a touch reaches, after RCTViewComponentView.mm.

import { isModal, isScrollView } from "./layout.mjs";

/** @typedef {import("./screen.mjs").Box} Box */

/** react-native-screens attaches only active screens, and of a stack only the top one and the modals. @param {Box} box */
function getAttachedChildren(box) {
  const active = box.children.filter(({ node }) => node.props.activityState !== 0 && node.props.display !== "none");
  const pushed = active.filter((child) => !isModal(child.node));
  if (box.node.name !== "RNSScreenStack") return active;
  return active.filter((child) => isModal(child.node) || child === pushed.at(-1));
}

/** @param {Box} box @returns {Box[]} */
function getAttachedSubtree(box) {
  return [box, ...getAttachedChildren(box).flatMap(getAttachedSubtree)];
}

/** The boxes of the frontmost window or modal, parents first. @param {Box[]} boxes */
export function getFrontBoxes(boxes) {
  const attached = boxes.filter((box) => !box.parent).flatMap(getAttachedSubtree);
  const modal = attached.findLast((box) => isModal(box.node));
  return modal ? getAttachedSubtree(modal) : attached;
}

/** ViewShadowNode.cpp creates no native view for a View that has none of these props. */
const NATIVE_VIEW_PROPS =
  /^(collapsable|accessible|testID|nativeID|backgroundColor|border\w*Width|opacity|transform|zIndex|overflow|on(?!Layout)[A-Z]\w+)$/;

/** @param {Box} box @param {number} x @param {number} y @returns {Box | undefined} */
export function hitTest(box, x, y) {
  const { name, props } = box.node;
  const isInside = x >= box.x && x < box.x + box.width && y >= box.y && y < box.y + box.height;
  const clipsToBounds = isScrollView(box.node) || props.overflow === "hidden";
  if (props.pointerEvents === "none" || (clipsToBounds && !isInside)) return undefined;
  const children = props.pointerEvents === "box-only" ? [] : getAttachedChildren(box);
  const bottomFirst = children.toSorted(
    (first, second) => (first.node.props.zIndex ?? 0) - (second.node.props.zIndex ?? 0),
  );
  for (const child of bottomFirst.reverse()) {
    const hit = hitTest(child, x, y);
    if (hit) return hit;
  }
  const isNative = name !== "RCTView" || Object.keys(props).some((prop) => NATIVE_VIEW_PROPS.test(prop));
  return isInside && isNative && props.pointerEvents !== "box-none" ? box : undefined;
}
