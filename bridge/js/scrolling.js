// Scrolling without a gesture, which could also drag a slider, refresh a list or close a sheet.

/** The props of the virtualized list that renders a scroll view. @param {View} view @returns {Fields | undefined} */
function getListProps(view) {
  if (view.kind !== "scroll") return undefined;
  const owners = view.owners.concat(view.parent?.children.length === 1 ? view.parent.owners : []);
  return owners.map(getProps).find((props) => props.renderItem && (props.data || props.sections));
}

/** @param {View} view */
function isScrollEnabled(view) {
  return view.kind === "scroll" && getProps(view.fiber).scrollEnabled !== false;
}

/** The element that scrolls the whole page, if a user can scroll it. @returns {Fields | undefined} */
function getPageScroller() {
  const page = isWeb && host.document.scrollingElement;
  if (!page || page.scrollHeight <= host.innerHeight + 1) return undefined;
  const isLocked = [page, host.document.body].some((element) =>
    /hidden|clip/.test(host.getComputedStyle(element).overflowY),
  );
  return isLocked ? undefined : page;
}

/** @param {View} view */
function clipsChildren(view) {
  const style = isWeb ? host.getComputedStyle(view.fiber.stateNode) : flattenStyle(getProps(view.fiber).style);
  return view.kind === "scroll" || /hidden|clip|scroll/.test(style.overflow);
}

/** Whether some scroll offset of `container` puts a part of `frame` inside it. @param {View} container @param {Frame} frame */
function isInScrollRange(container, frame) {
  if (!container.frame) return false;
  const element = container.fiber.stateNode;
  const style = isWeb && host.getComputedStyle(element);
  const isHorizontal = Boolean(getProps(container.fiber).horizontal);
  const scrollsX = isWeb ? style.overflowX !== "hidden" && element.scrollWidth > element.clientWidth : isHorizontal;
  const scrollsY = isWeb ? style.overflowY !== "hidden" && element.scrollHeight > element.clientHeight : !isHorizontal;
  const { x, width } = scrollsX ? frame : container.frame;
  const { y, height } = scrollsY ? frame : container.frame;
  return Boolean(intersectFrames(frame, { x, y, width, height }));
}

/** Whether scrolling can show or uncover `view`. @param {View} view @param {boolean} canScrollPage @returns {boolean} */
function canScrollTo(view, canScrollPage) {
  const { frame } = view;
  if (!frame || view.hiddenReason === "transparent" || (view.visibleFrame && !view.isBlocked)) return false;
  const hidesView = (/** @type {View} */ ancestor) =>
    !intersectFrames(ancestor.frame, frame) && clipsChildren(ancestor);
  const container = findClosestView(view.parent, (ancestor) => isScrollEnabled(ancestor) || hidesView(ancestor));
  if (!container) return canScrollPage && view.hiddenReason === "clipped";
  // Such as the content of a collapsed section, or an action that a sideways swipe of its row reveals.
  if (!isScrollEnabled(container) || !isInScrollRange(container, frame)) return false;
  if (container.visibleFrame) return true;
  return (
    container.hiddenReason === "keyboard" ||
    (container.hiddenReason === "clipped" && canScrollTo(container, canScrollPage))
  );
}

/** -1 on each axis along which an inverted list is mirrored, and otherwise 1. @param {View} view @returns {Point} */
function getScrollSigns(view) {
  if (isWeb) {
    const matrix = new host.DOMMatrix(host.getComputedStyle(view.fiber.stateNode).transform);
    return { x: matrix.a < 0 ? -1 : 1, y: matrix.d < 0 ? -1 : 1 };
  }
  const transform = flattenStyle(getProps(view.fiber).style).transform;
  const scales = Object.assign({}, ...(Array.isArray(transform) ? transform : []));
  return { x: (scales.scaleX ?? scales.scale) < 0 ? -1 : 1, y: (scales.scaleY ?? scales.scale) < 0 ? -1 : 1 };
}

