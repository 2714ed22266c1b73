//! Opening a URL on a simulator without its "Open in …?" alert.

use std::path::Path;

use anyhow::Result;

use super::Device;
use super::ios::{Simulator, run_simctl};

const APPROVAL_DOMAIN: &str = "com.apple.launchservices.schemeapproval";

pub(super) fn open_url(simulator: &Simulator, url: &str) -> Result<()> {
    let scheme = url.split_once(':').map(|(scheme, _)| scheme.to_lowercase());
    if let Some(scheme) = scheme.filter(|scheme| !["http", "https"].contains(&scheme.as_str()))
        && let Some(app_id) = find_handler(simulator, &scheme)?
    {
        // Through `defaults`, since a booted simulator does not notice an edit of the domain's file.
        let key = format!("com.apple.CoreSimulator.CoreSimulatorBridge-->{scheme}");
        run_simctl(&["spawn", &simulator.0, "defaults", "write", APPROVAL_DOMAIN, &key, "-string", &app_id])?
            .into_stdout()?;
    }
    run_simctl(&["openurl", &simulator.0, url])?.into_stdout().map(drop)
}

/// The installed app that registers `scheme`. Flavors of one app often share a scheme, so a running app comes first.
fn find_handler(simulator: &Simulator, scheme: &str) -> Result<Option<String>> {
    let registers_scheme = |app_id: &String| {
        read_schemes(simulator, app_id).unwrap_or_default().iter().any(|other| other.eq_ignore_ascii_case(scheme))
    };
    match simulator.list_running_apps()?.into_iter().find(registers_scheme) {
        Some(app_id) => Ok(Some(app_id)),
        None => Ok(simulator.list_installed_apps()?.into_iter().find(registers_scheme)),
    }
}

fn read_schemes(simulator: &Simulator, app_id: &str) -> Option<Vec<String>> {
    let bundle = run_simctl(&["get_app_container", &simulator.0, app_id, "app"]).ok()?.into_stdout().ok()?;
    let info = plist::Value::from_file(Path::new(&bundle).join("Info.plist")).ok()?;
    let url_types = info.as_dictionary()?.get("CFBundleURLTypes")?.as_array()?;
    let schemes = url_types.iter().filter_map(|entry| entry.as_dictionary()?.get("CFBundleURLSchemes")?.as_array());
    Some(schemes.flatten().filter_map(plist::Value::as_string).map(String::from).collect())
}
