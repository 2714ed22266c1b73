// What react-native-svg fills on iOS and Android, computed from the props of its hosts.

/** `[a, b, c, d, e, f]`, as in SVG's `matrix()`. @typedef {number[]} Matrix */
/** In the screen's coordinates. @typedef {{polygons: Point[][], isEvenOdd: boolean, alpha: number}} FilledShape */

const SVG_VIEW_HOST = /^RNSVGSvgView/;
/** Limits a cycle of `<Use>` elements. */
const MAX_SVG_DEPTH = 32;

/** @param {Matrix} matrix @param {Point} point @returns {Point} */
function transformPoint(matrix, point) {
  return {
    x: matrix[0] * point.x + matrix[2] * point.y + matrix[4],
    y: matrix[1] * point.x + matrix[3] * point.y + matrix[5],
  };
}

/** From an `Svg`'s user space to the screen. @param {Fields} props @param {Frame} frame @returns {Matrix} */
function getViewBoxMatrix(props, frame) {
  if (!(props.vbWidth > 0 && props.vbHeight > 0)) return [1, 0, 0, 1, frame.x, frame.y];
  let scales = [frame.width / props.vbWidth, frame.height / props.vbHeight];
  if (props.align !== "none") scales = scales.map(() => (props.meetOrSlice === 1 ? Math.max : Math.min)(...scales));
  const getAlignment = (/** @type {number} */ index) =>
    ["Min", "Mid", "Max"].indexOf(String(props.align).slice(index, index + 3)) / 2;
  const x = frame.x - props.minX * scales[0] + (frame.width - props.vbWidth * scales[0]) * getAlignment(1);
  const y = frame.y - props.minY * scales[1] + (frame.height - props.vbHeight * scales[1]) * getAlignment(5);
  return [scales[0], 0, 0, scales[1], x, y];
}

/** @param {unknown} length A number, or a percentage of `reference`. @param {number} reference */
function resolveSvgLength(length, reference) {
  return (parseFloat(String(length)) || 0) * (String(length).endsWith("%") ? reference / 100 : 1);
}

/** The outline of a shape as path data; empty for any other host.
 * @param {Fiber} fiber @param {{width: number, height: number}} viewport @returns {string} */
function getShapePath(fiber, viewport) {
  const props = getProps(fiber);
  const resolveX = (/** @type {unknown} */ length) => resolveSvgLength(length, viewport.width);
  const resolveY = (/** @type {unknown} */ length) => resolveSvgLength(length, viewport.height);
  if (fiber.type === "RNSVGPath") return props.d || "";
  if (fiber.type === "RNSVGRect") {
    const width = resolveX(props.width);
    return `M${resolveX(props.x)} ${resolveY(props.y)}h${width}v${resolveY(props.height)}h${-width}z`;
  }
  if (!/^RNSVG(Circle|Ellipse)$/.test(fiber.type)) return "";
  const radius = resolveSvgLength(props.r, Math.hypot(viewport.width, viewport.height) / Math.SQRT2);
  const radiusX = radius || resolveX(props.rx);
  const arc = `a${radiusX} ${radius || resolveY(props.ry)} 0 0 1`;
  return `M${resolveX(props.cx) - radiusX} ${resolveY(props.cy)}${arc} ${2 * radiusX} 0${arc} ${-2 * radiusX} 0`;
}

/** @param {Fiber} fiber @returns {Fiber[]} */
function getHostChildren(fiber) {
  return listChildFibers(fiber).flatMap((child) => (isHost(child) ? [child] : getHostChildren(child)));
}

