import { callApi } from "../api.js";
import { createButton, createButtonGroup, renderError, renderPlaceholder, showConfirmDialog } from "../controls.js";
import { createIcon, h, renderIfChanged } from "../dom.js";
import { serializeCalls } from "../events.js";
import { PLATFORM_LABELS, renderBadge, renderInlineCode, splitCamelCase } from "../format.js";

/** @param {{platform: string, name: string, metadata: Child, description?: Child, buttons: Child}} row */
function renderRow({ platform, name, metadata, description, buttons }) {
  const summary = [
    h("span", { class: "title" }, name),
    description && h("p", { class: "description" }, description),
    h("p", { class: "metadata" }, metadata),
  ];
  const icon = createIcon(platform === "web" ? "browser" : "phone");
  return h("li", {}, icon, h("div", { class: "summary" }, summary), h("div", { class: "row-buttons" }, buttons));
}

/** @param {Slot} slot */
function renderSlotState({ busy, enabled, state }) {
  if (busy) return renderBadge("busy", "In use");
  if (!enabled) return renderBadge("plain", "Disabled");
  return renderBadge(state === "Unavailable" ? "bad" : "plain", state === "Off" ? "Free" : splitCamelCase(state));
}

/** @param {Slot} slot @param {() => Promise<unknown>} refresh */
function renderSlotRow(slot, refresh) {
  const { id, platform, busy, heldBy } = slot;
  /** @param {"enabled" | "headless"} key @param {string} label @param {boolean} isChecked */
  const createSwitch = (key, label, isChecked) =>
    createButton(
      {
        id: `${key}-${id}`,
        role: "switch",
        "aria-checked": `${isChecked}`,
        "aria-label": `${label}: ${id}`,
        disabled: busy,
      },
      () => callApi(`devices/${id}`, "PATCH", { [key]: !slot[key] }).then(refresh),
      label,
    );
  const body = h("p", {}, "Tasks will no longer use it. The device itself is not changed.");
  const confirmRemoval = () =>
    showConfirmDialog({ title: `Remove ${id}?`, body, confirmLabel: "Remove", isDestructive: true }, () =>
      callApi(`devices/${id}`, "DELETE").then(refresh),
    );
  const holder = heldBy && ["Held by ", heldBy.includes("/") ? heldBy : h("a", { href: `#/tasks/${heldBy}` }, heldBy)];
  return renderRow({
    platform,
    name: id,
    metadata: [renderSlotState(slot), h("span", {}, PLATFORM_LABELS[platform])],
    description: holder || (slot.state === "Unavailable" && renderInlineCode(slot.message)),
    buttons: [
      platform !== "ios" && createSwitch("headless", "Window", !slot.headless),
      createSwitch("enabled", "Enabled", slot.enabled),
      createButton({ id: `remove-${id}`, "aria-label": `Remove ${id}`, disabled: busy }, confirmRemoval, "Remove"),
    ],
  });
}

/** @param {Device} device @param {() => Promise<unknown>} refresh */
function renderDeviceRow({ platform, deviceId, name, osVersion, booted }, refresh) {
  const addSlot = () => callApi("devices", "POST", { platform, deviceId }).then(refresh);
  const system = osVersion ? `${PLATFORM_LABELS[platform]} ${osVersion}` : PLATFORM_LABELS[platform];
  // Two simulators of one model and version differ only in their ids.
  const shortId = platform === "ios" && h("code", { title: deviceId }, deviceId.slice(0, 8));
  const label = osVersion ? `Add ${name}, ${system}` : `Add ${name}`;
  return renderRow({
    platform,
    name,
    metadata: [booted && renderBadge("plain", "Booted"), h("span", {}, system), shortId],
    buttons: createButton({ "aria-label": label }, addSlot, createIcon("plus"), "Add"),
  });
}

