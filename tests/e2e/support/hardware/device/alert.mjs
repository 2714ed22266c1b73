// The native side of `Alert.alert`, after RCTAlertManager.mm and DialogModule.kt.

/** @typedef {import("./screen.mjs").Fields} Fields */

const ROW_HEIGHT = 44;
const ANDROID_BUTTONS = { buttonPositive: -1, buttonNegative: -2, buttonNeutral: -3 };

export class Alert {
  /** The title, the message and the buttons, from the top; empty while no alert is shown.
   * @type {{label: string, onPress?: () => void}[]} */
  rows = [];

  /** In points. @param {number} index */
  getFrame(index) {
    return [60, 300 + index * ROW_HEIGHT, 270, ROW_HEIGHT];
  }

  /** @param {Fields} options @param {{label: string, onPress: () => void}[]} buttons */
  show({ title, message }, buttons) {
    this.rows = [{ label: title }, { label: message ?? "" }, ...buttons];
  }

  /** A touch outside the buttons has no effect. @param {number} x @param {number} y */
  touch(x, y) {
    const onPress = this.rows.find((_, index) => {
      const [left, top, width, height] = this.getFrame(index);
      return x >= left && x < left + width && y >= top && y < top + height;
    })?.onPress;
    if (onPress) this.rows = [];
    onPress?.();
  }

  /** @param {string} platform @param {(work: Function) => (...values: any[]) => void} guard @returns {Fields} */
  createModules(platform, guard) {
    /** @type {(options: Fields, callback: Function) => void} */
    const alertWithArgs = (options, callback) => {
      const entries = (options.buttons.length > 0 ? options.buttons : [{ 0: "OK" }]).flatMap(Object.entries);
      /** @param {[string, string]} entry */
      const createButton = ([key, label]) => ({ label, onPress: () => guard(callback)(key) });
      this.show(options, entries.map(createButton));
    };
    /** @type {(options: Fields, onError: Function, onAction: Function) => void} */
    const showAlert = (options, _onError, onAction) => {
      const entries = Object.entries(ANDROID_BUTTONS).filter(([name]) => options[name]);
      /** @param {[string, number]} entry */
      const createButton = ([name, key]) => ({
        label: options[name].toUpperCase(),
        onPress: () => guard(onAction)("buttonClicked", key),
      });
      this.show(options, entries.map(createButton));
    };
    const getConstants = () => ({ buttonClicked: "buttonClicked", dismissed: "dismissed", ...ANDROID_BUTTONS });
    return platform === "ios"
      ? { AlertManager: { alertWithArgs } }
      : { DialogManagerAndroid: { getConstants, showAlert } };
  }
}