/** @param {View} view An `Svg`. @param {(color: unknown) => number} getColorAlpha @returns {FilledShape[]} */
function collectFilledShapes(view, getColorAlpha) {
  const { frame } = view;
  if (!frame) return [];
  const rootProps = getProps(view.fiber);
  const viewport = { width: rootProps.vbWidth || frame.width, height: rootProps.vbHeight || frame.height };
  const findDefinition = memoize(
    (/** @type {string} */ name) =>
      findFibers((fiber) => isHost(fiber) && getProps(fiber).name === name, [view.fiber])[0],
  );
  /** @param {Fields | null | undefined} brush As `extractBrush` returns it. @param {unknown} currentColor */
  const getBrushAlpha = (brush, currentColor) => {
    if (!brush) return 0;
    if (brush.type === 0) return typeof brush.payload === "number" ? (brush.payload >>> 24) / 255 : 1;
    if (brush.type === 2) return currentColor ? getColorAlpha(currentColor) : 1;
    const definition = brush.type === 1 && findDefinition(brush.brushRef);
    /** Each stop's offset, and its ARGB color. @type {number[]} */
    const stops = (definition && getProps(definition).gradient) || [];
    const alphas = stops.filter((_, index) => index % 2 === 1).map((color) => (color >>> 24) / 255);
    return alphas.length > 0 ? Math.min(...alphas) : UNKNOWN_ALPHA;
  };
  /** `matrices` lists the innermost first.
   * @type {(fiber: Fiber | undefined, inherited: Fields, matrices: Matrix[]) => FilledShape[]} */
  const collectResult = (fiber, inherited, matrices) => {
    if (!fiber || getProps(fiber).display === "none" || matrices.length > MAX_SVG_DEPTH) return [];
    const props = getProps(fiber);
    const style = Object.assign({}, inherited, {
      color: props.color ?? inherited.color,
      opacity: inherited.opacity * (props.opacity ?? 1) * (props.mask || props.clipPath ? UNKNOWN_ALPHA : 1),
    });
    (props.propList || []).forEach((/** @type {string} */ name) => {
      style[name] = props[name];
    });
    const ownMatrices = [props.matrix || [1, 0, 0, 1, 0, 0]].concat(matrices);
    if (fiber.type === "RNSVGGroup")
      return getHostChildren(fiber).flatMap((child) => collectResult(child, style, ownMatrices));
    if (fiber.type === "RNSVGUse") {
      const offset = [
        1,
        0,
        0,
        1,
        resolveSvgLength(props.x, viewport.width),
        resolveSvgLength(props.y, viewport.height),
      ];
      return collectResult(findDefinition(props.href), style, [offset].concat(ownMatrices));
    }
    const alpha = getBrushAlpha(style.fill, style.color) * (style.fillOpacity ?? 1) * style.opacity;
    const convertPoint = (/** @type {Point} */ point) =>
      ownMatrices.reduce((result, matrix) => transformPoint(matrix, result), point);
    const polygons = alpha > 0 ? flattenPath(getShapePath(fiber, viewport)) : [];
    return [{ polygons: polygons.map((polygon) => polygon.map(convertPoint)), isEvenOdd: style.fillRule === 0, alpha }];
  };
  const initialStyle = { fill: { type: 0, payload: 0xff000000 }, color: rootProps.color, opacity: 1 };
  return getHostChildren(view.fiber).flatMap((child) =>
    collectResult(child, initialStyle, [getViewBoxMatrix(rootProps, frame)]),
  );
}

/** The alpha of the most opaque shape at `point`, and that shape's horizontal and vertical extent through `point`.
 * @param {FilledShape[]} shapes @param {Point} point @returns {{alpha: number, frame: Frame} | undefined} */
function sampleShapes(shapes, point) {
  const samples = shapes.flatMap(({ polygons, isEvenOdd, alpha }) => {
    const row = findFilledInterval(polygons, isEvenOdd, point, "x");
    const column = row && findFilledInterval(polygons, isEvenOdd, point, "y");
    if (!row || !column) return [];
    return [{ alpha, frame: { x: row.start, y: column.start, width: row.length, height: column.length } }];
  });
  return samples.sort((first, second) => second.alpha - first.alpha)[0];
}
