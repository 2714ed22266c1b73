// The views of the app: their kinds, text and frames. Frames leave here in the device's pixels.

/**
 * A host element. `owners` are the components for which it is the first one. A modal or portal has no `parent`.
 * visibility.js sets `visibleFrame` (the unclipped part of a visible view's frame) and the fields after it.
 * @typedef {{id: number, fiber: Fiber, parent?: View, children: View[], depth: number, owners: Fiber[], kind: string,
 *   text: string, icon?: string, tapDismissesKeyboard: boolean, frame?: Frame, visibleFrame?: Frame, point?: Point,
 *   visibleText?: string, receiver?: View, isBlocked?: boolean, obstruction?: View, hiddenReason?: HiddenReason}} View
 */

const BUTTON_ROLE = /^(button|link|tab|menuitem|option|checkbox|radio)$/;
/** Icon fonts use Unicode's private use areas. */
const ICON_GLYPHS = /[\ue000-\uf8ff]|[\udb80-\udbff][\udc00-\udfff]/g;

/** @param {Fiber} fiber @param {string} text @returns {string} */
function getViewKind(fiber, text) {
  const props = getProps(fiber);
  if (fiber.type === "select") return "select";
  if (/Switch$/.test(fiber.type) || ["checkbox", "radio"].includes(props.type)) return "switch";
  if (fiber.type === "input" && /^(button|submit|reset|image)$/.test(props.type)) return "button";
  if (/TextInput|^input$|^textarea$/.test(fiber.type)) return "input";
  if (isWeb ? String(props["aria-modal"]) === "true" : /ModalHostView$|^RNSModalScreen$/.test(fiber.type))
    return "modal";
  const overflow = isWeb && host.getComputedStyle(fiber.stateNode).overflow;
  if (/ScrollView$/.test(fiber.type) || /auto|scroll/.test(overflow)) return "scroll";
  const isButtonHost = /GestureHandlerButton|^(a|button|summary)$/.test(fiber.type);
  if (props.onClick || props.isPressable || isButtonHost || (isWeb && BUTTON_ROLE.test(props.role))) return "button";
  if (/Image|^img$/.test(fiber.type)) return "image";
  return fiber.type === "RCTText" || text ? "text" : "view";
}

/** @param {Fiber} fiber @returns {string} */
function getViewText(fiber) {
  if (isWeb) return getElementText(fiber);
  // The platform draws a native stack's header from these props.
  if (fiber.type === "RNSScreenStackHeaderConfig") return getProps(fiber).hidden ? "" : toText(getProps(fiber).title);
  return /^RCT\w*Text$/.test(fiber.type) ? collectText(fiber) : "";
}

/** The name of the icon that a host draws as a glyph of `text` or as SVG. @param {Fiber} fiber @param {string} text */
function getIconName(fiber, text) {
  const hasGlyph = (/** @type {string} */ candidate) => candidate.search(ICON_GLYPHS) >= 0;
  const isSvg = /^(svg|RNSVGSvgView\w*)$/.test(fiber.type);
  if (!isSvg && !hasGlyph(text)) return undefined;
  const glyphFiber = (!isSvg && findFibers((inner) => hasGlyph(getDirectText(inner)), [fiber])[0]) || fiber;
  const isIcon = (/** @type {Fiber} */ owner) => !isSvg || /Icon/.test(getComponentName(owner) || "");
  const named = findAncestorFiber(glyphFiber, (owner) => typeof getProps(owner).name === "string" && isIcon(owner), 8);
  if (named) return getProps(named).name;
  return isSvg ? undefined : "unnamed";
}

/** The screens of a native stack below its top one, which the platform does not show. @param {Fiber} stack */
function findLowerScreens(stack) {
  /** @type {Fiber[]} */
  const screens = [];
  walkFibers(listChildFibers(stack), true, (fiber) => {
    if (!isHost(fiber)) return true;
    if (!isSubtreeExcluded(fiber)) screens.push(fiber);
    return undefined;
  });
  return screens.slice(0, -1);
}

