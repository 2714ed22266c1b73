// React's tree: its roots, its names, and which parts of it are on show.

/** @typedef {Fields} Fiber */

const HOST_PORTAL = 4;
const HOST_TEXT = 6;
const OFFSCREEN = 22;
const DEV_OVERLAY = /^DebuggingOverlay|^ReactDevToolsOverlay|^Inspector(Deferred)?$|^DevLoadingView/;

/** @returns {Fiber[]} */
function listRootFibers() {
  if (isWeb) {
    /** @type {Fields[]} */
    const containers = Array.from(host.document.querySelectorAll("body > *, #root"));
    return containers.flatMap((node) => {
      const key = Object.keys(node).find((name) => name.startsWith("__reactContainer$"));
      return key && node[key] && node.id !== "error-overlay" ? [node[key].stateNode.current] : [];
    });
  }
  const hook = host.__REACT_DEVTOOLS_GLOBAL_HOOK__;
  if (!hook?.getFiberRoots) return [];
  return Array.from(hook.renderers.keys()).flatMap((id) => Array.from(hook.getFiberRoots(id), (root) => root.current));
}

/** @param {any} type @returns {string | undefined} */
function getTypeName(type) {
  if (!type || typeof type === "string") return type || undefined;
  if (typeof type === "function") return type.displayName || type.name || undefined;
  return type.render || type.type ? type.displayName || getTypeName(type.render || type.type) : undefined;
}

/** @param {Fiber} fiber */
function isHost(fiber) {
  return typeof fiber.type === "string";
}

/** A component's name; nothing for a host element, a context or a fragment. @param {Fiber} fiber */
function getComponentName(fiber) {
  // A memo that wraps a component has a child of the same name.
  return isHost(fiber) || fiber.type?.type ? undefined : getTypeName(fiber.type);
}

/** @param {Fiber} fiber @returns {Fields} */
function getProps(fiber) {
  return typeof fiber.memoizedProps === "object" ? fiber.memoizedProps || {} : {};
}

/** @param {Fiber} fiber @returns {Fiber[]} */
function listChildFibers(fiber) {
  const children = [];
  for (let child = fiber.child; child; child = child.sibling) children.push(child);
  return children;
}

/**
 * Visits fibers in order, without recursion, since real trees are deep. Each visit returns what its
 * children get, or nothing to skip them.
 * @template T @param {Fiber[]} from @param {T} first @param {(fiber: Fiber, above: T) => T | undefined} visit
 */
function walkFibers(from, first, visit) {
  const stack = from.map((fiber) => ({ fiber, above: first })).reverse();
  for (let next = stack.pop(); next; next = stack.pop()) {
    const above = visit(next.fiber, next.above);
    const children = listChildFibers(next.fiber);
    for (let index = children.length - 1; above !== undefined && index >= 0; index--) {
      stack.push({ fiber: children[index], above });
    }
  }
}

/** @param {(fiber: Fiber) => unknown} matches @param {Fiber[]} [from] @returns {Fiber[]} */
function findFibers(matches, from) {
  /** @type {Fiber[]} */
  const fibers = [];
  walkFibers(from || listRootFibers(), true, (fiber) => {
    if (matches(fiber)) fibers.push(fiber);
    return true;
  });
  return fibers;
}

/** @param {any} style @returns {Fields} */
function flattenStyle(style) {
  return Array.isArray(style) ? Object.assign({}, ...style.map(flattenStyle)) : style || {};
}

/** Whether nothing at or below this fiber is laid out, or it is not the app's own. @param {Fiber} fiber */
function isSubtreeExcluded(fiber) {
  if (DEV_OVERLAY.test(getComponentName(fiber) || "")) return true;
  if (fiber.tag === OFFSCREEN && fiber.memoizedState) return true;
  if (!isHost(fiber)) return false;
  if (isWeb) return !fiber.stateNode?.isConnected || host.getComputedStyle(fiber.stateNode).display === "none";
  // react-native-screens detaches a screen whose activityState is 0.
  return getProps(fiber).activityState === 0 || flattenStyle(getProps(fiber).style).display === "none";
}

/** LogBox is not the app's, but its toasts cover the app and take its taps. @param {Fiber} fiber */
function isLogBox(fiber) {
  return /^_?LogBox/.test(getComponentName(fiber) || "");
}

