// DOM elements, which only the web can render.
// biome-ignore-all lint/correctness/noReactNativeRawText: DOM elements take text directly

import { useState } from "react";

function drawCaption(canvas) {
  const context = canvas?.getContext("2d");
  if (!context) return;
  context.font = "24px sans-serif";
  context.fillText("Redeem voucher", 20, 40);
}

export default function DomScene() {
  const [size, setSize] = useState("m");
  const [pressed, setPressed] = useState("nothing");
  return (
    <div style={{ display: "grid", gap: 12, alignContent: "start", width: "100%" }}>
      <p>
        Pressed <b>{pressed}</b> with size {size}
      </p>
      <label>
        Cup
        <select data-testid="size" value={size} onChange={(event) => setSize(event.target.value)}>
          <option value="s">Small</option>
          <option value="m">Medium</option>
          <option value="l">Large</option>
        </select>
      </label>
      <button type="button" onClick={() => setPressed("export")}>
        <svg width="12" height="12" aria-hidden="true">
          <circle cx="6" cy="6" r="6" />
        </svg>
        Export data
      </button>
      {/* Only the accessibility tree has this button's name. */}
      <button
        type="button"
        title="Synchronize"
        style={{ height: 30, background: "#cde" }}
        onClick={() => setPressed("sync")}
      />
      <input placeholder="Comment" />
      <p style={{ height: 0, overflow: "hidden" }}>Folded note</p>
      <canvas ref={drawCaption} width="390" height="64" onPointerUp={() => setPressed("canvas")} />
      <details>
        <summary>Shipping</summary>
        <p>Three days</p>
      </details>
      <p style={{ visibility: "hidden" }}>Invisible note</p>
    </div>
  );
}