/** Parents first. @returns {View[]} */
function collectViews() {
  /** @type {View[]} */
  const views = [];
  const lowerScreens = new Set();
  /** @type {{parent?: View, depth: number, owners: Fiber[], isInText: boolean, tapDismissesKeyboard: boolean}} */
  const rootContext = { depth: 0, owners: [], isInText: false, tapDismissesKeyboard: false };
  walkFibers(listRootFibers(), rootContext, (fiber, context) => {
    if (isSubtreeExcluded(fiber) || lowerScreens.has(fiber)) return undefined;
    if (fiber.tag === HOST_PORTAL) return Object.assign({}, context, { parent: undefined, isInText: false });
    if (!isHost(fiber)) {
      return getComponentName(fiber) ? Object.assign({}, context, { owners: context.owners.concat([fiber]) }) : context;
    }
    if (fiber.type === "RNSScreenStack") findLowerScreens(fiber).forEach(lowerScreens.add, lowerScreens);
    const props = getProps(fiber);
    const text = getViewText(fiber);
    const kind = getViewKind(fiber, text);
    const isSpan = context.isInText && kind === "text" && (!isWeb || isVisibleInline(fiber.stateNode));
    if (isSpan && !props["data-testid"]) return context;
    const parent = PRESENTED_HOST.test(fiber.type) ? undefined : context.parent;
    // While the keyboard is shown, such a ScrollView captures a tap on any React descendant but a text field.
    const capturesTaps = !isWeb && kind === "scroll" && (props.keyboardShouldPersistTaps || "never") === "never";
    const tapDismissesKeyboard = context.tapDismissesKeyboard || capturesTaps;
    /** @type {View} */
    const view = {
      id: views.length,
      fiber,
      parent,
      children: [],
      depth: context.depth,
      owners: context.owners,
      kind,
      text: text.replace(ICON_GLYPHS, ""),
      icon: getIconName(fiber, text),
      tapDismissesKeyboard: tapDismissesKeyboard && kind !== "input",
    };
    views.push(view);
    parent?.children.push(view);
    if (kind === "select") return undefined;
    return { parent: view, depth: view.depth + 1, owners: [], isInText: text !== "", tapDismissesKeyboard };
  });
  return views;
}

/** @param {View} view @returns {Promise<void> | undefined} */
function measureView(view) {
  const node = view.fiber.stateNode;
  /** @type {(x: number, y: number, width: number, height: number) => void} */
  const setFrame = (x, y, width, height) => {
    if (Number.isFinite(width)) view.frame = { x, y, width, height };
  };
  if (isWeb) {
    const isBoxless = view.text !== "" && host.getComputedStyle(node).display === "contents";
    view.frame = toFrame((isBoxless ? createContentRange(node) : node).getBoundingClientRect());
  } else if (node.node && host.nativeFabricUIManager) {
    host.nativeFabricUIManager.measureInWindow(node.node, setFrame);
  } else if (node.measureInWindow) {
    // The old architecture answers later, and for a flattened view never.
    return new Promise((resolve) => {
      node.measureInWindow((/** @type {[number, number, number, number]} */ ...box) => resolve(setFrame(...box)));
    });
  }
  return undefined;
}

/** In points. @returns {{width: number, height: number, scale: number}} */
function getScreenSize() {
  if (isWeb) return { width: host.innerWidth, height: host.innerHeight, scale: host.devicePixelRatio };
  return requireLibrary("Utilities/Dimensions").get("screen");
}

function getSizeInPixels() {
  const size = getScreenSize();
  return [size.width * size.scale, size.height * size.scale];
}

/** Every view that is laid out, with its frame and visibility. @returns {Promise<View[]>} */
function surveyViews() {
  // The first pass finds the paragraphs whose lines have to be measured.
  return resolveViews().then((views) => (pendingTextTags.length > 0 ? waitForTextLines().then(resolveViews) : views));
}

/** @returns {Promise<View[]>} */
function resolveViews() {
  // Roots can be missing for a moment after a navigation.
  return Promise.resolve(listRootFibers().length > 0 ? undefined : sleep(300)).then(() => {
    const views = collectViews();
    const pending = views.map(measureView).filter(Boolean);
    const resolveAll = () => {
      if (!isWeb) convertToScreenCoordinates(views);
      const keyboard = getKeyboardFrame();
      withScene(views, (scene) => views.map((view) => resolveVisibility(scene, view, keyboard)));
      return views;
    };
    return pending.length > 0 ? Promise.race([Promise.all(pending), sleep(500)]).then(resolveAll) : resolveAll();
  });
}

/** @param {Frame | undefined} frame @param {number} scale */
function toPixels(frame, scale) {
  return frame && [frame.x, frame.y, frame.width, frame.height].map((length) => length * scale);
}

/** @param {unknown} value */
function toText(value) {
  return truncateText(String(value ?? ""));
}

/** @param {View} view */
function isDisabled(view) {
  const props = getProps(view.fiber);
  const isAriaDisabled = String(props["aria-disabled"]) === "true" || props.accessibilityState?.disabled;
  return Boolean(props.disabled || isAriaDisabled || props.editable === false || props.readOnly);
}

