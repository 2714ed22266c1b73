// The Scene of an iOS or Android app, computed from React's tree by the rules of React Native's renderer.

/** Hosts that are presented above the app, and whose descendants are measured from the host's own origin. */
const PRESENTED_HOST = /ModalHostView$|^RNSModalScreen$|^RNSFullWindowOverlay$/;
/** Hosts that are known to stop a touch. Any other native component may have its own hit test. */
const TOUCHABLE_HOST = /^RCT(View|Text|ImageView)$|ScrollView$/;
/** In points. A span's position is interpolated, so a touch this close to a link may press it. */
const LINK_MARGIN = 12;

/** @param {View} view */
function isPresented(view) {
  return !isWeb && PRESENTED_HOST.test(view.fiber.type);
}

/** Whether the app has a window on a part of the screen, whose position React Native does not report. */
function isWindowed() {
  if (isWeb) return false;
  const getSizeArea = (/** @type {string} */ name) => getArea(requireLibrary("Utilities/Dimensions").get(name));
  // Android's window excludes the system bars.
  return getSizeArea("window") < getSizeArea("screen") * (getPlatformName() === "ios" ? 0.99 : 0.7);
}

/** A `Text` inside another, which has no native view and so no measured frame. @param {View} view */
function isNestedText(view) {
  return view.fiber.type === "RCTVirtualText";
}

/** Moves each frame from the coordinates of `measureInWindow` to the screen's. @param {View[]} views */
function convertToScreenCoordinates(views) {
  const size = getScreenSize();
  const isIos = getPlatformName() === "ios";
  const statusBarHeight = isIos ? 0 : requireLibrary("Components/StatusBar/StatusBar")?.currentHeight || 0;
  /** @type {(view: View, frame: Frame) => Point} */
  const getRootOffset = (view, frame) => {
    const isFullHeight = frame.height >= size.height - 1;
    // Android leaves the status bar out, unless the app is drawn under it.
    if (!isPresented(view)) return { x: 0, y: isFullHeight ? -frame.y : statusBarHeight };
    if (!isIos) return { x: 0, y: isFullHeight ? 0 : statusBarHeight };
    // An iPhone's sheet ends at the bottom of the screen. An iPad's is narrower than the screen, and centered.
    const x = (size.width - frame.width) / 2;
    return { x, y: (size.height - frame.height) / (x >= 1 ? 2 : 1) };
  };
  /** @type {Map<View | undefined, Point>} */
  const offsets = new Map();
  views.forEach((view) => {
    const { frame, parent } = view;
    const offset = offsets.get(parent) || (frame && getRootOffset(view, frame));
    if (offset) offsets.set(view, offset);
    if (!frame || !offset) return;
    // A presented host itself is measured at its position in its React parent, which is not where it is shown.
    const origin = isPresented(view) ? { x: 0, y: 0 } : frame;
    view.frame = { x: origin.x + offset.x, y: origin.y + offset.y, width: frame.width, height: frame.height };
  });
}

/** The current values of `Animated` nodes and Reanimated styles, which change without a render. @param {any} style @returns {Fields} */
function getAnimatedStyle(style) {
  if (Array.isArray(style)) return Object.assign({}, ...style.map(getAnimatedStyle));
  if (style?.viewDescriptors) {
    const updater = style.initial?.updater;
    // It is the first render's worklet, so a primitive that it captured may be out of date. A shared value is not.
    const isCurrent = Object.values(updater?.__closure || {}).every((captured) => Object(captured) === captured);
    const opacity = isCurrent && tryCall(() => updater().opacity);
    // `withTiming` and `withSpring` return an animation.
    const value = opacity?.toValue ?? opacity;
    return typeof value === "number" ? { opacity: value } : {};
  }
  return style?.opacity?.__getValue ? { opacity: style.opacity.__getValue() } : {};
}

