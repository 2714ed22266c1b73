// Axis-aligned rectangles, in points.

/** @typedef {{x: number, y: number}} Point */
/** @typedef {{x: number, y: number, width: number, height: number}} Frame */

/** @param {Frame | undefined} first @param {Frame | undefined} second @returns {Frame | undefined} */
function intersectFrames(first, second) {
  if (!first || !second) return undefined;
  const x = Math.max(first.x, second.x);
  const y = Math.max(first.y, second.y);
  const width = Math.min(first.x + first.width, second.x + second.width) - x;
  const height = Math.min(first.y + first.height, second.y + second.height) - y;
  return width > 0 && height > 0 ? { x, y, width, height } : undefined;
}

/** The largest rectangles of `frame` on each side of `hole`. They may overlap. @param {Frame} frame @param {Frame} hole */
function subtractFrame(frame, hole) {
  if (!intersectFrames(frame, hole)) return [frame];
  const { x, y, width, height } = frame;
  const holeRight = hole.x + hole.width;
  const holeBottom = hole.y + hole.height;
  return [
    { x, y, width, height: hole.y - y },
    { x, y: holeBottom, width, height: y + height - holeBottom },
    { x, y, width: hole.x - x, height },
    { x: holeRight, y, width: x + width - holeRight, height },
  ].filter((part) => part.width > 0 && part.height > 0);
}

/** @param {Frame | undefined} frame @param {Point} point */
function containsPoint(frame, point) {
  if (!frame) return false;
  return (
    point.x >= frame.x && point.x < frame.x + frame.width && point.y >= frame.y && point.y < frame.y + frame.height
  );
}

/** @param {Frame} frame @returns {Point} */
function getCenter(frame) {
  return { x: frame.x + frame.width / 2, y: frame.y + frame.height / 2 };
}

/** @param {Frame} frame */
function getArea(frame) {
  return frame.width * frame.height;
}