/** Scrolls by `distance` in screen coordinates, up to the content's end. Returns the distance scrolled.
 * @param {View} view @param {Point} distance @returns {Point} */
function scrollViewBy(view, distance) {
  const signs = getScrollSigns(view);
  if (isWeb) {
    const element = view.fiber.stateNode;
    const { scrollLeft, scrollTop } = element;
    element.scrollBy({ left: distance.x * signs.x, top: distance.y * signs.y, behavior: "instant" });
    return { x: (element.scrollLeft - scrollLeft) * signs.x, y: (element.scrollTop - scrollTop) * signs.y };
  }
  const { frame } = view;
  const content = view.children[view.children.length - 1]?.frame;
  const component = findAncestorFiber(view.fiber, (fiber) => fiber.stateNode?.scrollTo && !isHost(fiber), 10);
  if (!frame || !content || !component) return { x: 0, y: 0 };
  /** @type {(axis: "x" | "y", length: "width" | "height") => {offset: number, distance: number}} */
  const scrollAxis = (axis, length) => {
    const maxOffset = Math.max(0, content[length] - frame[length]);
    const start = frame[axis] - content[axis];
    const requested = start + distance[axis];
    const isPaged = getProps(component).pagingEnabled && maxOffset > 0;
    const snapped = isPaged ? Math.round(requested / frame[length]) * frame[length] : requested;
    // An iOS content inset lets the current offset lie outside 0 to maxOffset.
    const end = Math.max(Math.min(0, start), Math.min(snapped, Math.max(maxOffset, start)));
    return { offset: signs[axis] < 0 ? content[length] - frame[length] - end : end, distance: end - start };
  };
  const horizontal = scrollAxis("x", "width");
  const vertical = scrollAxis("y", "height");
  component.stateNode.scrollTo({ x: horizontal.offset, y: vertical.offset, animated: false });
  return { x: horizontal.distance, y: vertical.distance };
}

/** Centers the view `id` in each scroll view around it, innermost first. */
methods.scrollToView = (input) => {
  const view = surveyed[input.id];
  if (!view.frame) return;
  const center = getCenter(view.frame);
  let container = findClosestView(view.parent, isScrollEnabled);
  for (; container; container = findClosestView(container.parent, isScrollEnabled)) {
    const destination = getCenter(container.visibleFrame || container.frame || view.frame);
    const scrolled = scrollViewBy(container, { x: center.x - destination.x, y: center.y - destination.y });
    center.x -= scrolled.x;
    center.y -= scrolled.y;
  }
  getPageScroller()?.scrollBy({ top: center.y - host.innerHeight / 2, behavior: "instant" });
};

/** How far the list can scroll in `direction` without skipping a row that is not mounted.
 * @param {View} list @param {Frame} viewport @param {"x" | "y"} axis @param {number} direction */
function getMountedDistance(list, viewport, axis, direction) {
  const length = axis === "x" ? viewport.width : viewport.height;
  const distances = surveyed
    .flatMap((view) => (view.text && view.frame && isWithin(view, list) ? [getCenter(view.frame)] : []))
    .map((center) => (center[axis] - getCenter(viewport)[axis]) * direction)
    .sort((first, second) => first - second);
  // The first rows and the footer stay mounted beyond a gap.
  const contiguous = distances.reduce((end, next) => (next > end && next - end < length ? next : end), 0);
  return Math.max(contiguous, 0.8 * length);
}

/** Scrolls the list `id` by `distance` points, or else past its mounted rows in `direction`, 1 or -1. Returns the distance scrolled. */
methods.scrollList = (input) => {
  const list = surveyed[input.id];
  const axis = getListProps(list)?.horizontal ? "x" : "y";
  if (!list.visibleFrame) return 0;
  const distance =
    input.distance ?? input.direction * getMountedDistance(list, list.visibleFrame, axis, input.direction);
  return scrollViewBy(list, Object.assign({ x: 0, y: 0 }, { [axis]: distance }))[axis];
};
