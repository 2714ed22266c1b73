// The Scene of a web page. The browser supplies the paint order, so stacking contexts need no model here.

/** An image's alpha is sampled on a square grid with this many cells per side. */
const ALPHA_GRID_SIZE = 32;
/** A run of characters between spaces, or one character of a script that is written without spaces. */
const WORD = /[^\s\u0e00-\u109f\u1780-\u17ff\u2e80-\u9fff]+|\S/g;

/** @param {Fields} rectangle A DOMRect. @returns {Frame} */
function toFrame(rectangle) {
  return { x: rectangle.x, y: rectangle.y, width: rectangle.width, height: rectangle.height };
}

/** @param {string} color A computed CSS color. */
function parseCssAlpha(color) {
  const match = /^rgba\(.*,\s*([\d.]+)\)$|\/\s*([\d.]+)\)$/.exec(color);
  return match ? Number(match[1] ?? match[2]) : 1;
}

/** @param {Fields} node @returns {Fields} A DOM Range. */
function createContentRange(node) {
  const range = host.document.createRange();
  range.selectNodeContents(node);
  return range;
}

/** @type {WeakMap<object, {url: string, alphas: number[] | undefined}>} */
const alphaGrids = new WeakMap();

/** The alphas of a loaded `<img>`, row by row; `undefined` for a cross-origin one. @param {Fields} image */
function readAlphaGrid(image) {
  if (alphaGrids.get(image)?.url !== image.currentSrc) {
    const alphas = tryCall(() => {
      const context = new host.OffscreenCanvas(ALPHA_GRID_SIZE, ALPHA_GRID_SIZE).getContext("2d");
      context.drawImage(image, 0, 0, ALPHA_GRID_SIZE, ALPHA_GRID_SIZE);
      const { data } = context.getImageData(0, 0, ALPHA_GRID_SIZE, ALPHA_GRID_SIZE);
      return Array.from({ length: data.length / 4 }, (_, index) => data[index * 4 + 3] / 255);
    });
    alphaGrids.set(image, { url: image.currentSrc, alphas });
  }
  return alphaGrids.get(image)?.alphas;
}

/** Where `image` is drawn, centered in `box`. @param {Fields} image @param {Frame} box
 * @param {string} fit A value of `object-fit` or `background-size`. @returns {Frame | undefined} */
function getImageFrame(image, box, fit) {
  if (fit === "fill" || fit === "100% 100%") return box;
  if (fit !== "cover" && fit !== "contain") return undefined;
  const scales = [box.width / image.naturalWidth, box.height / image.naturalHeight];
  const scale = fit === "cover" ? Math.max(...scales) : Math.min(...scales);
  const width = image.naturalWidth * scale;
  const height = image.naturalHeight * scale;
  return { x: box.x + (box.width - width) / 2, y: box.y + (box.height - height) / 2, width, height };
}

/** The alpha at `point` of the image that `element` draws, and the frame in which that alpha holds.
 * @param {Fields} element @param {Fields} style @param {Point} point @param {boolean} acceptsTouches
 * @returns {{alpha: number, frame: Frame} | undefined} */
function sampleImage(element, style, point, acceptsTouches) {
  const isImg = element.localName === "img";
  if (!isImg && !style.backgroundImage.includes("url(")) return undefined;
  const box = toFrame(element.getBoundingClientRect());
  const fit = isImg ? style.objectFit : style.backgroundSize;
  // React Native Web draws an image as a background, next to a transparent `<img>` with the same source.
  const image = isImg ? element : element.nextElementSibling;
  if (!isImg && !(image?.localName === "img" && style.backgroundImage.includes(image.src))) {
    return { alpha: fit === "cover" ? getUnreadableImageAlpha(acceptsTouches) : UNKNOWN_ALPHA, frame: box };
  }
  const frame = image.complete && image.naturalWidth > 0 && getImageFrame(image, box, fit);
  if (!frame) return { alpha: UNKNOWN_ALPHA, frame: box };
  if (!containsPoint(frame, point)) return undefined;
  const alphas = readAlphaGrid(image);
  if (!alphas) return { alpha: getUnreadableImageAlpha(acceptsTouches), frame };
  if (alphas.every((alpha) => alpha >= MIN_OPAQUE_ALPHA)) return { alpha: 1, frame };
  const width = frame.width / ALPHA_GRID_SIZE;
  const height = frame.height / ALPHA_GRID_SIZE;
  const column = Math.floor((point.x - frame.x) / width);
  const row = Math.floor((point.y - frame.y) / height);
  const cell = { x: frame.x + column * width, y: frame.y + row * height, width, height };
  return { alpha: alphas[row * ALPHA_GRID_SIZE + column], frame: cell };
}

