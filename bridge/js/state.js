// Stores, globals and navigation.

/** Every Redux store: the providers' first, then the SDK's. @returns {Fields[]} */
function listReduxStores() {
  const provided = findFibers((fiber) => getProps(fiber).store).map((fiber) => getProps(fiber).store);
  const stores = provided.concat(Object.values(getSdk().stores || {}));
  return Array.from(new Set(stores.filter((store) => store?.getState && store.dispatch)));
}

/** @param {number} index */
function getReduxStore(index) {
  const stores = listReduxStores();
  if (stores[index]) return stores[index];
  throw new Error(stores.length ? `the app has only ${stores.length} Redux stores` : "the app has no Redux Provider");
}

methods.reduxState = (input) => toPlainData(getValueAtPath(getReduxStore(input.index).getState(), input.path), 12);

methods.reduxDispatch = (input) => {
  const store = getReduxStore(input.index);
  const before = store.getState();
  store.dispatch(input.action);
  const after = store.getState();
  const changed = Object.keys(Object(after)).filter((key) => after[key] !== before[key]);
  return {
    changed,
    value: typeof input.path === "string" ? toPlainData(getValueAtPath(after, input.path), 12) : undefined,
  };
};

/** Strings kept under a credential's name, so that the bridge knows them before any output shows them bare. */
methods.credentials = (input) => {
  const isSensitive = new RegExp(input.keyPattern, "i");
  const stores = listReduxStores().concat(Object.values(getSdk().stores || {}));
  /** @type {any[]} */
  const queue = stores.map((store) => tryCall(() => store.getState())).concat([getSdk().custom]);
  if (isWeb) queue.push(tryCall(() => Object.assign({}, host.localStorage, host.sessionStorage)));
  const visited = new Set();
  /** @type {Fields[]} */
  const named = [];
  const visit = (/** @type {Fields} */ parent) =>
    Object.keys(parent).forEach((key) => {
      const value = parent[key];
      if (typeof value === "string" && isSensitive.test(key)) named.push({ [key]: value });
      else if (value && typeof value === "object" && !visited.has(value)) queue.push(value);
      visited.add(value);
    });
  for (let index = 0; index < queue.length && index < 20000; index++) tryCall(visit.bind(null, queue[index] || {}));
  const secure = findFibers((fiber) => getProps(fiber).secureTextEntry && typeof getProps(fiber).value === "string");
  return { named, passwords: secure.map((fiber) => getProps(fiber).value) };
};

/** @type {[string, (value: Fields) => unknown][]} */
const KNOWN_GLOBALS = [
  ["Redux store", (value) => value.getState && value.dispatch],
  ["store", (value) => value.getState],
  ["Apollo client", (value) => value.readQuery && value.cache],
  ["TanStack Query client", (value) => value.getQueryCache],
  ["navigation", (value) => value.navigate],
];

methods.globals = () => {
  /** @type {Fields} */
  const globals = {};
  /** @param {string} path @param {any} value @param {boolean} always */
  const note = (path, value, always) => {
    const knownGlobal = KNOWN_GLOBALS.find((entry) => tryCall(() => entry[1](value)));
    if (knownGlobal || always) globals[path] = knownGlobal ? knownGlobal[0] : typeof value;
  };
  Object.keys(host).forEach((name) => {
    // A getter may load a module.
    const value = Object.getOwnPropertyDescriptor(host, name)?.value;
    if (value && typeof value === "object") note(name, value, /^__(?!execbro|react|fb)/.test(name));
  });
  const prefix = host.__EXECBRO__ ? "__EXECBRO__" : "__RN_AI_DEVTOOLS__";
  ["stores", "custom"].forEach((group) => {
    Object.keys(getSdk()[group] || {}).forEach((name) => {
      note(`${prefix}.${group}.${name}`, getSdk()[group][name], true);
    });
  });
  return globals;
};

methods.inspectGlobal = (input) => toPlainData(getValueAtPath(host, input.path), 5);

/** React Navigation's container, which Expo Router has too. @returns {Fields | undefined} */
function findNavigationContainer() {
  const provider = findFibers((fiber) => getProps(fiber).value?.getRootState)[0];
  const sdkContainer = getSdk().navigation?.current || getSdk().navigation;
  return provider ? getProps(provider).value : sdkContainer?.getRootState && sdkContainer;
}

/** @returns {Fields | undefined} */
function findExpoRouter() {
  return findModule((path) => /\/expo-router\/(build|src)\/imperative-api\.[jt]sx?$/.test(path))?.router;
}

/** @returns {Fields | undefined} */
function getCurrentRoute() {
  const path = [];
  let route;
  let history = [];
  for (let state = findNavigationContainer()?.getRootState(); state?.routes; state = route.state) {
    route = state.routes[state.index ?? state.routes.length - 1];
    history = state.routes.map((/** @type {Fields} */ other) => other.name);
    path.push(route.name);
  }
  return route && { name: path.join(" > "), params: route.params && toPlainData(route.params, 4), history };
}

/** The names in every navigator that is mounted. @param {Fields | undefined} state @returns {string[]} */
function listRouteNames(state) {
  const nested = (state?.routes || []).flatMap((/** @type {Fields} */ route) => listRouteNames(route.state));
  return (state?.routeNames || []).concat(nested);
}

/** Expo Router shows a page of its own, with no error, where no route matches. */
methods.isLost = () => Boolean(tryCall(getCurrentRoute)?.name.endsWith("+not-found"));

methods.routes = () => listRouteNames(findNavigationContainer()?.getRootState());

/** Returns whether the app's navigator had a screen to go back to. */
methods.goBack = () => {
  const router = tryCall(findExpoRouter);
  const navigator = router || findNavigationContainer();
  if (!tryCall(() => navigator?.canGoBack())) return false;
  if (router) router.back();
  else navigator?.goBack();
  return true;
};

methods.navigate = (input) => {
  const container = findNavigationContainer();
  const router = findExpoRouter();
  const { action, to, params } = input;
  if (!container && !router) throw new Error("the app has neither React Navigation nor Expo Router; use tap");
  if (action === "back") {
    if (!methods.goBack({})) throw new Error("there is no screen to go back to");
    return;
  }
  // A React Navigation container ignores paths without a word.
  if (to.startsWith("/") || !container) {
    if (!router) throw new Error(`${to} is a path, but the app has no Expo Router; its routes: ${methods.routes({})}`);
    if (action === "reset" && router.canDismiss()) router.dismissAll();
    return router[action === "reset" ? "replace" : action]({ pathname: to, params: params ?? undefined });
  }
  const names = listRouteNames(container.getRootState());
  if (!names.includes(to)) throw new Error(`no mounted navigator has the route ${to}; there is: ${names.join(", ")}`);
  const route = { name: to, params: params ?? undefined };
  container.dispatch({
    type: action.toUpperCase(),
    payload: action === "reset" ? { index: 0, routes: [route] } : route,
  });
};
