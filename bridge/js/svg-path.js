// SVG path data as polygons, and which points those fill.

/** The number of line segments that approximate one curve. */
const CURVE_SEGMENT_COUNT = 16;
/** @type {Record<string, number>} */
const PATH_ARGUMENT_COUNTS = { M: 2, L: 2, H: 1, V: 1, C: 6, S: 4, Q: 4, T: 2, A: 7 };

/** @param {(progress: number) => Point} getPoint For a `progress` in (0, 1]. @returns {Point[]} */
function sampleCurve(getPoint) {
  return Array.from({ length: CURVE_SEGMENT_COUNT }, (_, index) => getPoint((index + 1) / CURVE_SEGMENT_COUNT));
}

/** De Casteljau's algorithm. @param {Point[]} points @param {number} progress @returns {Point} */
function evaluateBezier(points, progress) {
  if (points.length === 1) return points[0];
  const interpolated = points.slice(1).map((end, index) => ({
    x: points[index].x + (end.x - points[index].x) * progress,
    y: points[index].y + (end.y - points[index].y) * progress,
  }));
  return evaluateBezier(interpolated, progress);
}

/** By the SVG specification's conversion from endpoint to center parameterization.
 * @param {Point} start @param {Point} end @param {number[]} values The arguments of the `A` command. @returns {Point[]} */
function sampleArc(start, end, values) {
  const cos = Math.cos((values[2] * Math.PI) / 180);
  const sin = Math.sin((values[2] * Math.PI) / 180);
  // Half of the chord, in the coordinates in which the ellipse is the unit circle.
  const x = (cos * (start.x - end.x) + sin * (start.y - end.y)) / 2 / Math.abs(values[0]);
  const y = (cos * (start.y - end.y) - sin * (start.x - end.x)) / 2 / Math.abs(values[1]);
  const halfChord = Math.hypot(x, y);
  if (!(halfChord > 0 && Number.isFinite(halfChord))) return [end];
  const radius = Math.max(1, halfChord);
  const factor = ((values[3] === values[4] ? -1 : 1) * Math.sqrt(radius * radius - halfChord * halfChord)) / halfChord;
  const center = { x: factor * y, y: -factor * x };
  const startAngle = Math.atan2(y - center.y, x - center.x);
  let sweep = Math.atan2(-y - center.y, -x - center.x) - startAngle;
  if (values[4] ? sweep < 0 : sweep > 0) sweep += (values[4] ? 2 : -2) * Math.PI;
  return sampleCurve((progress) => {
    const offsetX = (center.x + radius * Math.cos(startAngle + sweep * progress)) * Math.abs(values[0]);
    const offsetY = (center.y + radius * Math.sin(startAngle + sweep * progress)) * Math.abs(values[1]);
    return {
      x: (start.x + end.x) / 2 + cos * offsetX - sin * offsetY,
      y: (start.y + end.y) / 2 + sin * offsetX + cos * offsetY,
    };
  });
}

/** One entry for each command, also for one that is repeated implicitly. Invalid data ends the path.
 * @param {string} data @returns {{name: string, isRelative: boolean, values: number[]}[]} */
function parsePathCommands(data) {
  const commands = [];
  let remainder = data;
  let letter = "";
  /** @param {RegExp} pattern */
  const takeToken = (pattern) => {
    const match = pattern.exec(remainder);
    if (match) remainder = remainder.slice(match[0].length);
    return match?.[1];
  };
  // An arc's two flags need no separator.
  const takeArgument = (/** @type {unknown} */ _value, /** @type {number} */ index) =>
    /a/i.test(letter) && (index === 3 || index === 4)
      ? Number(takeToken(/^[\s,]*([01])/))
      : Number(takeToken(/^[\s,]*([-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?)/i));
  for (;;) {
    letter = takeToken(/^[\s,]*([MLHVCSQTAZ])/i) || { M: "L", m: "l" }[letter] || letter.replace(/z/i, "");
    const name = letter.toUpperCase();
    const values = Array.from({ length: PATH_ARGUMENT_COUNTS[name] || 0 }, takeArgument);
    if (!letter || values.some(Number.isNaN)) return commands;
    commands.push({ name, isRelative: name !== letter, values });
  }
}

/** A polygon for each subpath. @param {string} data @returns {Point[][]} */
function flattenPath(data) {
  /** @type {Point[][]} */
  const polygons = [[{ x: 0, y: 0 }]];
  /** The previous curve's last control point, and its number of points. @type {{point: Point, order: number} | undefined} */
  let control;
  parsePathCommands(data).forEach(({ name, isRelative, values }) => {
    const polygon = polygons[polygons.length - 1];
    const current = polygon[polygon.length - 1];
    const origin = isRelative ? current : { x: 0, y: 0 };
    const getPoint = (/** @type {number} */ index) => ({
      x: origin.x + values[index],
      y: origin.y + values[index + 1],
    });
    const previousControl = control;
    control = undefined;
    if (name === "M") polygons.push([getPoint(0)]);
    else if (name === "Z") polygons.push([polygon[0]]);
    else if (name === "L") polygon.push(getPoint(0));
    else if (name === "H") polygon.push({ x: origin.x + values[0], y: current.y });
    else if (name === "V") polygon.push({ x: current.x, y: origin.y + values[0] });
    else if (name === "A") polygon.push(...sampleArc(current, getPoint(5), values));
    else {
      const order = /[CS]/.test(name) ? 4 : 3;
      const points = [current].concat(Array.from({ length: values.length / 2 }, (_, index) => getPoint(index * 2)));
      const reflected = previousControl?.order === order ? previousControl.point : current;
      if (points.length < order)
        points.splice(1, 0, { x: 2 * current.x - reflected.x, y: 2 * current.y - reflected.y });
      control = { point: points[order - 2], order };
      polygon.push(...sampleCurve((progress) => evaluateBezier(points, progress)));
    }
  });
  return polygons.filter((polygon) => polygon.length > 2);
}

/** The filled interval around `point` on the line through it along `axis`; `undefined` if `point` is not filled.
 * @param {Point[][]} polygons @param {boolean} isEvenOdd @param {Point} point @param {"x" | "y"} axis */
function findFilledInterval(polygons, isEvenOdd, point, axis) {
  const crossAxis = axis === "x" ? "y" : "x";
  const crossings = polygons.flatMap((polygon) =>
    polygon.flatMap((start, index) => {
      const end = polygon[(index + 1) % polygon.length];
      const direction = Number(end[crossAxis] > point[crossAxis]) - Number(start[crossAxis] > point[crossAxis]);
      const progress = (point[crossAxis] - start[crossAxis]) / (end[crossAxis] - start[crossAxis]);
      return direction === 0 ? [] : [{ position: start[axis] + (end[axis] - start[axis]) * progress, direction }];
    }),
  );
  crossings.sort((first, second) => first.position - second.position);
  const nextIndex = crossings.findIndex((crossing) => crossing.position > point[axis]);
  const winding = crossings.slice(0, Math.max(nextIndex, 0)).reduce((sum, crossing) => sum + crossing.direction, 0);
  if ((isEvenOdd ? winding % 2 : winding) === 0) return undefined;
  const start = crossings[nextIndex - 1].position;
  return { start, length: crossings[nextIndex].position - start };
}
