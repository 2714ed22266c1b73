// Native dialogs on iOS and Android, which cover the app but are not in React's tree.

/** In ms. A dialog that is not on the screen this long after it was requested has been dismissed. */
const DIALOG_PRESENTATION_TIMEOUT = 3000;

/** The dialogs whose callbacks have not been called. @type {{method: string, texts: string[], requestedAt: number}[]} */
let openDialogs = [];

/** The strings in a dialog's options, at any depth. @param {unknown} options @returns {string[]} */
function collectStrings(options) {
  if (typeof options === "string") return options.trim() ? [options] : [];
  return options && typeof options === "object" ? Object.values(options).flatMap(collectStrings) : [];
}

/** Tracks each call of a native module's `method`, which takes options and callbacks, until it calls back.
 * @param {string} modulePath Below Libraries/. @param {string} method */
function hookDialogMethod(modulePath, method) {
  const nativeModule = requireLibrary(modulePath);
  const original = nativeModule?.[method];
  if (typeof original !== "function" || original.isProbed) return;
  /** @param {Fields} options @param {Function[]} callbacks */
  const show = (options, ...callbacks) => {
    const texts = collectStrings([options.title, options.message, options.buttons, options.options]);
    const dialog = { method, texts, requestedAt: Date.now() };
    // Android shows one alert at a time.
    openDialogs = method === "showAlert" ? [dialog] : openDialogs.concat([dialog]);
    const wrapCallback =
      (/** @type {Function} */ callback) =>
      (/** @type {unknown[]} */ ...results) => {
        openDialogs = openDialogs.filter((other) => other !== dialog);
        return callback(...results);
      };
    return original.call(nativeModule, options, ...callbacks.map(wrapCallback));
  };
  // An assignment could go to the host object that is a TurboModule's prototype.
  const value = Object.assign(show, { isProbed: true });
  Object.defineProperty(nativeModule, method, { value, configurable: true, writable: true });
}

function hookNativeDialogs() {
  if (isWeb || !host.XMLHttpRequest) return;
  hookDialogMethod("Alert/NativeAlertManager", "alertWithArgs");
  hookDialogMethod("ActionSheetIOS/NativeActionSheetManager", "showActionSheetWithOptions");
  hookDialogMethod("NativeModules/specs/NativeDialogManagerAndroid", "showAlert");
}

/** What covers the app from outside React's tree, as `NativeOverlay` in screen/overlay.rs. @returns {Fields | undefined} */
function describeNativeOverlay() {
  if (isWeb) return undefined;
  if (/^(inactive|background)$/.test(requireLibrary("AppState/AppState")?.currentState)) return { type: "system" };
  if (openDialogs.length === 0) return undefined;
  return {
    type: "dialog",
    texts: openDialogs.flatMap((dialog) => dialog.texts),
    isOverdue: openDialogs.every((dialog) => Date.now() - dialog.requestedAt > DIALOG_PRESENTATION_TIMEOUT),
  };
}

/** For dialogs that closed without a callback, as after `dismissActionSheet`. */
methods.forgetDialogs = () => {
  openDialogs = [];
};