/** @param {Host} host */
function renderHostRow({ id, online, unschedulable, tasks, status }) {
  const state = online
    ? renderBadge(unschedulable ? "warn" : "good", unschedulable ? "Draining" : "Online")
    : renderBadge("bad", "Offline");
  const slotNames = status.slots.filter((slot) => slot.usable).map((slot) => slot.names[0]);
  const metadata = [
    `${tasks.length} of ${status.capacity} running`,
    status.agents.join(", "),
    slotNames.join(", ") || "No devices",
  ].map((text) => h("span", {}, text));
  const links = tasks.map((task, index) => [index > 0 && ", ", h("a", { href: `#/tasks/${task}` }, task)]);
  const summary = [
    h("span", { class: "title" }, id),
    links.length > 0 && h("p", { class: "description" }, links),
    h("p", { class: "metadata" }, state, metadata),
  ];
  return h("li", {}, createIcon("host"), h("div", { class: "summary" }, summary));
}

/** Each platform loads by itself, so that a tool that hangs delays no other. @param {string} platform @param {() => Promise<unknown>} refresh */
function createDiscoveryList(platform, refresh) {
  const label = PLATFORM_LABELS[platform];
  const element = createButtonGroup("discovered", `${label} devices`);
  element.append(renderPlaceholder(`Looking for ${label} devices…`));
  const loadDevices = serializeCalls(async () => {
    /** @type {{devices: Device[], errors: {message: string}[]}} */
    const { devices, errors } = await callApi(`devices/discovered?platform=${platform}`);
    renderIfChanged(element, [devices, errors], () => {
      if (errors.length) return renderPlaceholder([`Cannot list ${label} devices. `, renderError(errors[0].message)]);
      const rows = devices.filter((device) => !device.configured).map((device) => renderDeviceRow(device, refresh));
      return rows.length ? h("ul", { class: "rows" }, rows) : renderPlaceholder(`No other ${label} device.`);
    });
  });
  return { element, loadDevices };
}

/** @returns {Page} */
export function createDevicesPage() {
  const slotList = createButtonGroup("slot-list", "Devices for tasks");
  const hostSection = h("section", { hidden: true });
  const loadSlots = serializeCalls(async () => {
    /** @type {{slots: Slot[], hosts: Host[]}} */
    const { slots, hosts } = await callApi("devices");
    const isFleet = hosts.length > 0;
    hostSection.hidden = !isFleet;
    discoverySection.hidden = isFleet;
    renderIfChanged(hostSection, hosts, () => [
      h("h2", {}, "Hosts"),
      h("ul", { class: "rows hosts" }, hosts.map(renderHostRow)),
    ]);
    const emptyMessage = isFleet
      ? "None for the whole fleet; each host has its own."
      : "None yet, so no task can be proved. Add one from below.";
    const rows = slots.map((slot) => renderSlotRow(slot, () => refreshPlatform(slot.platform)));
    renderIfChanged(slotList, [slots, isFleet], () =>
      rows.length ? h("ul", { class: "rows slots" }, rows) : renderPlaceholder(emptyMessage),
    );
  });
  const discoveryLists = new Map(
    Object.keys(PLATFORM_LABELS).map((platform) => [
      platform,
      createDiscoveryList(platform, () => refreshPlatform(platform)),
    ]),
  );

  /** @param {string} platform @returns {Promise<void>} */
  function refreshPlatform(platform) {
    discoveryLists.get(platform)?.loadDevices().catch(console.warn);
    return loadSlots();
  }

  async function discoverDevices() {
    await Promise.all([...discoveryLists.values()].map((list) => list.loadDevices()));
  }

  const listElements = [...discoveryLists.values()].map((list) => list.element);
  const discoverySection = h("section", {}, h("h2", {}, "Also on this machine"), listElements);
  const view = h(
    "div",
    { class: "column" },
    h("div", { class: "heading" }, h("h1", {}, "Devices")),
    hostSection,
    h("section", {}, h("h2", {}, "For tasks"), slotList),
    discoverySection,
  );
  return { view, eventHandlers: { deviceslot: loadSlots, host: loadSlots, task: loadSlots, reset: discoverDevices } };
}
