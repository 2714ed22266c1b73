// The definition of "visible", and hit testing. A platform supplies a Scene; the rules here hold on all of them.
//
// A view is visible if it is not transparent and some point of it is neither clipped nor covered. A point is covered
// by an opaque layer above it, by a modal and by the soft keyboard. Where touches are intercepted too, it is also
// covered by a nearly opaque panel, and by a translucent backdrop over much of the screen.

/**
 * One box at a point. `alpha` is the opacity of what it paints there, from 0 to 1.
 * @typedef {{view?: View, frame: Frame, alpha: number, receivesTouches: boolean}} Layer
 */
/**
 * `getLayers` lists the topmost first. `getContentFrames` gives the parts of a view's frame that show its content.
 * `getVisibleText` returns a view's text without the words that are transparent, outside `bounds` or covered, if it
 * has any. It gets `isCovered` only for a view that is partly covered.
 * @typedef {{screenFrame: Frame, getClip: (view: View) => Frame | undefined, getContentFrames: (view: View) => Frame[],
 *   getOpacity: (view: View) => number, getLayers: (point: Point) => Layer[],
 *   getVisibleText: (view: View, bounds: Frame, isCovered?: (point: Point) => boolean) => string | undefined}} Scene
 */
/** @typedef {"transparent" | "clipped" | "covered" | "keyboard"} HiddenReason */

const MIN_VISIBLE_ALPHA = 0.01;
const MIN_BACKDROP_ALPHA = 0.2;
const MIN_BACKDROP_AREA_RATIO = 0.4;
const MIN_PANEL_ALPHA = 0.6;
const MIN_OPAQUE_ALPHA = 0.9;
/** The alpha assumed for content whose pixels are unknown, such as a video. */
const UNKNOWN_ALPHA = 0.5;
/** In points. A thinner remainder of a view is neither legible nor touchable. */
const MIN_VISIBLE_LENGTH = 2;
const MAX_SAMPLE_COUNT = 24;
/** In points: about half of a line's height. */
const CORNER_INSET = 8;

/** The alpha assumed for an image whose pixels cannot be read. One that lets touches through is usually a decoration.
 * @param {boolean} acceptsTouches */
function getUnreadableImageAlpha(acceptsTouches) {
  return acceptsTouches ? 1 : UNKNOWN_ALPHA;
}

/** @param {View | undefined} view @param {(view: View) => unknown} matches @returns {View | undefined} */
function findClosestView(view, matches) {
  let candidate = view;
  while (candidate && !matches(candidate)) candidate = candidate.parent;
  return candidate;
}

/** Whether `view` is `ancestor` or one of its descendants. @param {View | undefined} view @param {View} ancestor */
function isWithin(view, ancestor) {
  return Boolean(findClosestView(view, (candidate) => candidate === ancestor));
}

/** @param {View} view */
function isInteractive(view) {
  return ["button", "input", "switch", "select"].includes(view.kind);
}

/**
 * Samples the center of the largest remaining part of `region`, and removes each obstacle's frame, until a sample has
 * no obstacle. Without such a sample, returns the first obstacle.
 * @param {Frame[]} region @param {(point: Point, part: Frame) => Layer | undefined} findObstacle
 * @returns {{point?: Point, obstacle?: Layer}}
 */
function findUnobstructedPoint(region, findObstacle) {
  /** @type {(parts: Frame[], hole: Frame) => Frame[]} */
  const subtractFromAll = (parts, hole) =>
    parts
      .flatMap((part) => subtractFrame(part, hole))
      .filter((part) => Math.min(part.width, part.height) >= MIN_VISIBLE_LENGTH);
  let parts = region.slice();
  let firstObstacle;
  for (let sampleCount = 0; sampleCount < MAX_SAMPLE_COUNT && parts.length > 0; sampleCount++) {
    parts.sort((first, second) => getArea(second) - getArea(first));
    const point = getCenter(parts[0]);
    const obstacle = findObstacle(point, parts[0]);
    if (!obstacle) return { point };
    firstObstacle = firstObstacle || obstacle;
    parts = subtractFromAll(parts, containsPoint(obstacle.frame, point) ? obstacle.frame : parts[0]);
  }
  return { obstacle: firstObstacle };
}

/** The layer that hides `view` at `point`. @param {Scene} scene @param {View} view @param {Point} point @param {Frame} part */
function findCover(scene, view, point, part) {
  const layers = scene.getLayers(point);
  const ownIndex = layers.findIndex((layer) => isWithin(layer.view, view));
  // The platform does not draw the view here: it is behind a clip path, or faces away.
  if (ownIndex < 0) return { frame: part, alpha: 1, receivesTouches: false };
  const layersAbove = layers.slice(0, ownIndex);
  const isIntercepted = layersAbove.some((layer) => layer.receivesTouches);
  /** @param {Layer} layer */
  const getMinAlpha = (layer) => {
    if (!isIntercepted) return MIN_OPAQUE_ALPHA;
    const isBackdrop = getArea(layer.frame) >= MIN_BACKDROP_AREA_RATIO * getArea(scene.screenFrame);
    return isBackdrop ? MIN_BACKDROP_ALPHA : MIN_PANEL_ALPHA;
  };
  return layersAbove.reverse().find((layer) => layer.alpha >= getMinAlpha(layer));
}

/** @param {Scene} scene @param {Point} point */
function findTouchedLayer(scene, point) {
  return scene.getLayers(point).find((layer) => layer.receivesTouches);
}

