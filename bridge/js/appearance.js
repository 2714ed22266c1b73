// The appearance of the visible views, for the comparison of a screen between two commits.

const TEXT_PROPERTIES = ["color", "fontFamily", "fontSize", "fontStyle", "fontWeight", "textDecorationLine"];
const BOX_PROPERTIES = ["backgroundColor", "backgroundImage", "boxShadow", "borderColor", "borderWidth"];
const SECONDARY_PROPERTIES = ["borderRadius", "opacity", "transform"];
/** The computed values of a property that paints nothing. */
const INITIAL_VALUE = /^(|none|normal|0|0px|transparent|rgba\(0, 0, 0, 0\)|matrix\(1, 0, 0, 1, 0, 0\))$/;
const MAX_PROPERTY_LENGTH = 200;
/** In points: the tallest status bar of an iPhone, and its home indicator or Android's gesture bar. */
const MAX_STATUS_BAR_HEIGHT = 62;
const HOME_INDICATOR_HEIGHT = 24;
/** After this many calls `Math.random` is uniform again, so that rejection sampling terminates. */
const MAX_BIASED_CALL_COUNT = 5000;

/** @param {View} view @param {string[]} names @returns {Record<string, string>} */
function readStyleProperties(view, names) {
  const style = isWeb ? host.getComputedStyle(view.fiber.stateNode) : getNativeStyle(view);
  /** @type {Record<string, string>} */
  const properties = {};
  names.forEach((name) => {
    const value = typeof style[name] === "object" ? toJson(toPlainData(style[name], 3)) : String(style[name] ?? "");
    const isInitial = name === "opacity" ? value === "" || value === "1" : INITIAL_VALUE.test(value);
    // Each commit is served from its own port and directory, so only the file name of a URL is kept.
    const portableValue = value.replace(/url\("http[^"]*(\/|%2F)([^"?&]*)[^"]*"\)/g, "url($2)");
    if (!isInitial) properties[name] = portableValue.slice(0, MAX_PROPERTY_LENGTH);
  });
  if (isWeb && !properties.borderWidth) delete properties.borderColor;
  return properties;
}

/** Whether the view draws pixels that its properties do not describe. @param {View} view */
function isGraphic(view) {
  if (view.kind === "image" || /^(svg|canvas|video|iframe|RNSVGSvgView\w*)$/.test(view.fiber.type)) return true;
  return !isWeb && view.kind === "view" && view.children.length === 0 && !/^(RCTView$|RNS)/.test(view.fiber.type);
}

/** `undefined` for a view that paints nothing itself. @param {View} view @param {number} scale */
function describeAppearance(view, scale) {
  const value = describeValue(view) || toText(getProps(view.fiber).placeholder);
  const text = [view.text.trim(), view.icon, value].filter(Boolean).join(" ");
  const style = readStyleProperties(view, text ? BOX_PROPERTIES.concat(TEXT_PROPERTIES) : BOX_PROPERTIES);
  const kind = isGraphic(view) ? "graphic" : view.kind === "input" ? "field" : text ? "text" : "box";
  if (kind === "box" && Object.keys(style).length === 0) return undefined;
  return {
    kind,
    text: truncateText(text),
    style: Object.assign(style, readStyleProperties(view, SECONDARY_PROPERTIES)),
    frame: toPixels(view.visibleFrame, scale)?.map(Math.round),
  };
}

/** The frames in which the operating system draws: its bars, the soft keyboard and the caret. @param {View[]} views */
function listSystemFrames(views) {
  const focusedFields = views.filter((view) => view.kind === "input" && isFocused(view));
  const frames = focusedFields.map((view) => view.visibleFrame).concat([getKeyboardFrame()]);
  if (isWeb) return frames;
  const { width, height } = getScreenSize();
  const statusBarHeight = requireLibrary("Components/StatusBar/StatusBar")?.currentHeight || MAX_STATUS_BAR_HEIGHT;
  return frames.concat([
    { x: 0, y: 0, width, height: statusBarHeight },
    { x: 0, y: height - HOME_INDICATOR_HEIGHT, width, height: HOME_INDICATOR_HEIGHT },
  ]);
}

/** Whether an image or a font is still loading. Neither is a request that the probe captures. */
function isLoadingAssets() {
  if (!isWeb) return false;
  const isLoading = (/** @type {Fields} */ image) => !image.complete && image.loading !== "lazy";
  return host.document.fonts.status === "loading" || Array.from(host.document.images).some(isLoading);
}

methods.getLoadState = () => ({ isLoadingAssets: isLoadingAssets(), isLoadingBundle: lazyBundles.pendingCount > 0 });

/** @returns {Promise<Fields>} */
function sampleAppearance() {
  return surveyViews().then((views) => {
    const scale = getScreenSize().scale;
    const visibleViews = views.filter((view) => view.visibleFrame);
    return {
      elements: visibleViews.map((view) => describeAppearance(view, scale)).filter(Boolean),
      systemFrames: listSystemFrames(visibleViews)
        .filter(Boolean)
        .map((frame) => toPixels(frame, scale)?.map(Math.round)),
      utcOffsetSeconds: -60 * new Date().getTimezoneOffset(),
      hasNativeOverlay: Boolean(tryCall(describeNativeOverlay)),
    };
  });
}

/** A web page's latest sample, until something happens that can change it. @type {Promise<Fields> | undefined} */
let cachedAppearance;
let isObservingPage = false;

function observePage() {
  const invalidate = () => {
    cachedAppearance = undefined;
  };
  const options = { subtree: true, childList: true, attributes: true, characterData: true };
  new host.MutationObserver(invalidate).observe(host.document, options);
  host.document.fonts.addEventListener("loadingdone", invalidate);
  ["scroll", "load", "input", "focusin", "focusout", "animationstart", "transitionrun"].forEach((type) => {
    host.document.addEventListener(type, invalidate, true);
  });
  isObservingPage = true;
}

/** A survey of a large page takes half a second, so with `mayReuse` an idle page is not surveyed again. */
methods.appearance = (input) => {
  if (!isWeb) return sampleAppearance();
  if (!isObservingPage) observePage();
  const isAnimated = hasRunningAnimation();
  const sample = (input.mayReuse && !isAnimated && cachedAppearance) || sampleAppearance();
  cachedAppearance = isAnimated ? undefined : sample;
  return sample;
};

/** Restricts `Math.random` to the lowest or the highest third of its range, once per run.
 * @param {"low" | "high" | "none" | undefined} bias */
function biasRandom(bias) {
  const original = host.Math.random;
  if ((bias !== "low" && bias !== "high") || original.isProbed) return;
  let callCount = 0;
  const random = () =>
    ++callCount > MAX_BIASED_CALL_COUNT ? original() : (original() + (bias === "high" ? 2 : 0)) / 3;
  host.Math.random = Object.assign(random, { isProbed: true });
}

methods.biasRandom = biasRandom;