/** The alpha of an SVG shape's fill; 0 for any other element. @param {Fields} element @param {Fields} style */
function getFillAlpha(element, style) {
  if (!/^(rect|circle|ellipse|polygon|path)$/.test(element.localName) || style.fill === "none") return 0;
  const paintServerId = /url\("?#([^")]+)/.exec(style.fill)?.[1];
  const stops = paintServerId && host.document.getElementById(paintServerId)?.querySelectorAll("stop");
  const stopAlphas = Array.from(stops || [], (stop) => host.getComputedStyle(stop)).map(
    (stopStyle) => parseCssAlpha(stopStyle.stopColor) * Number(stopStyle.stopOpacity),
  );
  const isUnknown = (style.fill.includes("url(") && stopAlphas.length === 0) || element.closest("[mask]");
  return (isUnknown ? UNKNOWN_ALPHA : Math.min(parseCssAlpha(style.fill), ...stopAlphas)) * Number(style.fillOpacity);
}

/** Whether the glyphs of a text node paint nothing. @param {Fields} node @param {(element: Fields) => Fields} getStyle */
function isTextTransparent(node, getStyle) {
  const style = getStyle(node.parentElement);
  if (parseCssAlpha(style.webkitTextFillColor) >= MIN_VISIBLE_ALPHA || node.parentElement.ownerSVGElement) return false;
  // Gradient text is transparent, over a background that is clipped to its glyphs.
  for (let element = node.parentElement; element; element = element.parentElement) {
    if (getStyle(element).backgroundClip.includes("text")) return false;
  }
  return style.textShadow === "none" && parseFloat(style.webkitTextStrokeWidth) === 0;
}

/** The text of `element` with an ellipsis for each run of words that are transparent, outside `clip` or covered;
 * `undefined` if there is none. @param {Fields} element @param {Frame} clip @param {(element: Fields) => Fields} getStyle
 * @param {(point: Point) => boolean} [isCovered] */
function getUnclippedText(element, clip, getStyle, isCovered) {
  // A line's box may be taller than its container, so only its vertical center must be inside.
  const isInside = (/** @type {Fields} */ box) =>
    box.width === 0 ||
    (box.left >= clip.x - 1 && box.right <= clip.x + clip.width + 1 && containsPoint(clip, getCenter(toFrame(box))));
  /** @param {Fields} range */
  const isUnclipped = (range) => {
    const boxes = Array.from(range.getClientRects(), (/** @type {Fields} */ box) => box);
    return boxes.some((box) => box.width > 0) && boxes.every(isInside) && !isCovered?.(getCenter(toFrame(boxes[0])));
  };
  const hasOverflow = element.scrollWidth > element.clientWidth || element.scrollHeight > element.clientHeight;
  let hiddenWordCount = 0;
  const texts = getInlineTextNodes(element).map((node) => {
    if (!node.data?.trim()) return node.data ?? "\n";
    const range = createContentRange(node);
    const isTransparent = isTextTransparent(node, getStyle);
    if (!isTransparent && !hasOverflow && !isCovered && isUnclipped(range)) return node.data;
    return node.data.replace(WORD, (/** @type {string} */ word, /** @type {number} */ offset) => {
      range.setStart(node, offset);
      range.setEnd(node, offset + word.length);
      if (!isTransparent && isUnclipped(range)) return word;
      hiddenWordCount++;
      return "\u2026";
    });
  });
  return hiddenWordCount > 0 ? texts.join("").replace(/\u2026(\s*\u2026)+/g, "\u2026") : undefined;
}

