// Runs inside Hermes: the least native side with which React Native renders. Views are stacked, each leaf 40 points high.

(() => {
  const screen = { width: 390, height: 844, scale: 2, fontScale: 1 };
  const LEAF_HEIGHT = 40;
  const writeLine = print;
  const sendMessage = (message) => writeLine(JSON.stringify(message));
  const timers = new Map();
  const callableModules = {};
  let boxes = [];
  let lastTimerId = 0;
  let scriptURL;

  function runGuarded(callback) {
    try {
      callback();
    } catch (error) {
      globalThis.ErrorUtils.reportFatalError(error);
    }
  }

  /** Returns the y below these nodes. */
  function layOut(nodes, top, parent) {
    return nodes.reduce((y, node) => {
      const box = { node, parent, y };
      boxes.push(box);
      const isLeaf = node.name === "RCTText" || node.name.includes("TextInput");
      const bottom = isLeaf ? y + LEAF_HEIGHT : layOut(node.children, y, box);
      box.height = node.props.flex ? screen.height - y : bottom - y;
      return bottom;
    }, top);
  }

  const findBox = (node) => boxes.find((box) => box.node.tag === node.tag);
  const getFrame = (node) => (findBox(node) ? [0, findBox(node).y, screen.width, findBox(node).height] : [0, 0, 0, 0]);
  const cloneNode = (node, props, children) => ({
    ...node,
    props: { ...node.props, ...props },
    children: [...children],
  });
  const measureInWindow = (node, callback) => callback(...getFrame(node));
  const measure = (node, callback) => callback(...getFrame(node), 0, getFrame(node)[1]);
  const doNothing = () => {};
  const createModule = (constants, methods) =>
    new Proxy(
      { ...constants, getConstants: () => constants, ...methods },
      { get: (known, name) => (name in known ? known[name] : doNothing) },
    );

  const modules = {
    PlatformConstants: createModule({ reactNativeVersion: { major: 0, minor: 89, patch: 1 }, osVersion: "26.5" }),
    SourceCode: { getConstants: () => ({ scriptURL }) },
    DeviceInfo: createModule({ Dimensions: { window: screen, screen } }),
    SettingsManager: createModule({ settings: {} }),
    DevSettings: createModule({}, { reloadWithReason: () => sendMessage({ isReloadRequested: true }) }),
    NativeMicrotasksCxx: { queueMicrotask: (callback) => HermesInternal.enqueueJob(() => runGuarded(callback)) },
    NativePerformanceCxx: createModule({}, { now: () => Date.now(), timeOrigin: () => 0 }),
    NativeDOMCxx: createModule(
      {},
      {
        linkRootNode: () => ({}),
        isConnected: (node) => Boolean(findBox(node)),
        getParentNode: (node) => findBox(node)?.parent?.node.handle,
        getBoundingClientRect: getFrame,
        measure,
        measureInWindow,
      },
    ),
    WebSocketModule: createModule({}, { send: (data) => globalThis.nativeHost.socketMessages.push(data) }),
  };
  const inertModuleNames = `ExceptionsManager LogBox NativeAnimatedModule NativeAnimatedTurboModule KeyboardObserver
    ImageLoader StatusBarManager AppState NativeReactNativeFeatureFlagsCxx LinkingManager Networking`;
  for (const name of inertModuleNames.split(/\s+/)) modules[name] = createModule({});

  function addTimer(callback, delayMs, values, isRepeating) {
    const dueTime = Date.now() + (delayMs || 0);
    timers.set(++lastTimerId, { run: () => callback(...values), dueTime, delayMs, isRepeating });
    return lastTimerId;
  }
  const removeTimer = (id) => timers.delete(id);

  Object.assign(globalThis, {
    RN$Bridgeless: true,
    RN$registerCallableModule: (name, getModule) => Reflect.set(callableModules, name, getModule),
    __nativeComponentRegistry__hasComponent: (name) => name !== "DebuggingOverlay",
    nativeModuleProxy: modules,
    nativeLoggingHook: (value, level) => {
      const type = ["debug", "log", "warning", "error"][level];
      sendMessage({ method: "Runtime.consoleAPICalled", params: { type, args: [{ type: "string", value }] } });
    },
    nativeFabricUIManager: {
      createNode: (tag, name, _root, props, handle) => ({ tag, name, props: props ?? {}, handle, children: [] }),
      cloneNodeWithNewChildren: (node, children) => cloneNode(node, {}, children ?? []),
      cloneNodeWithNewProps: (node, props) => cloneNode(node, props, node.children),
      cloneNodeWithNewChildrenAndProps: (node, ...rest) => cloneNode(node, rest.pop(), rest.pop() ?? []),
      createChildSet: () => [],
      appendChild: (parent, child) => parent.children.push(child),
      appendChildToSet: (set, child) => set.push(child),
      completeRoot: (_root, nodes) => {
        boxes = [];
        layOut(nodes, 0, undefined);
      },
      findNodeAtPoint: (_root, _x, y, callback) =>
        callback(boxes.filter((box) => y >= box.y && y < box.y + box.height).pop()?.node.handle),
      measure,
      measureInWindow,
      registerEventHandler: doNothing,
      dispatchCommand: doNothing,
      setIsJSResponder: doNothing,
      unstable_getCurrentEventPriority: () => 1,
      unstable_DiscreteEventPriority: 1,
      unstable_ContinuousEventPriority: 2,
      unstable_IdleEventPriority: 3,
    },
    setTimeout: (callback, delayMs, ...values) => addTimer(callback, delayMs, values, false),
    setInterval: (callback, delayMs, ...values) => addTimer(callback, delayMs, values, true),
    requestAnimationFrame: (callback) => addTimer(callback, 16, [Date.now()], false),
    clearTimeout: removeTimer,
    clearInterval: removeTimer,
    cancelAnimationFrame: removeTimer,
    nativeHost: {
      socketMessages: [],
      runBundle: (source, url) => {
        scriptURL = url;
        runGuarded(() => new Function(source)());
        runGuarded(() =>
          globalThis.RN$AppRegistry.runApplication("Bare", { rootTag: 1, initialProps: {}, fabric: true }),
        );
      },
      runTimers: () => {
        for (const [id, timer] of Array.from(timers)) {
          if (timer.dueTime > Date.now() || !timers.has(id)) continue;
          if (timer.isRepeating) timer.dueTime = Date.now() + timer.delayMs;
          else timers.delete(id);
          runGuarded(timer.run);
        }
      },
      evaluate: (expression, id, sessionId) => {
        try {
          sendMessage({ id, sessionId, result: { result: { value: new Function(`return ${expression}`)() } } });
        } catch (error) {
          sendMessage({ id, sessionId, result: { exceptionDetails: { text: String(error.stack) } } });
        }
      },
    },
  });
})();
