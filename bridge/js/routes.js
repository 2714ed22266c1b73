// The routes of Expo Router and React Navigation, and the visits of the route sweep.

/** `path` has the route's name in each navigator, outermost first. `files` has its own file, then its layouts.
 * @typedef {{path: string[], files: string[], isEntry: boolean}} ListedRoute */

/** A visit waits for the timers whose delay is in this range. A shorter one fires while the screen is captured. */
const MIN_TIMER_DELAY_MS = 600;
const MAX_TIMER_DELAY_MS = 5000;
/** The properties of `params` that React Navigation, React and the engine read themselves. */
const RESERVED_PARAMETER = /^(screen|params|state|initial|path|merge|pop|then|toJSON|constructor|\$\$typeof)$/;

const routeVisit = {
  /** By id. @type {Map<unknown, {delay: number, dueAt: number}>} */
  timers: new Map(),
  hasReadParameters: false,
};

/** The root of Expo Router's route tree. @returns {Fields | undefined} */
function findExpoRootNode() {
  const provider = findFibers((fiber) => getProps(fiber).value?.contextKey && getProps(fiber).value.children)[0];
  return provider && getProps(provider).value;
}

/** @param {Fields} node @param {ListedRoute} parent @returns {ListedRoute[]} */
function listExpoRoutes(node, parent) {
  if (node.internal || node.type === "api" || /(^|\/)(\+[\w-]+|_sitemap)$/.test(node.route)) return [];
  const path = node.route ? parent.path.concat([node.route]) : parent.path;
  const route = { path, files: [node.contextKey].concat(parent.files), isEntry: false };
  if (node.type !== "layout") return [route];
  return node.children.flatMap((/** @type {Fields} */ child) => listExpoRoutes(child, route));
}

/** The `component` of each `Screen` element that a mounted navigator has, by name. @returns {Map<string, unknown>} */
function getScreenComponents() {
  const components = new Map();
  /** @param {any} element */
  const collectComponents = (element) => {
    if (Array.isArray(element)) element.forEach(collectComponents);
    else if (element?.props?.name) components.set(element.props.name, element.props.component);
    else if (element?.props) collectComponents(element.props.children);
  };
  findFibers((fiber) => /Navigator/.test(getComponentName(fiber) || "")).forEach((fiber) => {
    collectComponents(getProps(fiber).children);
  });
  return components;
}

/** The app's modules that export `component`. @param {unknown} component @returns {string[]} */
function findExportingFiles(component) {
  const exportsComponent = (/** @type {Fields} */ module) =>
    module.isInitialized &&
    !module.verboseName.includes("node_modules/") &&
    Object.values(module.publicModule.exports).includes(component);
  const modules = component ? listBundledModules().map((entry) => entry[1]) : [];
  return modules.filter((module) => tryCall(() => exportsComponent(module))).map((module) => module.verboseName);
}

/** The screens of React Navigation's mounted navigators. One that is not mounted yet is listed as a single screen.
 * @param {Fields | undefined} state @param {string[]} parentPath @param {Map<string, unknown>} components
 * @returns {ListedRoute[]} */
function listNavigatorRoutes(state, parentPath, components) {
  return (state?.routeNames || []).flatMap((/** @type {string} */ name) => {
    const path = parentPath.concat([name]);
    const nested = state?.routes.find((/** @type {Fields} */ route) => route.name === name && route.state?.routeNames);
    if (nested) return listNavigatorRoutes(nested.state, path, components);
    return [{ path, files: findExportingFiles(components.get(name)), isEntry: state?.type !== "stack" }];
  });
}

/** The names of the focused route in each navigator. @returns {string[]} */
function getFocusedPath() {
  const name = tryCall(getCurrentRoute)?.name;
  return name ? name.split(" > ").filter((/** @type {string} */ part) => part !== "__root") : [];
}

methods.listRoutes = () => {
  const expoRootNode = findExpoRootNode();
  if (expoRootNode) {
    return { router: "expoRouter", routes: listExpoRoutes(expoRootNode, { path: [], files: [], isEntry: false }) };
  }
  const routes = listNavigatorRoutes(findNavigationContainer()?.getRootState(), [], getScreenComponents());
  return { router: "reactNavigation", routes };
};

function hookTimers() {
  const originalSet = host.setTimeout;
  const originalClear = host.clearTimeout;
  if (originalSet.isProbed) return;
  const setTrackedTimeout = (/** @type {any[]} */ ...parameters) => {
    const id = originalSet.apply(host, parameters);
    const delay = Number(parameters[1]);
    // A timer that follows an expired one with the same delay is polling, which never ends.
    const isPolling = () =>
      Array.from(routeVisit.timers.values()).some((timer) => timer.delay === delay && timer.dueAt <= Date.now() + 1);
    if (delay >= MIN_TIMER_DELAY_MS && delay <= MAX_TIMER_DELAY_MS && !isPolling()) {
      routeVisit.timers.set(id, { delay, dueAt: Date.now() + delay });
    }
    return id;
  };
  host.setTimeout = Object.assign(setTrackedTimeout, { isProbed: true });
  host.clearTimeout = (/** @type {unknown} */ id) => {
    routeVisit.timers.delete(id);
    return originalClear.call(host, id);
  };
}

/** Empty `params` that record whether the screen reads one. */
function createTrackedParameters() {
  /** @type {ProxyHandler<Fields>} */
  const handler = {
    get: (target, name) => {
      const isParameter = typeof name === "string" && !(name in target) && !RESERVED_PARAMETER.test(name);
      if (isParameter) routeVisit.hasReadParameters = true;
      return Reflect.get(target, name);
    },
  };
  return new Proxy({}, handler);
}

/** Opens a route as the only entry of its stack, so that its screen does not depend on the visits before it.
 * @param {{path: string[], href?: string, tracksParameters: boolean}} input `href` is set for Expo Router. */
methods.openRoute = (input) => {
  hookTimers();
  Object.assign(routeVisit, { timers: new Map(), hasReadParameters: false });
  if (input.href) return methods.navigate({ action: "reset", to: input.href });
  const params = input.tracksParameters ? createTrackedParameters() : undefined;
  /** @type {(path: string[]) => Fields} */
  const buildState = (path) => ({
    routes: [path.length > 1 ? { name: path[0], state: buildState(path.slice(1)) } : { name: path[0], params }],
  });
  return findNavigationContainer()?.resetRoot(buildState(input.path));
};

methods.describeVisit = () => ({
  focusedPath: getFocusedPath(),
  timerDelayMs: Math.ceil(Math.max(0, ...Array.from(routeVisit.timers.values(), (timer) => timer.dueAt - Date.now()))),
  hasReadParameters: routeVisit.hasReadParameters,
  hasNativeOverlay: Boolean(tryCall(describeNativeOverlay)),
});
