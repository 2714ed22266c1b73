//! A debug build on a device. It resolves its Metro address as React Native does; `device/` then runs its real bundle.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};

use super::Hardware;
use crate::support::{project_path, tool_path};

/// The port of an unpinned app. A foreign process may listen on it, so the fake app never connects.
pub(super) const COMPILED_PORT: u16 = 8081;
pub(super) const ANDROID_MODEL: &str = "sdk_gphone64_arm64";
pub(super) const SCALE: f64 = 2.0;

/// The contents of a fake .app or .apk.
#[derive(Clone, Default)]
pub(super) struct Build(pub Value);

impl Build {
    pub(super) fn list_schemes(&self) -> Vec<String> {
        serde_json::from_value(self.0["schemes"].clone()).unwrap_or_default()
    }
}

/// The Metro that an app is pinned to, as the device names it.
pub(super) struct MetroAddress {
    host: String,
    pub port: u16,
}

impl MetroAddress {
    /// From `HOST:PORT`, or a URL with no path.
    pub(super) fn parse(address: &str) -> Option<Self> {
        let (host, _) = address.trim_start_matches("http://").split_once(':')?;
        Some(Self { host: host.to_owned(), port: parse_port(address)? })
    }

    /// On an emulator, loopback is the emulator itself unless `adb reverse` forwards the port, and 10.0.2.2 is the
    /// host's loopback. A simulator shares the host's network.
    fn can_reach_host(&self, device_id: &str, reversed_ports: &[u16]) -> bool {
        match self.host.as_str() {
            "localhost" | "127.0.0.1" => is_simulator(device_id) || reversed_ports.contains(&self.port),
            "10.0.2.2" => !is_simulator(device_id),
            _ => false,
        }
    }

    /// Whether Metro returns 403 for a request with this address in its `Host` header.
    fn is_forbidden(&self) -> bool {
        let request_status = || {
            let mut connection = TcpStream::connect(("127.0.0.1", self.port))?;
            write!(
                connection,
                "GET /status HTTP/1.1\r\nHost: {}:{}\r\nConnection: close\r\n\r\n",
                self.host, self.port
            )?;
            BufReader::new(connection).lines().next().transpose()
        };
        request_status().ok().flatten().is_some_and(|status_line| status_line.contains(" 403 "))
    }
}

/// Runs until its device drops it. An app without a Metro has no process.
#[derive(Default)]
pub(super) struct App(Option<Mutex<Child>>);

impl App {
    /// Sends `command` to `device/main.mjs`.
    pub(super) fn send_command(&self, command: Value) -> Option<Value> {
        let mut process = self.0.as_ref()?.lock().unwrap();
        let mut response = String::new();
        writeln!(process.stdin.as_mut()?, "{command}").ok()?;
        BufReader::new(process.stdout.as_mut()?).read_line(&mut response).ok()?;
        serde_json::from_str(&response).ok()
    }
}

impl Drop for App {
    fn drop(&mut self) {
        if let Some(process) = self.0.as_mut().and_then(|process| process.get_mut().ok()) {
            let _ = process.kill().and(process.wait());
        }
    }
}

pub(super) fn is_metro_running(port: u16) -> bool {
    execbro_drivers::metro::query_project_root(port, std::time::Duration::from_mins(1)).is_some()
}

pub(super) fn parse_port(address: &str) -> Option<u16> {
    address.trim_end_matches('/').rsplit(':').next()?.parse().ok()
}

fn is_simulator(device: &str) -> bool {
    device.contains('-')
}

/// The API level is the suffix of `avd`.
pub(super) fn get_api_level(avd: &str) -> u32 {
    avd.rsplit('_').next().unwrap().parse().unwrap()
}

/// In pixels. The Android screen is tall enough for its screenshots to be downscaled.
pub(super) fn get_screen_size(device: &str) -> (u32, u32) {
    (780, if is_simulator(device) { 1688 } else { 2100 })
}

