//! Metro's inspector proxy, through which native apps are reached.

use std::time::Duration;

use anyhow::Result;
use serde_json::Value;

use crate::cdp::{CDP_CALL_TIMEOUT, Connection, ResponseTimeoutError};

/// Metro keeps listing apps that have exited, and accepts sockets for them.
const LIVENESS_TIMEOUT: Duration = Duration::from_secs(5);

/// The main JavaScript runtime of one app on one device.
#[derive(Debug, Clone)]
pub struct Page {
    /// Stays the same when the app restarts.
    pub device_key: String,
    pub device_name: String,
    pub app_id: String,
    socket_url: String,
}

pub fn list_pages(port: u16) -> Result<Vec<Page>> {
    Ok(select_main_pages(&crate::cdp::list_targets(port, CDP_CALL_TIMEOUT)?))
}

fn select_main_pages(targets: &[Value]) -> Vec<Page> {
    let rank = |entry: &Value| {
        let label = format!("{} {}", entry["title"], entry["description"]);
        let is_secondary = ["Reanimated", "Worklet", "Experimental"].iter().any(|keyword| label.contains(keyword));
        (!is_secondary)
            .then(|| ["Bridgeless", "Hermes"].iter().position(|keyword| label.contains(keyword)).unwrap_or(2))
    };
    // The newest first, since it replaces an older page of the same rank.
    let mut ranked: Vec<_> = targets.iter().rev().filter_map(|entry| Some((rank(entry)?, entry))).collect();
    ranked.sort_by_key(|(rank, _)| *rank);
    let mut pages: Vec<Page> = Vec::new();
    for page in ranked.into_iter().filter_map(|(_, entry)| Page::from_target(entry)) {
        if pages.iter().all(|existing| existing.device_key != page.device_key) {
            pages.push(page);
        }
    }
    pages
}

impl Page {
    fn from_target(entry: &Value) -> Option<Self> {
        let device_name = entry["deviceName"].as_str().unwrap_or("device").to_owned();
        // Before React Native 0.76, the id was the description.
        let app_id = entry["appId"].as_str().or(entry["description"].as_str())?.to_owned();
        let device = entry["reactNative"]["logicalDeviceId"].as_str().unwrap_or(&device_name);
        let socket_url = entry["webSocketDebuggerUrl"].as_str()?.to_owned();
        Some(Self { device_key: format!("{device} {app_id}"), device_name, app_id, socket_url })
    }

    /// Opens a connection and verifies that it responds.
    pub fn connect(&self, port: u16) -> Result<Connection> {
        let attempt = |origin: Option<&str>| {
            let connection = Connection::open(port, &self.socket_url, origin)?;
            connection.evaluate("1", LIVENESS_TIMEOUT).map(|_| connection)
        };
        // Newer Metro versions require the `Origin` header, and some Expo versions close the connection if it is
        // present.
        attempt(Some(&format!("http://127.0.0.1:{port}"))).or_else(|error| {
            if error.is::<ResponseTimeoutError>() { Err(error) } else { attempt(None).map_err(|_| error) }
        })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn selects_main_runtime_per_device() {
        let entry = |device: &str, title: &str| json!({"deviceName": device, "title": title, "description": "shop", "webSocketDebuggerUrl": title});
        let targets = [
            entry("a", "React Native Bridgeless"),
            entry("a", "Hermes React Native"),
            entry("b", "Hermes React Native"),
            entry("b", "React Native Experimental (Improved Chrome Reloads)"),
            entry("c", "Reanimated UI runtime"),
        ];
        let selected =
            select_main_pages(&targets).into_iter().map(|page| format!("{}: {}", page.device_name, page.socket_url));
        assert_eq!(Vec::from_iter(selected), ["a: React Native Bridgeless", "b: Hermes React Native"]);
    }
}