/** @param {Fiber} fiber @param {(ancestor: Fiber) => unknown} matches @param {number} maxDistance @returns {Fiber | undefined} */
function findAncestorFiber(fiber, matches, maxDistance) {
  let ancestor = fiber.return;
  for (let distance = 0; ancestor && distance < maxDistance; distance++) {
    if (matches(ancestor)) return ancestor;
    ancestor = ancestor.return;
  }
  return undefined;
}

/** @type {WeakMap<object, boolean>} */
const libraryComponentCache = new WeakMap();

/** Whether a file in node_modules that has the component's name exports it. @param {Fiber} fiber */
function isLibraryComponent(fiber) {
  /** @type {(type: any) => any} */
  const unwrap = (type) => (type?.type || type?.render ? unwrap(type.type || type.render) : type);
  const component = unwrap(fiber.type);
  if (typeof component !== "function") return false;
  if (!libraryComponentCache.has(component)) {
    const exportsComponent = (/** @type {Fields} */ module) =>
      module.isInitialized &&
      /node_modules\/.*\/(\w+)\.[^/]+$/.exec(module.verboseName)?.[1] === component.name &&
      ["default", component.name].some((name) => unwrap(module.publicModule.exports[name]) === component);
    libraryComponentCache.set(
      component,
      listBundledModules().some((entry) => tryCall(() => exportsComponent(entry[1]))),
    );
  }
  return libraryComponentCache.get(component);
}

/** Whether a library made up a host's `testID`, rather than passing on the app's. @param {Fiber} fiber @param {string} testID */
function isTestIdFromLibrary(fiber, testID) {
  let outermost = fiber;
  for (let ancestor = fiber.return; ancestor; ancestor = ancestor.return) {
    if (Object.values(getProps(ancestor)).includes(testID)) outermost = ancestor;
  }
  // Navigators pass a testID from the app's options to a button, so callers apply this to plain views only.
  return Boolean(outermost._debugOwner && isLibraryComponent(outermost._debugOwner));
}

/** The text that this fiber holds itself. @param {Fiber} fiber */
function getDirectText(fiber) {
  if (fiber.tag === HOST_TEXT) return String(fiber.memoizedProps);
  const children = getProps(fiber).children;
  return isHost(fiber) && !fiber.child && ["string", "number"].includes(typeof children) ? String(children) : "";
}

/** @param {Fiber} fiber */
function collectText(fiber) {
  return findFibers(getDirectText, [fiber]).map(getDirectText).join("");
}

/** The values of a function component's `useState` and `useReducer`, or a class's state. @param {Fiber} fiber */
function listStates(fiber) {
  if (fiber.stateNode?.setState) return [fiber.stateNode.state];
  const states = [];
  for (let hook = fiber.memoizedState; hook && "next" in Object(hook); hook = hook.next) {
    if (hook.queue) states.push(hook.memoizedState);
  }
  return states;
}

/** Where an element was written: React 19 keeps a stack, and earlier ones a location. @param {Fiber} fiber */
function getSourceLocation(fiber) {
  const location = fiber._debugSource;
  const stack = String(fiber._debugStack?.stack || "").split("\n");
  return { location: location && `${location.fileName}:${location.lineNumber}`, stack: stack.slice(1, 4).join("\n") };
}

/** The components around a fiber, innermost first. @param {Fiber} fiber @param {boolean} withProps */
function listAncestors(fiber, withProps) {
  const lineage = [];
  for (let at = fiber; at && lineage.length < 40; at = at.return) {
    const name = getComponentName(at) || (isWeb && isHost(at) ? at.type : undefined);
    if (name)
      lineage.push(Object.assign({ name, props: withProps ? describeProps(at) : undefined }, getSourceLocation(at)));
  }
  return lineage;
}

/** @param {Fiber} fiber @returns {Fields} */
function describeProps(fiber) {
  const props = Object.assign({}, getProps(fiber));
  if (typeof props.children === "object") delete props.children;
  if (props.secureTextEntry || props.type === "password") {
    ["value", "defaultValue", "text"].forEach((name) => {
      if (props[name]) props[name] = "[hidden]";
    });
  }
  return toPlainData(props, 4);
}