/** @param {View} view @returns {Fields} */
function getNativeStyle(view) {
  const props = getProps(view.fiber);
  const animated = view.owners.map((owner) => getAnimatedStyle(getProps(owner).style));
  return Object.assign({ pointerEvents: props.pointerEvents }, flattenStyle(props.style), ...animated);
}

/** Otherwise the renderer moves the view's children into its parent. @param {View} view @param {Fields} style */
function formsStackingContext(view, style) {
  const props = getProps(view.fiber);
  return Boolean(
    view.fiber.type !== "RCTView" ||
      props.collapsable === false ||
      props.accessible ||
      props.nativeID ||
      Object.keys(props).some((name) => /^on(Touch|Responder|Pointer|\w+ShouldSet|Click)/.test(name) && props[name]) ||
      props.accessibilityViewIsModal ||
      props.accessibilityElementsHidden ||
      (props.importantForAccessibility ?? "auto") !== "auto" ||
      /^(none|box-only)$/.test(style.pointerEvents) ||
      (style.opacity ?? 1) !== 1 ||
      style.transform ||
      style.shadowColor ||
      Number.isFinite(style.zIndex) ||
      /hidden|scroll/.test(style.overflow),
  );
}

/** Bottom first: siblings by `zIndex`, then presented hosts. @param {View[]} views @param {(view: View) => Fields} getStyle */
function sortByPaintOrder(views, getStyle) {
  /** @type {View[]} */
  const sorted = [];
  const isContext = memoize((/** @type {View} */ view) => formsStackingContext(view, getStyle(view)));
  /** @type {(view: View) => View[]} */
  const flattenChildren = (view) =>
    view.children.flatMap((child) => (isContext(child) ? [child] : [child].concat(flattenChildren(child))));
  const getZIndex = (/** @type {View} */ view) => getStyle(view).zIndex || 0;
  /** @param {View} view */
  const append = (view) => {
    sorted.push(view);
    if (view.parent && !isContext(view)) return;
    flattenChildren(view)
      .sort((first, second) => getZIndex(first) - getZIndex(second) || first.id - second.id)
      .forEach(append);
  };
  const rootViews = views.filter((view) => !view.parent);
  rootViews.filter((view) => !isPresented(view)).forEach(append);
  rootViews.filter(isPresented).forEach(append);
  return sorted;
}

/** The rotation about the x and y axes that a style's `transform` adds, in degrees. @param {Fields} style */
function getFlipDegrees(style) {
  const steps = Array.isArray(style.transform) ? style.transform : [];
  const angles = steps.map((step) => String(step.rotateY ?? step.rotateX ?? "0deg"));
  return angles.reduce((sum, angle) => sum + parseFloat(angle) * (angle.endsWith("rad") ? 180 / Math.PI : 1), 0);
}

