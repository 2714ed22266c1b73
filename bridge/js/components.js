// Finding and inspecting components.

/** Elements that a person picked with React Native's element inspector. @type {Fields[]} */
const selections = [];

/** @param {Fiber} fiber @param {View[]} views @returns {View | undefined} */
function findFirstView(fiber, views) {
  return views.find((view) => view.owners.includes(fiber));
}

methods.findComponents = (input) =>
  surveyViews().then((views) => {
    const pattern = new RegExp(input.pattern, "i");
    const scale = getScreenSize().scale;
    const matching = findFibers((fiber) => getComponentName(fiber) && pattern.test(getComponentName(fiber) || ""));
    /** @type {Record<string, number>} */
    const counts = Object.create(null);
    const described = matching.map((fiber) => {
      const name = getComponentName(fiber) || "";
      const view = findFirstView(fiber, views);
      counts[name] = (counts[name] || 0) + 1;
      return {
        name,
        index: counts[name] - 1,
        testID: getProps(fiber).testID,
        frame: toPixels(view?.frame, scale),
        isVisible: Boolean(view?.visibleFrame),
      };
    });
    return {
      size: getSizeInPixels(),
      found: described.filter((component) => component.isVisible || !input.visibleOnly),
    };
  });

methods.inspectComponent = (input) =>
  surveyViews().then((views) => {
    const matching = findFibers((fiber) => getComponentName(fiber) === input.name);
    const fiber = matching[input.index];
    if (!fiber) {
      throw new Error(
        `${matching.length} components are named ${input.name}, so there is none at index ${input.index}`,
      );
    }
    /** @type {string[]} */
    const children = [];
    walkFibers(listChildFibers(fiber), true, (child) => {
      const name = getComponentName(child);
      if (name) children.push(name);
      return name ? undefined : true;
    });
    return Object.assign(getSourceLocation(fiber), {
      count: matching.length,
      size: getSizeInPixels(),
      frame: toPixels(findFirstView(fiber, views)?.frame, getScreenSize().scale),
      props: describeProps(fiber),
      state: toPlainData(listStates(fiber), 6),
      children,
    });
  });

methods.componentTree = () => {
  /** @type {Fields[]} */
  const rows = [];
  walkFibers(listRootFibers(), 0, (fiber, depth) => {
    if (isSubtreeExcluded(fiber) || isLogBox(fiber)) return undefined;
    const name = getComponentName(fiber);
    if (!name) return depth;
    const props = getProps(fiber);
    rows.push({
      name,
      depth,
      testID: props.testID,
      text: name === "Text" ? truncateText(collectText(fiber)) : undefined,
    });
    return depth + 1;
  });
  return rows;
};

function hookInspector() {
  const renderers = host.__REACT_DEVTOOLS_GLOBAL_HOOK__?.renderers;
  renderers?.forEach((/** @type {Fields} */ renderer) => {
    const config = renderer.rendererConfig;
    const original = config?.getInspectorDataForViewAtPoint;
    if (!original || original.isProbed) return;
    /** @type {(view: unknown, x: number, y: number, deliver: (data: Fields) => unknown) => void} */
    const probed = (view, x, y, deliver) =>
      original(view, x, y, (/** @type {Fields} */ data) => {
        if (data.closestInstance && selections.push(listAncestors(data.closestInstance, false)) > 100)
          selections.shift();
        return deliver(data);
      });
    config.getInspectorDataForViewAtPoint = Object.assign(probed, { isProbed: true });
  });
}

methods.selections = () => selections;
