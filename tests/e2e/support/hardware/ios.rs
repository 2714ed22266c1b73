use std::path::Path;

use serde_json::json;

use super::app::{Build, MetroAddress, is_metro_running};
use super::{Call, Hardware, IPHONE, IPHONE_2, Reply, reply_failure, reply_success};
use crate::support::read_file;

fn reply_invalid_state(action: &str, state: &str) -> Option<Reply> {
    let header = "An error was encountered processing the command (domain=com.apple.CoreSimulator.SimError, code=405):";
    reply_failure(149, format!("{header}\nUnable to {action} in current state: {state}\n"))
}

impl Hardware {
    pub(super) fn handle_simctl(&self, call: &Call, words: &[&str]) -> Option<Reply> {
        if words == ["list", "devices", "--json"] {
            let entry = |udid: &str, name: &str| {
                let state = if self.with_device(udid, |device| device.is_on()) { "Booted" } else { "Shutdown" };
                let booted_at = format!("2026-07-01T10:00:{:02}Z", self.with_device(udid, |device| device.boot_count));
                let time_key = if self.lock_state().is_xcode_26 { "lastBootedAt" } else { "lastUsedAt" };
                let data_path = self.with_device(udid, |device| device.data_directory.clone());
                json!({"udid": udid, "name": name, "state": state, "isAvailable": true, time_key: booted_at, "dataPath": data_path})
            };
            let other = |name: &str, available: bool| json!({"udid": format!("0-{name}"), "name": name, "state": "Shutdown", "isAvailable": available});
            let devices = json!({
                "com.apple.CoreSimulator.SimRuntime.iOS-9-3": [other("iPhone 17", true)],
                "com.apple.CoreSimulator.SimRuntime.iOS-26-5": [other("iPhone Gone", false), entry(IPHONE, "iPhone 17"), entry(IPHONE_2, "iPhone Air")],
                "com.apple.CoreSimulator.SimRuntime.watchOS-26-5": [other("Apple Watch", true)],
            });
            return reply_success(format!("{:#}", json!({"devices": devices})));
        }
        let terminates = words.get(1) == Some(&"--terminate-running-process");
        let verb = words[0];
        let udid = *words.get(1 + usize::from(terminates))?;
        let rest = &words[2 + usize::from(terminates)..];
        if ![IPHONE, IPHONE_2].contains(&udid) {
            return reply_failure(148, format!("Invalid device: {udid}"));
        }
        let (is_on, is_ready) = self.with_device(udid, |device| (device.is_on(), device.is_ready()));
        match (verb, rest) {
            ("bootstatus", ["-b"]) => {
                let boot_time = self.lock_state().boot_time;
                self.with_device(udid, |device| (!is_on).then(|| device.power_on(boot_time)));
                self.block_while(call, |state| state.devices[udid].is_on() && !state.devices[udid].is_ready());
                reply_success("Status=4294967295, isTerminal=YES\nFinished\n")
            }
            ("shutdown", []) if !is_on => reply_invalid_state("shutdown device", "Shutdown"),
            ("shutdown", []) => {
                self.with_device(udid, super::Device::power_off);
                reply_success("")
            }
            _ if !is_ready => reply_invalid_state("lookup", if is_on { "Booting" } else { "Shutdown" }),
            ("launch", [id, arguments @ ..]) => self.launch_ios(udid, id, arguments, terminates),
            ("io", _) => self.capture_display(udid, rest),
            ("getenv", [name]) => self.read_simulator_variable(udid, name),
            ("get_app_container", [id, "app"]) => self.locate_app_bundle(udid, id),
            ("get_app_container", [id, "data"]) => self.locate_data_container(udid, id),
            ("spawn", ["launchctl", "kickstart", "-k", "system/com.apple.cfprefsd.xpc.daemon"]) => reply_success(""),
            ("openurl", [url]) => self.open_simulator_url(udid, url),
            _ => self.with_device(udid, |device| match (verb, rest) {
                ("spawn", ["launchctl", "list"]) => {
                    let rows = device.running.keys().map(|id| format!("4711\t0\tUIKitApplication:{id}[a1b2][rb-legacy]\n"));
                    let system = "PID\tStatus\tLabel\n99\t0\tUIKitApplication:com.apple.Spotlight[0][rb]\n-\t0\tUIKitApplication:gone.app[1][rb]\n";
                    reply_success(system.to_owned() + &String::from_iter(rows))
                }
                ("install", [path]) => {
                    let Ok(build) = serde_json::from_str(&read_file(Path::new(path).join("build.json"))).map(Build) else { return reply_failure(2, "No such file or directory") };
                    let id = build.0["id"].as_str()?.to_owned();
                    device.running.remove(&id);
                    device.installed.insert(id, build);
                    reply_success("")
                }
                ("terminate", [id]) => device.running.remove(*id).map_or(reply_failure(3, "found nothing to terminate"), |_| reply_success("")),
                ("listapps", []) => reply_success(String::from_iter(device.installed.keys().map(|id| format!("    CFBundleIdentifier = \"{id}\";\n")))),
                ("spawn", ["log", "show", "--last", _, "--style", "compact", "--predicate", _]) => reply_success("Timestamp Ty Process\n12:00:00 E Shop[4711] native line\n"),
                ("spawn", ["defaults", "write", "com.apple.launchservices.schemeapproval", key, "-string", id]) => {
                    device.scheme_approvals.insert((*key).into(), (*id).into());
                    reply_success("")
                }
                ("uninstall", [id]) => {
                    device.running.remove(*id);
                    device.installed.remove(*id);
                    reply_success("")
                }
                _ => None,
            }),
        }
    }

    fn launch_ios(&self, udid: &str, id: &str, arguments: &[&str], should_terminate: bool) -> Option<Reply> {
        let (build, is_running) =
            self.with_device(udid, |device| (device.installed.get(id).cloned(), device.running.contains_key(id)));
        let Some(build) = build else { return reply_failure(4, "The request to open the app failed.") };
        // Otherwise the app is only moved to the foreground, and `arguments` are ignored.
        if should_terminate || !is_running {
            let flag = if build.0["devClient"] == true { "--initialUrl" } else { "-RCT_jsLocation" };
            let address = arguments.windows(2).find(|pair| pair[0] == flag).and_then(|it| MetroAddress::parse(it[1]));
            self.start_app(udid, id, address.filter(|address| is_metro_running(address.port)));
        }
        reply_success(format!("{id}: 4711\n"))
    }
}
