// The soft keyboard, with the events of RCTKeyboardObserver.mm and ReactRootView.java.

const ANIMATION_MS = 250;
const ANDROID_NAVIGATION_BAR_HEIGHT = 24;

export class Keyboard {
  /** @param {string} platform @param {number} screenWidth @param {number} screenHeight In points. */
  constructor(platform, screenWidth, screenHeight) {
    this.isIos = platform === "ios";
    this.screenWidth = screenWidth;
    this.screenHeight = screenHeight;
    this.top = screenHeight - 336;
    this.isShown = false;
    /** @type {NodeJS.Timeout | undefined} */
    this.animation = undefined;
    /** @type {(event: string, payload: unknown) => void} */
    this.emit = () => {};
  }

  /** It takes touches from the start of its entry to the end of its exit. @param {number} y */
  coversPoint(y) {
    return (this.isShown || this.animation !== undefined) && y >= this.top;
  }

  /** @param {boolean} isShown */
  setShown(isShown) {
    if (isShown === this.isShown) return;
    this.isShown = isShown;
    const height = this.screenHeight - this.top;
    const androidHeight = isShown ? height - ANDROID_NAVIGATION_BAR_HEIGHT : 0;
    const endCoordinates = {
      screenX: 0,
      screenY: isShown ? this.top : this.screenHeight,
      width: this.screenWidth,
      height: this.isIos ? height : androidHeight,
    };
    const payload = { endCoordinates, easing: "keyboard", duration: 0 };
    const change = isShown ? "Show" : "Hide";
    if (this.isIos) setImmediate(() => this.emit(`keyboardWill${change}`, payload));
    clearTimeout(this.animation);
    this.animation = setTimeout(() => {
      this.animation = undefined;
      this.emit(`keyboardDid${change}`, payload);
    }, ANIMATION_MS);
  }
}
