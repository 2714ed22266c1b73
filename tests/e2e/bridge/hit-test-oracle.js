// Runs in the page, and compares the text of `get_screen_state` with the browser's own hit testing. It uses only the
// DOM: nothing of React, and nothing of the probe. Returns the mismatches, and how much it compared.

(screenState) => {
  const CONTROL = 'a[href], button, input, select, summary, textarea, [role="button"], [tabindex="0"]';
  const GRID_STEP = 8;
  const mismatches = [];
  const describe = (element) => element?.outerHTML.replace(/ (class|style)="[^"]*"/g, "").slice(0, 160);
  const isPainted = (element) => element.checkVisibility({ opacityProperty: true, visibilityProperty: true });
  const removeGlyphs = (text) => text.replace(/\p{Private_Use}/gu, "").trim();

  const listedControls = new Set();
  const rows = [...screenState.matchAll(/^\((\d+), (\d+)\) (\w+)(.*)$/gm)];
  for (const [row, x, y, kind, details] of rows) {
    const point = [x / devicePixelRatio, y / devicePixelRatio];
    const hit = document.elementFromPoint(...point);
    const control = hit?.closest(CONTROL);
    const quoted = details.match(/(?<!label|placeholder|value|options) ("(?:[^"\\]|\\.)*")$/)?.[1];
    const words = quoted ? JSON.parse(quoted).split(/\s+/) : [];
    const hasWords = (element) => words.every((word) => element?.textContent.includes(word));
    if (["button", "input", "select", "switch"].includes(kind)) {
      const isReached = Boolean(control) && hasWords(control);
      if (isReached) listedControls.add(control);
      if (isReached === details.startsWith(" blocked")) mismatches.push(`${row}: the browser hits ${describe(hit)}`);
    } else if (kind === "text") {
      // Hit testing skips a floating label, and finds the field beside it.
      const scope = hit?.matches("input") ? hit.parentElement : hit;
      if (!hasWords(scope) || !isPainted(hit)) mismatches.push(`${row}: the browser hits ${describe(hit)}`);
    }
  }

  const hitElements = new Set();
  for (let y = GRID_STEP / 2; y < innerHeight; y += GRID_STEP) {
    for (let x = GRID_STEP / 2; x < innerWidth; x += GRID_STEP) hitElements.add(document.elementFromPoint(x, y));
  }
  const paintedElements = [...hitElements].filter(isPainted);
  const hitControls = new Set(paintedElements.flatMap((element) => element.closest(CONTROL) ?? []));
  for (const control of hitControls) {
    if (!listedControls.has(control)) mismatches.push(`not listed: ${describe(control)}`);
  }
  for (const node of paintedElements.flatMap((element) => [...element.childNodes])) {
    if (node.nodeType !== Node.TEXT_NODE) continue;
    const range = document.createRange();
    range.selectNode(node);
    const box = range.getBoundingClientRect();
    const isHit = document.elementFromPoint(box.x + box.width / 2, box.y + box.height / 2) === node.parentElement;
    if (isHit && !screenState.includes(removeGlyphs(node.data))) mismatches.push(`not listed: the text ${node.data}`);
  }
  return { mismatches, rowCount: rows.length, controlCount: hitControls.size };
};
