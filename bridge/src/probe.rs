//! The script that runs inside the app, put together from `js/`.

use std::ffi::OsString;
use std::path::Path;
use std::process::Command;

use anyhow::Result;
use execbro_disk::{Durability, write_atomic};
use execbro_drivers::ports::add_ipv4_preference;
use serde_json::{Value, json};

const PROBE_SCRIPTS: &[&str] = &[
    include_str!("../js/core.js"),
    include_str!("../js/fibers.js"),
    include_str!("../js/geometry.js"),
    include_str!("../js/screen.js"),
    include_str!("../js/visibility.js"),
    include_str!("../js/scene-web.js"),
    include_str!("../js/scene-native.js"),
    include_str!("../js/text-native.js"),
    include_str!("../js/svg-path.js"),
    include_str!("../js/svg-native.js"),
    include_str!("../js/dialogs-native.js"),
    include_str!("../js/scrolling.js"),
    include_str!("../js/fields.js"),
    include_str!("../js/components.js"),
    include_str!("../js/state.js"),
    include_str!("../js/routes.js"),
    include_str!("../js/appearance.js"),
    include_str!("../js/activity.js"),
    include_str!("../js/evaluate.js"),
    include_str!("../js/network.js"),
    include_str!("../js/tooling.js"),
    include_str!("../js/main.js"),
];

/// An expression that starts the probe, or passes its options to the one that is there. `is_early`: no line of the app has run yet, and a bridge
/// is about to attach.
pub fn build_probe_source(is_early: bool) -> String {
    let options = json!({"isEarly": is_early});
    format!(
        "(function () {{\nif (globalThis.__execbro) return __execbro.configure?.({options});\n{}\nstart({options});\n}})()",
        PROBE_SCRIPTS.concat()
    )
}

/// Makes Metro prepend the probe to every native bundle. The probe's files are written to `directory`.
pub fn add_probe_to_bundles(metro: &mut Command, node_options: Option<OsString>, directory: &Path) -> Result<()> {
    let preload = directory.join("metro-preload.cjs");
    write_atomic(&directory.join("probe.js"), build_probe_source(true).as_bytes(), Durability::Unsynced)?;
    write_atomic(&preload, include_bytes!("../metro-preload.cjs"), Durability::Unsynced)?;
    let mut options = add_ipv4_preference(node_options);
    options.push(format!(" --require {}", Value::from(preload.to_string_lossy())));
    metro.env("NODE_OPTIONS", options);
    Ok(())
}

/// A value as JavaScript source. Hermes mangles anything but ASCII in what a debugger evaluates.
pub(crate) fn to_js_literal(value: &Value) -> String {
    let escape = |unit: u16| match u8::try_from(unit) {
        Ok(byte) if byte.is_ascii() => char::from(byte).to_string(),
        _ => format!("\\u{unit:04x}"),
    };
    value.to_string().encode_utf16().map(escape).collect()
}
