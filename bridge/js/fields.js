// Text fields, switches, `<select>` elements and the soft keyboard.

/** @param {View} view */
function isSecure(view) {
  const props = getProps(view.fiber);
  return Boolean(props.secureTextEntry || props.type === "password");
}

/** @param {View} view @returns {string} */
function getFieldValue(view) {
  if (isWeb) return view.fiber.stateNode.value;
  const controlled = view.owners.map((owner) => getProps(owner).value).pop();
  if (typeof controlled === "string") return controlled;
  // An uncontrolled field remembers what it last heard from the keyboard.
  const heard = view.owners.slice(-1).flatMap(listStates);
  return heard.find((state) => typeof state === "string") ?? getProps(view.fiber).text ?? "";
}

/** @param {View} view */
function isFocused(view) {
  const node = view.fiber.stateNode;
  if (isWeb) return host.document.activeElement === node;
  const focused = requireLibrary("Components/TextInput/TextInputState").currentlyFocusedInput();
  return Boolean(focused) && [node, node.canonical, node.canonical?.publicInstance].includes(focused);
}

/** The value of a field or switch, with a password masked. @param {View} view @returns {string | undefined} */
function describeValue(view) {
  const props = getProps(view.fiber);
  if (view.kind === "switch") return String(Boolean(isWeb ? view.fiber.stateNode.checked : (props.on ?? props.value)));
  if (view.kind !== "input") return undefined;
  const value = getFieldValue(view);
  return value && isSecure(view) ? `[hidden, ${value.length} characters]` : toText(value);
}

/** The options of a `<select>` that a user can choose. @param {View} view @returns {Fields[]} */
function getEnabledOptions(view) {
  /** @type {Fields[]} */
  const options = view.kind === "select" ? Array.from(view.fiber.stateNode.options) : [];
  return options.filter((option) => !option.hidden && !option.matches(":disabled"));
}

/** Focuses a `<select>` and, given `optionIndex`, chooses that option. Its popup is outside the page. */
methods.selectOption = (input) => {
  const view = surveyed[input.id];
  const node = view.fiber.stateNode;
  node.focus();
  const option = getEnabledOptions(view)[input.optionIndex];
  if (!option) return;
  option.selected = true;
  node.dispatchEvent(new host.Event("input", { bubbles: true }));
  node.dispatchEvent(new host.Event("change", { bubbles: true }));
};

/** Sets a field's text as a keyboard would, so that controlled fields follow. Returns what it should now hold. */
methods.write = (input) => {
  const view = surveyed[input.id];
  const node = view.fiber.stateNode;
  const props = getProps(view.fiber);
  const expected = input.replace ? input.text : getFieldValue(view) + input.text;
  const text = props.maxLength >= 0 && props.maxLength !== null ? expected.slice(0, props.maxLength) : expected;
  if (isWeb) {
    node.focus();
    // React watches the instance's own setter, and would ignore a change made through it.
    Reflect.set(Object.getPrototypeOf(node), "value", text, node);
    node.dispatchEvent(new host.Event("input", { bubbles: true }));
  } else {
    const eventCount = props.mostRecentEventCount || 0;
    const instance = node.canonical?.publicInstance || node.canonical || node;
    requireLibrary("Components/TextInput/TextInputState").focusTextInput(instance);
    if (node.node)
      host.nativeFabricUIManager.dispatchCommand(node.node, "setTextAndSelection", [eventCount, text, -1, -1]);
    else node.setNativeProps({ text });
    props.onChange({ nativeEvent: { text, eventCount, target: instance.__nativeTag }, persist: () => {} });
  }
  written = { fiber: view.fiber, expected };
};

/** Removes the last `count` characters of the field `id`. */
methods.erase = (input) => {
  const characters = Array.from(getFieldValue(surveyed[input.id]));
  const text = characters.slice(0, Math.max(0, characters.length - input.count)).join("");
  if (characters.length > 0) methods.write({ id: input.id, text, replace: true });
};

/** @type {{fiber: Fiber, expected: string} | undefined} */
let written;

/** Whether the field that was written last holds what it should; compared here, so that no password leaves the app. */
methods.readBack = () => {
  const view = collectViews().find((other) => [other.fiber, other.fiber.alternate].includes(written?.fiber));
  if (!view) return { isGone: true };
  return { matches: getFieldValue(view) === written?.expected, value: describeValue(view) };
};

/** In points, down to the bottom of the screen; undefined while it is hidden. @returns {Frame | undefined} */
function getKeyboardFrame() {
  const metrics = isWeb ? undefined : requireLibrary("Components/Keyboard/Keyboard")?.metrics?.();
  if (!metrics || metrics.height <= 0) return undefined;
  const size = getScreenSize();
  // Android's `height` excludes the navigation bar. With cross-fade transitions on, iOS reports a `screenY` of 0.
  const y = metrics.screenY > 0 ? metrics.screenY : size.height - metrics.height;
  return { x: 0, y, width: size.width, height: size.height - y };
}

methods.blur = () =>
  isWeb ? host.document.activeElement?.blur() : requireLibrary("Components/Keyboard/Keyboard").dismiss();
