// Fabric's native side: the tree that React commits, laid out by Yoga, and a finger and a keyboard to use it with.

import { setTimeout as pause } from "node:timers/promises";
import { Alert } from "./alert.mjs";
import { getFrontBoxes, hitTest } from "./hit-test.mjs";
import { Keyboard } from "./keyboard.mjs";
import { isModal, isScrollView, layOut, textOf } from "./layout.mjs";
import { findSpanAt, measureLines } from "./text.mjs";

/** @typedef {Record<string, any>} Fields */
/** @typedef {{tag: number, name: string, props: Fields, handle: Fields, children: Node[]}} Node */
/** @typedef {import("./layout.mjs").Point} Point */
/**
 * In points, from the top left of the screen. `measured` is the position that React Native reports, and `layout` Yoga's result.
 * @typedef {{node: Node, parent?: Box, children: Box[], x: number, y: number, width: number, height: number, measured: Point, layout: Fields}} Box
 */

const isField = (/** @type {Box} */ box) => /TextInput/.test(box.node.name);

/** @param {Box | undefined} box @returns {Box[]} */
function outwardFrom(box) {
  return box ? [box, ...outwardFrom(box.parent)] : [];
}

export class Screen {
  /** @param {Fields} settings @param {(work: () => void) => void} inApp */
  constructor({ platform, width, height, scale }, inApp) {
    this.inApp = inApp;
    this.platform = platform;
    this.width = width / scale;
    this.height = height / scale;
    this.scale = scale;
    /** Android's app lies below the status bar, and measures from there. */
    this.top = platform === "android" ? 24 : 0;
    /** @type {Node[]} */
    this.roots = [];
    /** Parents first. @type {Box[]} */
    this.boxes = [];
    /** What a view keeps to itself, by tag. @type {Record<number, {offset?: Point, text?: string, layout?: string, lines?: string, nativeProps?: Fields}>} */
    this.kept = {};
    this.focused = 0;
    this.keyboard = new Keyboard(platform, this.width, this.height);
    this.alert = new Alert();
    this.keystrokes = 0;
    /** @type {(handle: Fields, type: string, event: Fields) => void} */
    this.dispatch = () => {};
  }

  uiManager() {
    /** @type {(node: Node, props: Fields, children?: Node[]) => Node} */
    const clone = (node, props, children) => ({
      ...node,
      props: { ...node.props, ...props },
      children: [...(children ?? node.children)],
    });
    /** @type {Record<string, (...words: any[]) => unknown>} */
    const methods = {
      createNode: (tag, name, _root, props, handle) => ({ tag, name, props: props ?? {}, handle, children: [] }),
      cloneNodeWithNewChildren: (node, children) => clone(node, {}, children ?? []),
      cloneNodeWithNewProps: (node, props) => clone(node, props),
      cloneNodeWithNewChildrenAndProps: (node, ...rest) => clone(node, rest.pop(), rest.pop() ?? []),
      createChildSet: () => [],
      appendChild: (parent, child) => parent.children.push(child),
      appendChildToSet: (set, child) => set.push(child),
      completeRoot: (_root, roots) => {
        this.roots = roots;
        this.update();
      },
      setNativeProps: (node, props) => {
        const state = this.stateOf(node.tag);
        state.nativeProps = { ...state.nativeProps, ...props };
        const box = this.boxOf(node.tag);
        if (box) this.reportTextLayout(box);
      },
      registerEventHandler: (handler) => {
        this.dispatch = handler;
      },
      measureInWindow: (node, take) => {
        const box = this.boxOf(node.tag);
        if (box) take(box.measured.x, box.measured.y, box.width, box.height);
      },
      measure: (node, take) => {
        const box = this.boxOf(node.tag);
        if (box) take(0, 0, box.width, box.height, box.measured.x, box.measured.y);
      },
      findNodeAtPoint: (_root, x, y, take) => take(this.boxAt(x, y + this.top)?.node.handle),
      dispatchCommand: (node, command, words) => this.obey(node.tag, command, words),
      unstable_getCurrentEventPriority: () => 1,
      setIsJSResponder: () => {},
    };
    return {
      ...methods,
      unstable_DiscreteEventPriority: 1,
      unstable_ContinuousEventPriority: 2,
      unstable_IdleEventPriority: 3,
    };
  }