/** Sets `receiver`, and moves `point` to where a touch reaches the view's control, or sets `obstruction`.
 * The point of a view without a control is, if possible, one where a touch presses none.
 * @param {Scene} scene @param {View} view @param {Frame[]} region @param {Point} visiblePoint */
function resolveTouchPoint(scene, view, region, visiblePoint) {
  const getReceiver = (/** @type {Point} */ point) =>
    findClosestView(findTouchedLayer(scene, point)?.view, isInteractive);
  const control = findClosestView(view, isInteractive);
  const search = findUnobstructedPoint(region, (point, part) => {
    const cover = findCover(scene, view, point, part);
    const receiver = getReceiver(point);
    // A floating label is associated with its field by the touch that reaches the field.
    if (cover || receiver === control || (!control && receiver?.kind === "input")) return cover;
    return findTouchedLayer(scene, point) || { frame: part, alpha: 0, receivesTouches: false };
  });
  view.point = search.point || visiblePoint;
  view.receiver = getReceiver(view.point);
  if (!control || isDisabled(control)) return;
  // A control may leave its touches to one around it or inside it.
  const isReached = view.receiver && (isWithin(view.receiver, control) || isWithin(control, view.receiver));
  view.isBlocked = !isReached;
  if (!isReached) view.obstruction = view.receiver || findTouchedLayer(scene, view.point)?.view;
}

/** Calls the scene's `getVisibleText`. Hit testing each word is slow, so the corners and the center of `region` go first.
 * @param {Scene} scene @param {View} view @param {Frame} bounds @param {Frame[]} region */
function resolveVisibleText(scene, view, bounds, region) {
  if (!view.text) return undefined;
  const isCovered = (/** @type {Point} */ point) => Boolean(findCover(scene, view, point, bounds)?.view);
  const hasCoveredSample = (/** @type {Frame} */ part) => {
    const center = getCenter(part);
    const offsetX = Math.max(0, part.width / 2 - CORNER_INSET);
    const offsetY = part.height > 3 * CORNER_INSET ? part.height / 2 - CORNER_INSET : 0;
    const corners = [-1, 1].flatMap((signX) =>
      [-1, 1].map((signY) => ({ x: center.x + signX * offsetX, y: center.y + signY * offsetY })),
    );
    return corners.concat([center]).some(isCovered);
  };
  return scene.getVisibleText(view, bounds, region.some(hasCoveredSample) ? isCovered : undefined);
}

/** Sets `visibleFrame` and `point`, or `hiddenReason`. @param {Scene} scene @param {View} view @param {Frame | undefined} keyboard */
function resolveVisibility(scene, view, keyboard) {
  const { frame } = view;
  if (!frame || getArea(frame) <= 1) return;
  if (scene.getOpacity(view) < MIN_VISIBLE_ALPHA) {
    view.hiddenReason = "transparent";
    return;
  }
  /** @param {Frame | undefined} bounds @returns {Frame[]} */
  const getRegion = (bounds) =>
    (bounds ? scene.getContentFrames(view) : [])
      .flatMap((content) => intersectFrames(content, bounds) || [])
      .filter((part) => part.width >= Math.min(MIN_VISIBLE_LENGTH, frame.width - 0.01))
      .filter((part) => part.height >= Math.min(MIN_VISIBLE_LENGTH, frame.height - 0.01));
  const search = (/** @type {Frame[]} */ parts) =>
    findUnobstructedPoint(parts, (point, part) => findCover(scene, view, point, part));
  const clipped = intersectFrames(frame, scene.getClip(view));
  const bounds = keyboard
    ? intersectFrames(clipped, Object.assign({}, keyboard, { y: 0, height: keyboard.y }))
    : clipped;
  const region = getRegion(bounds);
  const result = search(region);
  if (result.point && bounds) {
    view.visibleFrame = bounds;
    view.visibleText = resolveVisibleText(scene, view, bounds, region);
    resolveTouchPoint(scene, view, region, result.point);
    return;
  }
  const withoutKeyboard = keyboard ? search(getRegion(clipped)) : result;
  view.obstruction = withoutKeyboard.obstacle?.view;
  if (withoutKeyboard.point) view.hiddenReason = "keyboard";
  else view.hiddenReason = withoutKeyboard.obstacle ? "covered" : "clipped";
}

/** @template K, V @param {(key: K) => V} compute @param {(key: K) => unknown} [getCacheKey] @returns {(key: K) => V} */
function memoize(compute, getCacheKey) {
  const cache = new Map();
  return (key) => {
    const cacheKey = getCacheKey ? getCacheKey(key) : key;
    if (!cache.has(cacheKey)) cache.set(cacheKey, compute(key));
    return cache.get(cacheKey);
  };
}

/** Calls `action` with the platform's scene. @template T @param {View[]} views @param {(scene: Scene) => T} action */
function withScene(views, action) {
  /** @param {Scene} scene */
  const run = (scene) => {
    const getLayers = memoize(scene.getLayers, (point) => `${point.x},${point.y}`);
    return action(Object.assign({}, scene, { getLayers }));
  };
  return isWeb ? withWebScene(views, run) : run(createNativeScene(views));
}

/** The id of the control that a touch at `x` and `y`, in pixels, would reach in the latest survey. */
methods.hitTest = (input) => {
  const scale = getScreenSize().scale;
  const layer = withScene(surveyed, (scene) => findTouchedLayer(scene, { x: input.x / scale, y: input.y / scale }));
  return findClosestView(layer?.view, isInteractive)?.id ?? null;
};