/** Also sets the frame of each link in a paragraph. @param {View[]} views @returns {Scene} */
function createNativeScene(views) {
  const size = getScreenSize();
  const screenFrame = { x: 0, y: 0, width: size.width, height: size.height };
  const isIos = getPlatformName() === "ios";
  const processColor = requireLibrary("StyleSheet/processColor");
  const getStyle = memoize(getNativeStyle);
  /** @param {unknown} color */
  const getColorAlpha = (color) => {
    const processed = color ? processColor(color) : undefined;
    // A PlatformColor is an object.
    return typeof processed === "number" ? (processed >>> 24) / 255 : Number(Boolean(processed));
  };
  /** @type {(view: View | undefined) => number} */
  const getOpacity = memoize((view) => {
    if (!view) return 1;
    const style = getStyle(view);
    const facesAway = style.backfaceVisibility === "hidden" && Math.cos((getFlipDegrees(style) * Math.PI) / 180) < 0;
    return facesAway ? 0 : (style.opacity ?? 1) * getOpacity(view.parent);
  });
  /** @type {(view: View) => Frame | undefined} */
  const getClip = memoize((view) => {
    const { parent } = view;
    if (!parent) return screenFrame;
    return clipsChildren(parent) && parent.frame ? intersectFrames(getClip(parent), parent.frame) : getClip(parent);
  });
  /** @type {(view: View) => boolean} */
  const isTouchEnabled = memoize(
    (view) =>
      !view.parent || (isTouchEnabled(view.parent) && !/^(none|box-only)$/.test(getStyle(view.parent).pointerEvents)),
  );
  /** @param {View} view */
  const receivesTouches = (view) => {
    const style = getStyle(view);
    // The renderer creates no native view for one that only affects layout.
    const isMounted =
      formsStackingContext(view, style) || style.backgroundColor || style.borderWidth || getProps(view.fiber).testID;
    return (
      Boolean(isMounted) &&
      (isInteractive(view) || TOUCHABLE_HOST.test(view.fiber.type)) &&
      !/none$/.test(style.pointerEvents) &&
      isTouchEnabled(view) &&
      (!isIos || getOpacity(view) >= MIN_VISIBLE_ALPHA)
    );
  };
  /** @param {View} view */
  const getAlpha = (view) => {
    const style = getStyle(view);
    const gradientColors = /Gradient/.test(view.fiber.type) && getProps(view.fiber).colors;
    const hasUnknownPixels =
      /Image|Blur|WebView|Video/.test(view.fiber.type) || style.backgroundImage || style.experimental_backgroundImage;
    // The colors of a gradient's host are ARGB integers already.
    const gradientAlpha = Array.isArray(gradientColors)
      ? Math.min(...gradientColors.map((color) => color >>> 24)) / 255
      : 0;
    const acceptsTouches = isTouchEnabled(view) && !/none$/.test(style.pointerEvents);
    const unknownAlpha = view.kind === "image" ? getUnreadableImageAlpha(acceptsTouches) : UNKNOWN_ALPHA;
    return Math.max(getColorAlpha(style.backgroundColor), gradientAlpha, hasUnknownPixels ? unknownAlpha : 0);
  };
  /** Whether a text's `color` is transparent, and no span inside it has a visible one. @param {View} view */
  const hasTransparentText = (view) => {
    const { color, textShadowColor } = getStyle(view);
    if (view.kind !== "text" || !color || textShadowColor || getColorAlpha(color) >= MIN_VISIBLE_ALPHA) return false;
    const hasVisibleColor = (/** @type {Fiber} */ fiber) =>
      getColorAlpha(flattenStyle(getProps(fiber).style).color) >= MIN_VISIBLE_ALPHA;
    return findFibers(hasVisibleColor, [view.fiber]).length === 0;
  };
  const getGlyphs = memoize(layOutGlyphs);
  const findParagraph = (/** @type {View} */ view) => findClosestView(view, (outer) => !isNestedText(outer)) || view;
  const getContentFrames = memoize((/** @type {View} */ view) => {
    if (isNestedText(view)) return getSpanFrames(getGlyphs(findParagraph(view)) || [], view.fiber);
    return view.frame ? [view.frame] : [];
  });
  views.filter(isNestedText).forEach((view) => {
    const frames = getContentFrames(view);
    view.frame = frames.length > 0 ? getBoundingFrame(frames) : undefined;
  });
  /** @param {View} view @param {Frame[]} frames @returns {Layer[]} */
  const createClippedLayers = (view, frames) =>
    frames
      .flatMap((frame) => intersectFrames(frame, getClip(view)) || [])
      .map((frame) => ({
        view,
        frame,
        alpha: getAlpha(view) * getOpacity(view),
        receivesTouches: receivesTouches(view),
      }));
  /** Where a touch may press `link`: anywhere in its paragraph, if that is not measured. @param {View} link */
  const createMarginLayers = (link) => {
    const paragraph = findParagraph(link);
    const widen = (/** @type {Frame} */ frame) =>
      Object.assign({}, frame, { x: frame.x - LINK_MARGIN, width: frame.width + 2 * LINK_MARGIN });
    const frames = getGlyphs(paragraph) ? getContentFrames(link).map(widen) : getContentFrames(paragraph);
    const inParagraph = frames.flatMap((frame) => intersectFrames(frame, paragraph.frame) || []);
    return createClippedLayers(link, inParagraph).map((layer) => Object.assign(layer, { alpha: 0 }));
  };
  /** @param {View} view @returns {Layer[]} */
  const createLayers = (view) => {
    if (view.kind === "modal") return [{ view, frame: screenFrame, alpha: 1, receivesTouches: true }];
    const margins = view.children.filter(isNestedText).flatMap(createMarginLayers);
    return createClippedLayers(view, getContentFrames(view)).concat(margins);
  };
  const layers = sortByPaintOrder(views, getStyle).flatMap(createLayers).reverse();
  const getShapes = memoize((/** @type {View} */ view) => collectFilledShapes(view, getColorAlpha));
  /** @param {Layer} layer @param {Layer[]} lowerLayers @param {Point} point @returns {Layer} */
  const getLayerAtPoint = (layer, lowerLayers, point) => {
    const { view } = layer;
    if (!view || !SVG_VIEW_HOST.test(view.fiber.type)) return layer;
    // Most drawings are above nothing but their ancestors, which they cannot cover.
    const mayCover = lowerLayers.some((lower) => lower.view && !isWithin(view, lower.view));
    const sample = mayCover && sampleShapes(getShapes(view), point);
    if (!sample || sample.alpha * getOpacity(view) <= layer.alpha) return layer;
    const frame = intersectFrames(sample.frame, layer.frame) || layer.frame;
    return Object.assign({}, layer, { alpha: sample.alpha * getOpacity(view), frame });
  };
  const isTransparentRun = memoize((/** @type {Fiber[]} */ hosts) => {
    const { color, textShadowColor } = getInheritedStyle(hosts);
    return Boolean(color) && !textShadowColor && getColorAlpha(color) < MIN_VISIBLE_ALPHA;
  });
  /** @type {Scene["getVisibleText"]} */
  const getVisibleText = (view, bounds, isCovered) => {
    const paragraph = findParagraph(view);
    const { frame } = paragraph;
    if (!view.text || !frame || !/^RCT\w*Text$/.test(paragraph.fiber.type)) return undefined;
    const style = getStyle(paragraph);
    const mayHideWords =
      isCovered ||
      getProps(paragraph.fiber).numberOfLines > 0 ||
      (style.height ?? style.maxHeight ?? style.flex) !== undefined ||
      getArea(bounds) < getArea(frame) - 1 ||
      collectTextRuns(paragraph.fiber, []).some((run) => isTransparentRun(run.hosts));
    const glyphs = mayHideWords && getGlyphs(paragraph);
    /** @param {Glyph[]} wordGlyphs */
    const isDisplayed = (wordGlyphs) => {
      const frames = wordGlyphs.flatMap((glyph) => (!isTransparentRun(glyph.hosts) && glyph.frame) || []);
      if (frames.length < wordGlyphs.length) return false;
      const isClipped = frames.some((part) => part.width > 0 && !containsPoint(bounds, getCenter(part)));
      return !isClipped && !(frames.length > 0 && isCovered?.(getCenter(frames[frames.length >> 1])));
    };
    return glyphs ? getDisplayedText(view.fiber, glyphs, isDisplayed) : undefined;
  };
  return {
    screenFrame,
    getClip,
    getContentFrames,
    getOpacity: (view) => (hasTransparentText(view) ? 0 : getOpacity(view)),
    getLayers: (point) =>
      layers
        .filter((layer) => containsPoint(layer.frame, point))
        .map((layer, index, all) => getLayerAtPoint(layer, all.slice(index + 1), point)),
    getVisibleText,
  };
}