  /** The tree as React Native's elements see it, up which their events bubble. */
  dom() {
    const { measure, measureInWindow } = this.uiManager();
    /** @type {Record<string, (node: Node) => unknown>} */
    const methods = {
      linkRootNode: () => ({}),
      isConnected: (node) => Boolean(this.boxOf(node.tag) ?? this.findSpanParent(node.tag)),
      getParentNode: (node) => (this.boxOf(node.tag)?.parent?.node ?? this.findSpanParent(node.tag))?.handle,
      getBoundingClientRect: (node) => {
        const box = this.boxOf(node.tag);
        return box ? [box.measured.x, box.measured.y, box.width, box.height] : [0, 0, 0, 0];
      },
    };
    return { ...methods, measure, measureInWindow };
  }

  /** @param {number} tag */
  stateOf(tag) {
    this.kept[tag] ??= {};
    return this.kept[tag];
  }

  /** @param {number} tag */
  boxOf(tag) {
    return this.boxes.find((box) => box.node.tag === tag);
  }

  /** A nested `Text` has no box. @param {number} tag */
  findSpanParent(tag) {
    /** @type {(node: Node) => Node[]} */
    const listSubtree = (node) => [node, ...node.children.flatMap(listSubtree)];
    const nodes = this.boxes.filter((box) => box.node.name === "RCTText").flatMap((box) => listSubtree(box.node));
    return nodes.find((node) => node.children.some((child) => child.tag === tag));
  }

  /** @param {number} x @param {number} y */
  boxAt(x, y) {
    const [root] = getFrontBoxes(this.boxes);
    return root && hitTest(root, x, y);
  }

  /** @param {Box} box @param {string} type @param {Fields} event */
  send(box, type, event) {
    this.inApp(() => this.dispatch(box.node.handle, type, { target: box.node.tag, ...event }));
  }

  update() {
    const window = { y: this.top, width: this.width, height: this.height - this.top, platform: this.platform };
    this.boxes = layOut(this.roots, window, (tag) => this.getScrollOffset(tag));
    if (this.focused && !this.boxOf(this.focused)) this.setFocus(0);
    for (const box of this.boxes) {
      const { layout, node } = box;
      const state = this.stateOf(node.tag);
      // On iOS a Modal stays rendered until its host view reports the end of its dismissal.
      if (isModal(node) && node.props.visible === false) setImmediate(() => this.send(box, "topDismiss", {}));
      this.reportTextLayout(box);
      if (state.layout === JSON.stringify(layout)) continue;
      state.layout = JSON.stringify(layout);
      if (node.props.onLayout) setImmediate(() => this.send(box, "topLayout", { layout }));
      const insets = { top: 0, right: 0, bottom: 0, left: 0 };
      if (node.name === "RNCSafeAreaProvider")
        setImmediate(() => this.send(box, "topInsetsChange", { insets, frame: layout }));
    }
  }

  /** ParagraphEventEmitter.cpp reports only lines that have changed. @param {Box} box */
  reportTextLayout(box) {
    const state = this.stateOf(box.node.tag);
    if (!(state.nativeProps?.onTextLayout ?? box.node.props.onTextLayout)) return;
    const lines = measureLines(box.node, box.width, this.platform);
    if (state.lines !== JSON.stringify(lines)) setImmediate(() => this.send(box, "topTextLayout", { lines }));
    state.lines = JSON.stringify(lines);
  }

  /** @param {number} tag @returns {Point} */
  getScrollOffset(tag) {
    return this.stateOf(tag).offset ?? { x: 0, y: 0 };
  }

  /** @param {number} tag A field's, or 0 for none. */
  setFocus(tag) {
    if (tag === this.focused) return;
    const blurred = this.boxOf(this.focused);
    const focused = this.boxOf(tag);
    this.focused = tag;
    if (blurred) setImmediate(() => this.send(blurred, "topBlur", {}));
    if (focused) setImmediate(() => this.send(focused, "topFocus", {}));
    this.keyboard.setShown(Boolean(focused) && focused?.node.props.showSoftInputOnFocus !== false);
  }

  /** @param {number} tag @param {string} command @param {any[]} words */
  obey(tag, command, words) {
    const box = this.boxOf(tag);
    if (command === "setTextAndSelection" && words[1] !== null) this.stateOf(tag).text = words[1];
    if (command === "focus") this.setFocus(tag);
    if (command === "blur" && tag === this.focused) this.setFocus(0);
    if (command === "scrollTo" && box) setImmediate(() => this.scrollTo(box.node.tag, { x: words[0], y: words[1] }));
  }

  // From here on: what the stand-in tools ask for, in pixels.