/** @param {View} view @param {"checked" | "selected"} name */
function hasState(view, name) {
  const props = getProps(view.fiber);
  return String(props[`aria-${name}`] ?? props.accessibilityState?.[name]) === "true";
}

/** @type {WeakMap<object, number>} */
const viewKeys = new WeakMap();
let lastViewKey = 0;

/** A number that identifies the host element across surveys. @param {View} view */
function getViewKey(view) {
  const instance = view.fiber.stateNode.canonical || view.fiber.stateNode;
  if (!viewKeys.has(instance)) viewKeys.set(instance, ++lastViewKey);
  return viewKeys.get(instance);
}

/** @param {View} view @param {number} scale @param {boolean} canScrollPage @returns {Fields} */
function describeView(view, scale, canScrollPage) {
  const props = getProps(view.fiber);
  const testID = props.testID ?? props["data-testid"];
  return {
    id: view.id,
    key: getViewKey(view),
    parent: view.parent?.id,
    depth: view.depth,
    kind: view.kind,
    components: view.owners.map(getComponentName),
    text: truncateText(view.text),
    visibleText: view.visibleText && truncateText(view.visibleText.replace(ICON_GLYPHS, "")),
    icon: view.icon,
    testID: toText(testID),
    hasLibraryTestId: Boolean(testID) && isTestIdFromLibrary(view.fiber, testID),
    label: toText(
      props.accessibilityLabel ?? props["aria-label"] ?? props.alt ?? getElementLabel(view.fiber.stateNode),
    ),
    placeholder: toText(props.placeholder),
    value: describeValue(view),
    options: getEnabledOptions(view).map((option) => option.label),
    disabled: isDisabled(view),
    checked: view.kind === "switch" ? describeValue(view) === "true" : hasState(view, "checked"),
    selectsOnFocus: view.kind === "input" && view.owners.some((owner) => getProps(owner).selectTextOnFocus),
    selected: hasState(view, "selected"),
    maxLength: Number.isInteger(props.maxLength) && props.maxLength >= 0 ? props.maxLength : undefined,
    focused: (view.kind === "input" || view.kind === "select") && isFocused(view),
    animated: !isWeb && view.owners.some(hasNativeTransform),
    frame: toPixels(view.frame, scale),
    visibleFrame: toPixels(view.visibleFrame, scale),
    point: view.point && [view.point.x * scale, view.point.y * scale],
    receiver: view.receiver?.id,
    isBlocked: view.isBlocked,
    obstruction: view.obstruction?.id,
    hiddenReason: view.hiddenReason,
    canScrollTo: canScrollTo(view, canScrollPage),
    isVirtualizedList: isScrollEnabled(view) && Boolean(getListProps(view)),
    tapDismissesKeyboard: view.tapDismissesKeyboard,
  };
}

/** Such a transform moves a view without React or its measurements knowing. @param {Fiber} fiber */
function hasNativeTransform(fiber) {
  const transform = flattenStyle(getProps(fiber).style).transform;
  return Array.isArray(transform) && transform.some((step) => Object.values(step).some((part) => part?.__isNative));
}

/** The latest survey, which the ids in `screen`'s answer refer to. @type {View[]} */
let surveyed = [];

methods.screen = () =>
  surveyViews().then((views) => {
    surveyed = views;
    const scale = getScreenSize().scale;
    const canScrollPage = Boolean(getPageScroller());
    return {
      views: views.map((view) => describeView(view, scale, canScrollPage)),
      size: getSizeInPixels(),
      pixelRatio: scale,
      keyboard: toPixels(getKeyboardFrame(), scale),
      hasSoftKeyboard: !isWeb,
      isWindowed: isWindowed(),
      nativeOverlay: tryCall(describeNativeOverlay),
      route: tryCall(getCurrentRoute),
    };
  });

/** React Native wraps every app in two views of its own, and Expo shows a screen for an app that is not there. */
methods.hasRendered = () => {
  const getOpacity = (/** @type {View} */ view) =>
    (isWeb ? host.getComputedStyle(view.fiber.stateNode) : getNativeStyle(view)).opacity;
  const isIgnored = (/** @type {View} */ view) => String(getOpacity(view)) === "0" || view.owners.some(isLogBox);
  return (
    collectViews().some((view) => (view.depth >= 2 || view.text !== "") && !findClosestView(view, isIgnored)) &&
    findFibers((fiber) => getComponentName(fiber) === "AppEntryNotFound").length === 0
  );
};

methods.lineage = (input) => listAncestors(surveyed[input.id].fiber, input.withProps);
