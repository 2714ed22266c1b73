// A paragraph's lines, in Helvetica's widths, and how each platform reports them to `onTextLayout`.

/** @typedef {import("./screen.mjs").Node} Node */
/** `node` is the innermost `Text` around it. @typedef {{character: string, node: Node, width: number}} Glyph */

/** In thousandths of an em. Any other character has 556. @type {[string, number][]} */
const GLYPH_WIDTHS = [
  ["ijl'", 222],
  [" !,./:;Ift[]", 278],
  ["()-r", 333],
  ["Jcksvxyz", 500],
  ["FTZ", 611],
  ["ABEKPSVXY", 667],
  ["CDHNRUw", 722],
  ["GOQ", 778],
  ["Mm", 833],
  ["W@", 944],
  ["\n", 0],
];

const getFontSize = (/** @type {Node} */ paragraph) => paragraph.props.fontSize ?? 14;
const getLineHeight = (/** @type {Node} */ paragraph) => Math.round(getFontSize(paragraph) * 1.2);
const sumWidths = (/** @type {Glyph[]} */ glyphs) => glyphs.reduce((sum, glyph) => sum + glyph.width, 0);
const joinCharacters = (/** @type {Glyph[]} */ glyphs) => glyphs.map((glyph) => glyph.character).join("");

/** @param {Node} node @param {number} fontSize @returns {Glyph[]} */
function listGlyphs(node, fontSize) {
  return node.children.flatMap((child) => {
    if (child.name !== "RCTRawText") return listGlyphs(child, fontSize);
    return Array.from(String(child.props.text), (character) => {
      const width = GLYPH_WIDTHS.find(([characters]) => characters.includes(character))?.[1] ?? 556;
      return { character, node, width: (width * fontSize) / 1000 };
    });
  });
}

/** Each line's drawn glyphs, and those that the ellipsis replaces. @param {Node} paragraph @param {number} maxWidth */
function breakLines(paragraph, maxWidth) {
  const remaining = listGlyphs(paragraph, getFontSize(paragraph));
  /** @type {{drawn: Glyph[], truncated: Glyph[]}[]} */
  const lines = [{ drawn: [], truncated: [] }];
  for (const word of joinCharacters(remaining).match(/[^ \n]* *\n?/g) ?? []) {
    const glyphs = remaining.splice(0, Array.from(word).length);
    const { drawn } = lines[lines.length - 1];
    // Yoga rounds a paragraph's width.
    const overflows = sumWidths([...drawn, ...glyphs.filter((glyph) => glyph.character !== " ")]) > maxWidth + 1;
    const startsLine = glyphs.length > 0 && drawn.length > 0 && (overflows || drawn.at(-1)?.character === "\n");
    if (startsLine) lines.push({ drawn: glyphs, truncated: [] });
    else drawn.push(...glyphs);
  }
  const overflow = lines.splice(paragraph.props.numberOfLines || lines.length).flatMap((line) => line.drawn);
  if (overflow.length > 0) {
    const last = lines[lines.length - 1];
    last.truncated = [...last.drawn, ...overflow];
    last.drawn = [];
    const fits = (/** @type {Glyph} */ glyph) => sumWidths([...last.drawn, glyph]) + getFontSize(paragraph) <= maxWidth;
    while (last.truncated.length > 0 && last.truncated[0].character !== "\n" && fits(last.truncated[0])) {
      last.drawn.push(...last.truncated.splice(0, 1));
    }
  }
  return lines;
}

/** iOS includes the truncated characters in the last line (RCTTextLayoutManager.mm). Android overwrites them with an
 * ellipsis and U+FEFF (FontMetricsUtil.kt, with `Layout.Ellipsizer`).
 * @param {Node} paragraph @param {number} maxWidth @param {string} platform */
export function measureLines(paragraph, maxWidth, platform) {
  const height = getLineHeight(paragraph);
  return breakLines(paragraph, maxWidth).map(({ drawn, truncated }, index) => {
    const overwritten = truncated.map((_, offset) => (offset === 0 ? "\u2026" : "\ufeff")).join("");
    const text = joinCharacters(drawn) + (platform === "ios" ? joinCharacters(truncated) : overwritten);
    const width = Math.min(maxWidth, sumWidths(drawn) + (truncated.length > 0 ? getFontSize(paragraph) : 0));
    return { text, x: 0, y: index * height, width, height, capHeight: getFontSize(paragraph) * 0.718 };
  });
}

/** The `Text` that a touch reaches. @param {Node} paragraph @param {number} maxWidth @param {{x: number, y: number}} point */
export function findSpanAt(paragraph, maxWidth, point) {
  const glyphs = breakLines(paragraph, maxWidth)[Math.floor(point.y / getLineHeight(paragraph))]?.drawn ?? [];
  return glyphs.find((_, index) => sumWidths(glyphs.slice(0, index + 1)) > point.x)?.node ?? paragraph;
}