  /** Each finger's start and end. @param {number[][]} fingers @param {number} ms */
  async touch(fingers, ms) {
    const paths = fingers.map((path) => path.map((pixels) => pixels / this.scale));
    if (this.alert.rows.length > 0) return this.alert.touch(paths[0][0], paths[0][1]);
    if (this.keyboard.coversPoint(paths[0][1])) {
      // Every key is a "v".
      return paths[0][1] === paths[0][3] ? this.type("v") : undefined;
    }
    const box = this.boxAt(paths[0][0], paths[0][1]);
    if (!box) return;
    const offsetInBox = { x: paths[0][0] - box.x, y: paths[0][1] - box.y };
    const target = box.node.name === "RCTText" ? findSpanAt(box.node, box.width, offsetInBox) : box.node;
    /** @param {string} type @param {number} at @param {boolean} isDown */
    const report = (type, at, isDown) => {
      const changedTouches = paths.map((path, identifier) => {
        const [pageX, pageY] = [path[at], path[at + 1] - this.top];
        return {
          identifier,
          target: target.tag,
          pageX,
          pageY,
          locationX: 0,
          locationY: 0,
          timestamp: performance.now(),
        };
      });
      this.send({ ...box, node: target }, type, {
        ...changedTouches[0],
        changedTouches,
        touches: isDown ? changedTouches : [],
      });
    };
    const [across, down] = [paths[0][2] - paths[0][0], paths[0][3] - paths[0][1]];
    const list = paths.length === 1 && down !== 0 ? outwardFrom(box).find(({ node }) => isScrollView(node)) : undefined;
    report("topTouchStart", 0, true);
    if (list) {
      report("topTouchCancel", 0, false);
      const offset = this.getScrollOffset(list.node.tag);
      this.scrollTo(list.node.tag, { x: offset.x, y: offset.y - down });
    } else {
      await pause(ms);
      if (across !== 0 || down !== 0) report("topTouchMove", 2, true);
      report("topTouchEnd", 2, false);
      if (isField(box)) this.obey(box.node.tag, "focus", []);
    }
    await pause(0);
  }

  /** @param {number} tag @param {Point} offset */
  scrollTo(tag, offset) {
    const list = this.boxOf(tag);
    const content = list?.children.at(-1);
    if (!list || !content) return;
    const state = this.stateOf(tag);
    state.offset = {
      x: Math.max(0, Math.min(offset.x, content.width - list.width)),
      y: Math.max(0, Math.min(offset.y, content.height - list.height)),
    };
    this.update();
    const size = (/** @type {Box} */ box) => ({ width: box.width, height: box.height });
    this.send(list, "topScroll", {
      contentOffset: state.offset,
      contentSize: size(content),
      layoutMeasurement: size(list),
    });
  }

  /** @param {Box} field */
  valueOf(field) {
    return this.stateOf(field.node.tag).text ?? field.node.props.text ?? "";
  }

  /** `\n` is Enter and `\b` is Backspace. @param {string} keys */
  async type(keys) {
    const field = this.boxOf(this.focused);
    if (!field) return;
    const text = keys === "\b" ? this.valueOf(field).slice(0, -1) : this.valueOf(field) + keys.replace("\n", "");
    this.stateOf(field.node.tag).text = text;
    this.send(field, keys === "\n" ? "topSubmitEditing" : "topChange", { text, eventCount: ++this.keystrokes });
    if (keys === "\n" && field.node.props.submitBehavior === "blurAndSubmit") this.setFocus(0);
    await pause(0);
  }

  /** Android's tree is that of the active window. iOS may also list the app's window under an alert. */
  elements() {
    const alertElements = this.alert.rows.map(({ label, onPress }, index) => {
      const frame = this.alert.getFrame(index).map((points) => points * this.scale);
      return { role: onPress ? "button" : "other", label, value: "", id: "", frame };
    });
    const hasAppWindow = this.platform === "ios" || alertElements.length === 0;
    return [...(hasAppWindow ? this.listAppElements() : []), ...alertElements];
  }

  listAppElements() {
    return getFrontBoxes(this.boxes).map((box) => {
      const { props, name } = box.node;
      const role = isField(box) ? "field" : props.accessibilityRole === "button" ? "button" : "other";
      const label = props.accessibilityLabel ?? (name === "RCTText" ? textOf(box.node) : "");
      const value = isField(box) && !props.secureTextEntry ? this.valueOf(box) : "";
      const frame = [box.x, box.y, box.width, box.height].map((points) => Math.round(points * this.scale));
      return { role, label, value, id: props.testID ?? "", frame };
    });
  }

  /** As ARGB, at the app's top right corner. */
  colour() {
    const painted = outwardFrom(this.boxAt(this.width - 1, this.top)).find((box) => box.node.props.backgroundColor);
    return (painted?.node.props.backgroundColor ?? 0) >>> 0;
  }
}