/** The alpha of what `element` paints itself, without images and before `opacity`. @param {Fields} element @param {Fields} style */
function getElementAlpha(element, style) {
  if (element.getAttribute("aria-modal") === "true") return 1;
  const alphas = [parseCssAlpha(style.backgroundColor), getFillAlpha(element, style)];
  const gradientColors = style.backgroundImage.includes("gradient(") && style.backgroundImage.match(/\w+\([^()]*\)/g);
  if (gradientColors) alphas.push(Math.min(...gradientColors.map(parseCssAlpha)));
  const hasUnknownPixels = /^(video|iframe)$/.test(element.localName) || style.backdropFilter.includes("blur(");
  return Math.max(hasUnknownPixels ? UNKNOWN_ALPHA : 0, ...alphas);
}

/** The text nodes that `element` lays out in its own lines. @param {Fields} element @returns {Fields[]} */
function getInlineTextNodes(element) {
  if (/^(select|textarea|svg|style|script)$/.test(element.localName)) return [];
  return Array.from(element.childNodes).flatMap((/** @type {Fields} */ node) => {
    if (node.nodeType === node.TEXT_NODE || node.localName === "br") return [node];
    return node.nodeType === node.ELEMENT_NODE && isVisibleInline(node) ? getInlineTextNodes(node) : [];
  });
}

/** @param {Fields} element */
function isVisibleInline(element) {
  const style = host.getComputedStyle(element);
  return style.display === "inline" && style.visibility === "visible" && Number(style.opacity) >= MIN_VISIBLE_ALPHA;
}

/** @param {Fiber} fiber @returns {string} */
function getElementText(fiber) {
  const element = fiber.stateNode;
  if (element.localName === "select") return Array.from(element.selectedOptions, (option) => option.label).join(", ");
  if (element.localName === "input") return /^(button|submit|reset)$/.test(element.type) ? element.value : "";
  // biome-ignore lint/performance/useDomNodeTextContent: textContent includes text that is not rendered
  if (getProps(fiber).dangerouslySetInnerHTML) return element.innerText ?? "";
  if (/^(text|tspan)$/.test(element.localName)) return element.textContent;
  const text = getInlineTextNodes(element)
    .map((node) => node.data ?? "\n")
    .join("");
  return text.trim() ? text : "";
}

/** The text of a form control's `<label>`. @param {Fields} element @returns {string | undefined} */
function getElementLabel(element) {
  const label = element.labels?.[0];
  return (
    label &&
    getInlineTextNodes(label)
      .map((node) => node.data ?? " ")
      .join("")
      .trim()
  );
}

/** Calls `action` while hit testing also finds elements with `pointer-events: none`, which still cover others.
 * @template T @param {View[]} views @param {(scene: Scene) => T} action @returns {T} */
function withWebScene(views, action) {
  const document = host.document;
  const getStyle = memoize((/** @type {Fields} */ element) => host.getComputedStyle(element));
  const elements = Array.from(document.body.querySelectorAll("*"));
  const untouchable = new Set(elements.filter((element) => getStyle(element).pointerEvents === "none"));
  const sheet = new host.CSSStyleSheet();
  // An important declaration in a layer overrides those outside layers, whatever their specificity.
  sheet.replaceSync("@layer { * { pointer-events: auto !important } }");
  if (untouchable.size > 0) document.adoptedStyleSheets.push(sheet);
  try {
    return action(createWebScene(views, getStyle, untouchable));
  } finally {
    if (untouchable.size > 0) document.adoptedStyleSheets.pop();
  }
}