impl Hardware {
    /// Simulates a user who runs a debug build of an Expo app against their own Metro.
    pub fn simulate_user_app(&self, device: &str, id: &str, port: u16) {
        self.simulate_user_session(device, None);
        let build = Build(json!({"id": id, "expo": true, "activity": ".MainActivity", "schemes": ["shop"]}));
        self.with_device(device, |device| device.installed.insert(id.to_owned(), build));
        if !is_simulator(device) {
            self.with_device(device, |device| device.reversed_ports.push(port));
        }
        self.start_app(device, id, Some(MetroAddress { host: "localhost".into(), port }));
    }

    pub(super) fn start_app(&self, device: &str, id: &str, pinned_address: Option<MetroAddress>) {
        let address = pinned_address.filter(|_| !self.lock_state().apps_ignore_metro_address);
        let port = address.as_ref().map_or(COMPILED_PORT, |address| address.port);
        let reversed_ports = self.with_device(device, |device| device.reversed_ports.clone());
        // Without a Metro that serves it, the app shows its error screen and runs no JavaScript.
        let served_address =
            address.filter(|address| address.can_reach_host(device, &reversed_ports) && !address.is_forbidden());
        let mut state = self.lock_state();
        state.metro_connections.push((device.to_owned(), port));
        let target_device = state.devices.get_mut(device).unwrap();
        let mut settings = target_device.installed[id].0.clone();
        if settings["crashes"] == true {
            return;
        }
        let (platform, name) = match device {
            super::IPHONE => ("ios", "iPhone 17".to_owned()),
            super::IPHONE_2 => ("ios", "iPhone Air".to_owned()),
            _ => {
                ("android", format!("{ANDROID_MODEL} - {} - API {}", get_api_level(device) - 20, get_api_level(device)))
            }
        };
        let (width, height) = get_screen_size(device);
        let run = json!({"port": port, "platform": platform, "name": name, "device": device, "width": width, "height": height, "scale": SCALE});
        let process = served_address.map(|address| {
            settings = crate::support::merge_json(settings.take(), &run);
            // The emulator's host alias is not valid on this machine.
            settings["host"] = address.host.replace("10.0.2.2", "127.0.0.1").into();
            let mut node = Command::new("node");
            node.arg(project_path("tests/e2e/support/hardware/device/main.mjs")).arg(settings.to_string());
            node.env_clear().env("PATH", std::env::var_os("PATH").unwrap()).env("LAB", self.home.parent().unwrap());
            node.env("TEST_TOOLS", tool_path("programs")).stdin(Stdio::piped()).stdout(Stdio::piped());
            Mutex::new(node.spawn().unwrap())
        });
        target_device.running.insert(id.to_owned(), Arc::new(App(process)));
    }

    /// Sends `command` to the foreground app, without blocking the other devices.
    pub(super) fn send_app_command(&self, device: &str, command: Value) -> Value {
        let app = self.with_device(device, |device| device.running.values().find(|app| app.0.is_some()).cloned());
        app.and_then(|app| app.send_command(command)).unwrap_or_default()
    }

    /// Returns an image filled with the color of the app's top right corner.
    pub(super) fn capture_screenshot(&self, device: &str) -> Vec<u8> {
        let color = self.send_app_command(device, json!(["colour"])).as_u64().unwrap_or_default().to_be_bytes();
        encode_png(get_screen_size(device), [color[5], color[6], color[7]])
    }
}

/// An image of one RGB colour.
pub(super) fn encode_png((width, height): (u32, u32), color: [u8; 3]) -> Vec<u8> {
    let mut bytes = Vec::new();
    let mut encoder = png::Encoder::new(&mut bytes, width, height);
    encoder.set_color(png::ColorType::Indexed);
    encoder.set_depth(png::BitDepth::One);
    encoder.set_palette(color.to_vec());
    encoder.write_header().unwrap().write_image_data(&vec![0; (width.div_ceil(8) * height) as usize]).unwrap();
    bytes
}
