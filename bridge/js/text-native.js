// The positions of a paragraph's characters on iOS and Android. The platform measures the lines, for `onTextLayout`.
// Within a line, positions are interpolated from typical glyph widths.

/** From the paragraph's content box. @typedef {Frame & {text: string, capHeight: number}} TextLine */
/**
 * A character other than whitespace, with the `Text` hosts around it, outermost first. One that is not drawn has no `frame`.
 * @typedef {{hosts: Fiber[], frame?: Frame, lineIndex?: number}} Glyph
 */

/** In ms. The event follows the next layout. */
const TEXT_LAYOUT_TIMEOUT = 500;
/** In em. */
const TYPICAL_CAP_HEIGHT = 0.705;
/** How many times wider than the measured width an estimate can be, for the system font and for any other. */
const SYSTEM_FONT_TOLERANCE = 1.12;
const CUSTOM_FONT_TOLERANCE = 1.5;
/** In em. The first match applies, and any other character has 0.55. @type {[RegExp, number][]} */
const GLYPH_WIDTHS = [
  [/[\u0300-\u036f]|[\u200b-\u200f\u202a-\u202e\u2060-\u2069]|[\ufe00-\ufe0f]/, 0],
  [/[\sijlI.,:;!|'\u2019]/, 0.25],
  [/[frt()[\]/-]/, 0.32],
  [/[mwMW@%]/, 0.83],
  [/[A-Z]/, 0.67],
  [/[\u2026\u2e80-\ud7ff\uff00-\uff60]|[\ud800-\udbff]/, 1],
];
/** Scripts and emoji sequences whose widths `GLYPH_WIDTHS` does not describe. */
const UNKNOWN_WIDTH_CHARACTER = /[\u0530-\u1dff\ud800-\udbff]/;

/** By React tag. An entry is `undefined` from its request until its event. @type {Map<number, TextLine[] | undefined>} */
const textLines = new Map();
/** The tags that were requested since `waitForTextLines`. @type {number[]} */
const pendingTextTags = [];
let isTextLayoutHooked = false;

/** The platform reports a paragraph's lines only when they change, so this also records those of the app's own handlers. */
function hookTextLayout() {
  const emitter = !isWeb && !isTextLayoutHooked && host.XMLHttpRequest && requireLibrary("Core/RawEventEmitter");
  if (!emitter) return;
  isTextLayoutHooked = true;
  emitter.addListener("topTextLayout", (/** @type {Fields} */ event) =>
    textLines.set(event.nativeEvent.target, event.nativeEvent.lines),
  );
}

/** Returns the lines of `paragraph` if they are known, and otherwise requests them once. @param {View} paragraph */
function getTextLines(paragraph) {
  const { node, canonical } = paragraph.fiber.stateNode;
  const tag = canonical?.nativeTag;
  if (tag && !textLines.has(tag) && host.nativeFabricUIManager?.setNativeProps) {
    textLines.set(tag, undefined);
    pendingTextTags.push(tag);
    host.nativeFabricUIManager.setNativeProps(node, { onTextLayout: true });
  }
  return textLines.get(tag);
}

/** Resolves when the requested lines have arrived, or at the timeout. @returns {Promise<void>} */
function waitForTextLines() {
  const tags = pendingTextTags.splice(0);
  const deadline = Date.now() + TEXT_LAYOUT_TIMEOUT;
  /** @returns {Promise<void>} */
  const poll = () =>
    sleep(10).then(() => (Date.now() > deadline || tags.every((tag) => textLines.get(tag)) ? undefined : poll()));
  return poll();
}

/** In em. @param {string} character */
function estimateGlyphWidth(character) {
  return GLYPH_WIDTHS.find(([pattern]) => pattern.test(character))?.[1] ?? 0.55;
}

/** The text of `fiber` in runs, each with its `Text` hosts. An inline view is no part of it.
 * @param {Fiber} fiber @param {Fiber[]} outerHosts @returns {{text: string, hosts: Fiber[]}[]} */
function collectTextRuns(fiber, outerHosts) {
  if (isHost(fiber) && !/^RCT\w*Text$/.test(fiber.type)) return [];
  const hosts = isHost(fiber) ? outerHosts.concat([fiber]) : outerHosts;
  const text = getDirectText(fiber);
  return text ? [{ text, hosts }] : listChildFibers(fiber).flatMap((child) => collectTextRuns(child, hosts));
}

/** The style that applies inside the last of `hosts`. @param {Fiber[]} hosts @returns {Fields} */
function getInheritedStyle(hosts) {
  return flattenStyle(hosts.map((fiber) => getProps(fiber).style));
}

/** `paragraph`'s frame without its padding and border. @param {Frame} frame @param {Fields} style @returns {Frame} */
function getContentBox(frame, style) {
  /** @param {string[]} sides From the highest precedence to the lowest. */
  const getInset = (sides) =>
    [sides.map((side) => style[`padding${side}`]), sides.map((side) => style[`border${side}Width`])]
      .map((values) => values.find(Number.isFinite) || 0)
      .reduce((padding, border) => padding + border);
  const left = getInset(["Start", "Left", "Horizontal", "Inline", ""]);
  const top = getInset(["Top", "Vertical", "Block", ""]);
  const width = frame.width - left - getInset(["End", "Right", "Horizontal", "Inline", ""]);
  return { x: frame.x + left, y: frame.y + top, width, height: frame.height - top };
}

/**
 * The horizontal position of each of `characters` in `line`, or `undefined` where the ellipsis replaces it.
 * @param {string[]} characters @param {TextLine} line
 * @param {{mode: string, tolerance: number, letterSpacing: number} | undefined} truncation For a line that may be truncated.
 * @returns {({x: number, width: number} | undefined)[]}
 */
function layOutLine(characters, line, truncation) {
  const fontSize = line.capHeight / TYPICAL_CAP_HEIGHT || 1;
  const widths = characters.map(
    (character) => estimateGlyphWidth(character) * fontSize + (truncation?.letterSpacing || 0),
  );
  const totalWidth = widths.reduce((sum, width) => sum + width, 0);
  const isTruncated = truncation && totalWidth > line.width * truncation.tolerance + fontSize;
  const scale = isTruncated ? 1 : line.width / totalWidth;
  const leadingRatio = { head: 0, middle: 0.5 }[truncation?.mode || ""] ?? 1;
  const textWidth = line.width - (truncation?.mode === "clip" ? 0 : fontSize);
  const isRightToLeft = /^[^A-Za-z]*[\u0590-\u08ff]/.test(line.text);
  let end = 0;
  return widths.map((estimatedWidth) => {
    const width = estimatedWidth * scale;
    end += width;
    const isLeading = !isTruncated || end <= textWidth * leadingRatio;
    if (!isLeading && totalWidth - (end - width) > textWidth * (1 - leadingRatio)) return undefined;
    const offset = end - width - (isLeading ? 0 : totalWidth - line.width);
    return { x: line.x + (isRightToLeft ? line.width - offset - width : offset), width };
  });
}

/** One glyph for each code point of `paragraph` other than whitespace; `undefined` if its lines are unknown.
 * @param {View} paragraph @returns {Glyph[] | undefined} */
function layOutGlyphs(paragraph) {
  const props = getProps(paragraph.fiber);
  const lines = getTextLines(paragraph)?.slice(0, props.numberOfLines || undefined);
  if (!lines?.length || !paragraph.frame) return undefined;
  const style = flattenStyle(props.style);
  const box = getContentBox(paragraph.frame, style);
  const runs = collectTextRuns(paragraph.fiber, []);
  const sources = runs.flatMap(({ text, hosts }) =>
    Array.from(text.replace(/\s/g, ""), (source) => ({ source, hosts })),
  );
  /** @type {Glyph[]} */
  const glyphs = sources.map(({ hosts }) => ({ hosts }));
  const hasSystemFont = runs.every(({ text, hosts }) => {
    const runStyle = getInheritedStyle(hosts);
    const isUniform = runStyle.fontSize === style.fontSize && !UNKNOWN_WIDTH_CHARACTER.test(text);
    return isUniform && (runStyle.fontFamily ?? "System") === "System";
  });
  const truncation = {
    mode: props.ellipsizeMode || "tail",
    tolerance: hasSystemFont ? SYSTEM_FONT_TOLERANCE : CUSTOM_FONT_TOLERANCE,
    letterSpacing: style.letterSpacing || 0,
  };
  const isIos = getPlatformName() === "ios";
  let glyphIndex = 0;
  lines.forEach((line, lineIndex) => {
    const isLastLine = lineIndex === lines.length - 1;
    // iOS reports the characters that the ellipsis replaces as part of the last line.
    const mayBeTruncated = isIos && isLastLine && line.width > box.width - 4 * line.capHeight;
    // Android overwrites them, with the ellipsis and then U+FEFF.
    const characters = Array.from(line.text.replace(/\n[\s\S]*| +$|\ufeff/g, ""));
    const positions = layOutLine(characters, line, mayBeTruncated ? truncation : undefined);
    characters.forEach((character, index) => {
      if (isLastLine && character === "\u2026" && sources[glyphIndex]?.source !== character) {
        // What follows an ellipsis is the end of the paragraph.
        const remainder = characters.slice(index + 1).filter((other) => /\S/.test(other));
        glyphIndex = Math.max(glyphIndex + 1, glyphs.length - remainder.length);
      } else if (/[^\s\ufffc]/.test(character) && glyphIndex < glyphs.length) {
        const position = positions[index];
        const frame = position && {
          x: box.x + position.x,
          y: box.y + line.y,
          width: position.width,
          height: line.height,
        };
        Object.assign(glyphs[glyphIndex++], { frame, lineIndex });
      }
    });
  });
  return glyphs;
}

/** @param {Frame[]} frames At least one. @returns {Frame} */
function getBoundingFrame(frames) {
  return frames.reduce((first, second) => {
    const x = Math.min(first.x, second.x);
    const y = Math.min(first.y, second.y);
    const width = Math.max(first.x + first.width, second.x + second.width) - x;
    return { x, y, width, height: Math.max(first.y + first.height, second.y + second.height) - y };
  });
}

/** A frame for each line on which the nested `Text` host `span` is drawn. @param {Glyph[]} glyphs @param {Fiber} span */
function getSpanFrames(glyphs, span) {
  const ownGlyphs = glyphs.filter((glyph) => glyph.frame && glyph.hosts.includes(span));
  return Array.from(new Set(ownGlyphs.map((glyph) => glyph.lineIndex)), (lineIndex) =>
    getBoundingFrame(ownGlyphs.flatMap((glyph) => (glyph.lineIndex === lineIndex && glyph.frame) || [])),
  );
}

/** The text of `fiber`, a paragraph or a span in it, with an ellipsis for each run of words that are not displayed;
 * `undefined` if there is none. @param {Fiber} fiber @param {Glyph[]} glyphs The paragraph's.
 * @param {(wordGlyphs: Glyph[]) => boolean} isDisplayed */
function getDisplayedText(fiber, glyphs, isDisplayed) {
  const remaining = glyphs.filter((glyph) => glyph.hosts.includes(fiber));
  const text = collectTextRuns(fiber, [])
    .map((run) => run.text)
    .join("");
  const displayed = text.replace(WORD, (word) =>
    isDisplayed(remaining.splice(0, Array.from(word).length)) ? word : "\u2026",
  );
  return displayed === text ? undefined : displayed.replace(/\u2026(\s*\u2026)+/g, "\u2026");
}