/** @param {View[]} views @param {(element: Fields) => Fields} getStyle @param {Set<unknown>} untouchable @returns {Scene} */
function createWebScene(views, getStyle, untouchable) {
  const document = host.document;
  const viewport = { x: 0, y: 0, width: host.innerWidth, height: host.innerHeight };
  const viewsByElement = new Map(views.map((view) => [view.fiber.stateNode, view]));
  /** @type {(element: Fields | null) => View | undefined} */
  const findView = (element) => (element ? viewsByElement.get(element) || findView(element.parentElement) : undefined);
  /** @type {(element: Fields | null) => number} */
  const getOpacity = memoize((element) =>
    element ? Number(getStyle(element).opacity) * getOpacity(element.parentElement) : 1,
  );
  /** @type {(element: Fields) => Frame | undefined} */
  const getClip = memoize((element) => {
    const position = getStyle(element).position;
    const container = position === "absolute" ? (element.offsetParent ?? element.parentElement) : element.parentElement;
    if (position === "fixed" || !container || container === document.body) return viewport;
    const clip = getClip(container);
    const style = getStyle(container);
    if (!clip || style.overflow === "visible" || /^(inline|contents)$/.test(style.display)) return clip;
    const box = container.getBoundingClientRect();
    const horizontal = style.overflowX === "visible" ? clip : box;
    const vertical = style.overflowY === "visible" ? clip : box;
    return intersectFrames(clip, { x: horizontal.x, y: vertical.y, width: horizontal.width, height: vertical.height });
  });
  const getLayer = memoize((/** @type {Fields} */ element) => {
    const box = toFrame(element.getBoundingClientRect());
    return {
      view: findView(element),
      frame: intersectFrames(box, getClip(element)) || box,
      alpha: getElementAlpha(element, getStyle(element)) * getOpacity(element),
      receivesTouches: !untouchable.has(element),
    };
  });
  /** @param {Fields} element @param {Point} point @returns {Layer} */
  const getLayerAtPoint = (element, point) => {
    const layer = getLayer(element);
    const style = getStyle(element);
    const opacity = getOpacity(element);
    const sample = opacity > 0 && sampleImage(element, style, point, layer.receivesTouches);
    if (sample && sample.alpha * opacity > layer.alpha) {
      const frame = intersectFrames(sample.frame, layer.frame) || layer.frame;
      return Object.assign({}, layer, { alpha: sample.alpha * opacity, frame });
    }
    // The bounding box of a link that wraps includes the text around it.
    const lines = style.display === "inline" ? Array.from(element.getClientRects(), toFrame) : [];
    const line = lines.length > 1 && lines.find((frame) => containsPoint(frame, point));
    return line ? Object.assign({}, layer, { frame: line }) : layer;
  };
  const getTextNodes = memoize((/** @type {View} */ view) =>
    view.kind === "text" ? getInlineTextNodes(view.fiber.stateNode).filter((node) => node.data?.trim()) : [],
  );
  const isBoxless = (/** @type {Fields} */ element) => getStyle(element).display === "contents";
  const boxlessViews = views.filter((view) => view.text && isBoxless(view.fiber.stateNode));
  /** @type {(element: Fields) => Fields} */
  const findBox = (element) => (isBoxless(element) ? findBox(element.parentElement) : element);
  /** Hit testing omits an element with `display: contents`, whose text is drawn in an ancestor's `box`.
   * @param {Fields} box @param {Point} point @returns {Layer[]} */
  const getBoxlessLayers = (box, point) =>
    boxlessViews.flatMap((view) => {
      const element = view.fiber.stateNode;
      if (!view.frame || !containsPoint(view.frame, point) || findBox(element) !== box) return [];
      return [{ view, frame: view.frame, alpha: 0, receivesTouches: !untouchable.has(element) }];
    });
  return {
    screenFrame: viewport,
    getClip: (view) => getClip(view.fiber.stateNode),
    getContentFrames: (view) => {
      const element = view.fiber.stateNode;
      // The box of a text is often far wider than its lines.
      const ranges = getTextNodes(view).map(createContentRange);
      return (ranges.length > 0 ? ranges : [element]).flatMap((source) => Array.from(source.getClientRects(), toFrame));
    },
    getOpacity: (view) => {
      const element = view.fiber.stateNode;
      if (getStyle(element).visibility !== "visible") return 0;
      const textNodes = getTextNodes(view);
      if (textNodes.length > 0 && textNodes.every((node) => isTextTransparent(node, getStyle))) return 0;
      // A styled switch or picker is a transparent form control above its drawing.
      return getOpacity(/^(input|select)$/.test(element.localName) ? element.parentElement : element);
    },
    getLayers: (point) =>
      document
        .elementsFromPoint(point.x, point.y)
        .flatMap((/** @type {Fields} */ element) => [
          ...getBoxlessLayers(element, point),
          getLayerAtPoint(element, point),
        ]),
    getVisibleText: (view, _bounds, isCovered) => {
      const element = view.fiber.stateNode;
      if (!view.text || getProps(view.fiber).dangerouslySetInnerHTML) return undefined;
      const style = getStyle(element);
      const clipsText = style.overflow !== "visible" && !/^(inline|contents)$/.test(style.display);
      const clip = clipsText ? intersectFrames(getClip(element), view.frame) : getClip(element);
      return clip && getUnclippedText(element, clip, getStyle, isCovered);
    },
  };
}
