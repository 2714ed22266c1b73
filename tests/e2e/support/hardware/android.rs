use percent_encoding::percent_decode_str;
use regex::Regex;

use super::app::{ANDROID_MODEL, Build, MetroAddress, get_api_level, parse_port};
use super::{AVDS, Call, Device, Hardware, Reply, State, reply_failure, reply_success};
use crate::support::{read_file, write_file};

const LOCAL_NETWORK_PERMISSION: &str = "android.permission.ACCESS_LOCAL_NETWORK";

impl State {
    pub(super) fn find_free_console_port(&self) -> u16 {
        (5554..).step_by(2).find(|port| self.find_avd_by_port(*port).is_none()).unwrap()
    }

    fn find_avd_by_port(&self, port: u16) -> Option<&'static str> {
        self.devices
            .iter()
            .find(|(_, device)| device.process.is_some_and(|(console_port, _)| console_port == port))
            .map(|(name, _)| *name)
    }
}

impl Hardware {
    pub(super) fn handle_emulator(&self, call: &Call, arguments: &[&str]) -> Option<Reply> {
        let ["-avd", name, flags @ ..] = arguments else {
            return reply_success(format!("INFO    | Storing crashdata in: /tmp/x\n{}\n", AVDS.join("\n")))
                .filter(|_| arguments == ["-list-avds"]);
        };
        let lock = self.home.join(format!(".android/avd/{name}.avd/multiinstance.lock"));
        let mut state = self.lock_state();
        let port = state.find_free_console_port();
        let boot_time = state.boot_time;
        let device = state.devices.get_mut(*name)?;
        if device.is_on() || lock.exists() {
            return reply_failure(
                1,
                "ERROR   | Running multiple emulators with the same AVD is an experimental feature.",
            );
        }
        write_file(&lock, "");
        device.power_on(boot_time);
        device.process = Some((port, Some(call.pid)));
        device.windowed = !flags.contains(&"-no-window");
        drop(state);
        self.block_while(call, |state| state.devices[*name].process == Some((port, Some(call.pid))));
        // SIGKILL leaves a stale lock file.
        if super::is_alive(call.pid) {
            let _ = std::fs::remove_file(lock);
        }
        reply_success("")
    }

    pub(super) fn handle_adb(&self, call: &Call, arguments: &[&str]) -> Option<Reply> {
        let ["-s", serial, rest @ ..] = arguments else {
            let rows: String = self
                .lock_state()
                .devices
                .values()
                .filter_map(|device| Some(format!("emulator-{}\tdevice\n", device.process?.0)))
                .collect();
            return reply_success(format!("List of devices attached\n{rows}R58M\tunauthorized\n\n"))
                .filter(|_| arguments == ["devices"]);
        };
        let matching_avd =
            serial.strip_prefix("emulator-").and_then(|port| self.lock_state().find_avd_by_port(port.parse().ok()?));
        let Some(avd) = matching_avd else { return reply_failure(1, format!("error: device '{serial}' not found")) };
        if let ["shell", line @ ..] = rest {
            // The device's shell parses the line again, and an unquoted `&` ends the command.
            let line = line.join(" ");
            let mut is_quoted = false;
            let end = line.find(|c| {
                is_quoted ^= c == '\'';
                c == '&' && !is_quoted
            });
            let arguments = shell_words::split(&line[..end.unwrap_or(line.len())]).ok()?;
            return self.handle_android_shell(call, avd, &Vec::from_iter(arguments.iter().map(String::as_str)));
        }
        match rest {
            ["exec-out", "screencap", "-p"] => {
                return reply_success(
                    [b"[Warning] Multiple displays were found\n".to_vec(), self.capture_screenshot(avd)].concat(),
                );
            }
            ["exec-out", "uiautomator", "dump", "/dev/tty"] => return self.render_android_tree(avd),
            _ => {}
        }
        self.with_device(avd, |device| match rest {
            ["emu", "avd", "name"] => reply_success(format!("{avd}\r\nOK\r\n")),
            ["emu", "kill"] => {
                device.power_off();
                reply_success("OK: killing emulator, bye bye\r\n")
            }
            ["install", .., file] if !device.is_ready() => reply_failure(1, format!("adb: failed to install {file}: cmd: Can't find service: package")),
            ["install", "-r", "-d", "-t", file] => {
                let build = Build(serde_json::from_str(&read_file(file)).ok()?);
                let id = build.0["id"].as_str()?.to_owned();
                if device.installed.get(&id).is_some_and(|old| old.0.is_null()) {
                    return reply_failure(1, format!("adb: failed to install {file}: Failure [INSTALL_FAILED_UPDATE_INCOMPATIBLE: signatures do not match]"));
                }
                device.running.remove(&id);
                device.installed.insert(id, build);
                reply_success("Success\n")
            }
            ["uninstall", id] => {
                device.running.remove(*id);
                device.granted_permissions.retain(|(holder, _)| holder != id);
                device.installed.remove(*id).and(reply_success("Success\n"))
            }
            ["reverse", "--remove", port] if !device.reversed_ports.contains(&parse_port(port)?) => reply_failure(1, format!("adb: error: listener '{port}' not found")),
            ["reverse", "--remove", port] => {
                device.reversed_ports.retain(|other| Some(*other) != parse_port(port));
                reply_success("")
            }
            ["reverse", from, to] if from == to => {
                device.reversed_ports.push(parse_port(from)?);
                reply_success("")
            }
            ["pull", from, to] => device.files.get(*from).map_or(reply_failure(1, "adb: error: remote object does not exist"), |content| std::fs::write(to, content).ok().and(reply_success(""))),
            _ => None,
        })
    }

    fn handle_android_shell(&self, call: &Call, avd: &str, arguments: &[&str]) -> Option<Reply> {
        match arguments {
            ["am", "start", "-n", component, extras @ ..] => self.launch_android(avd, component, extras),
            ["am", "start", "-a", "android.intent.action.VIEW", "-d", url] => self.open_link(avd, url),
            ["input" | "monkey", ..] => self.handle_android_input(avd, arguments),
            ["getprop", "ro.build.version.sdk"] => reply_success(format!("{}\n", get_api_level(avd))),
            ["pm", "grant", id, LOCAL_NETWORK_PERMISSION] => self.grant_local_network(avd, id),
            ["screenrecord", "--time-limit", "0", _] if avd.ends_with("33") => {
                reply_failure(2, "Time limit 0s outside acceptable range [1,180]")
            }
            ["screenrecord", "--time-limit", "0" | "180", file] => {
                self.with_device(avd, |device| {
                    (device.recording = true, device.files.insert((*file).into(), String::new()))
                });
                self.block_while(call, |state| state.devices[avd].recording);
                reply_success("")
            }
            _ => self.with_device(avd, |device| handle_nonblocking_command(device, arguments, &call.stdin)),
        }
    }

    fn grant_local_network(&self, avd: &str, id: &str) -> Option<Reply> {
        let header = "Exception occurred while executing 'grant':\njava.lang";
        if get_api_level(avd) < 37 {
            return reply_failure(
                255,
                format!("{header}.IllegalArgumentException: Unknown permission: {LOCAL_NETWORK_PERMISSION}"),
            );
        }
        self.with_device(avd, |device| {
            if device.installed.get(id)?.0["reactNative"] != true {
                return reply_failure(
                    255,
                    format!("{header}.SecurityException: Package {id} has not requested permission"),
                );
            }
            device.granted_permissions.push((id.into(), LOCAL_NETWORK_PERMISSION.into()));
            reply_success("")
        })
    }

    fn launch_android(&self, avd: &str, component: &str, extras: &[&str]) -> Option<Reply> {
        let (id, activity) = component.split_once('/')?;
        let (build, is_running) =
            self.with_device(avd, |device| (device.installed.get(id).cloned(), device.running.contains_key(id)));
        let Some(build) = build.filter(|build| build.0["activity"] == activity) else {
            return Some((0, vec![], format!("Error: Activity class {{{component}}} does not exist.")));
        };
        if is_running {
            return reply_success("Warning: Activity not started, its current task has been brought to the front");
        }
        let permission = (id.to_owned(), LOCAL_NETWORK_PERMISSION.to_owned());
        let has_permission = self.with_device(avd, |device| device.granted_permissions.contains(&permission));
        if get_api_level(avd) >= 37 && build.0["reactNative"] == true && !has_permission {
            // The process runs, and loads no bundle while the permission dialog is open.
            self.with_device(avd, |device| {
                device.alert = Some("Allow".into());
                device.running.insert(id.to_owned(), Default::default());
            });
            return reply_success(format!("Starting: Intent {{ cmp={component} }}"));
        }
        let address = self.with_device(avd, |device| {
            if build.0["devClient"] == true {
                let link = extras.windows(2).find(|pair| pair[0] == "-d")?[1];
                let query =
                    link.strip_prefix(&format!("exp+{}://expo-development-client/?url=", build.0["slug"].as_str()?))?;
                let url = percent_decode_str(query.split_once("&disableOnboarding=1")?.0).decode_utf8().ok()?;
                return MetroAddress::parse(&url);
            }
            let preferences = device.files.get(&format!("{id}/shared_prefs/{id}_preferences.xml"))?;
            MetroAddress::parse(&Regex::new(r#"name="debug_http_host">([^<]+)<"#).unwrap().captures(preferences)?[1])
        });
        self.start_app(avd, id, address);
        reply_success(format!("Starting: Intent {{ cmp={component} }}"))
    }
}

fn handle_nonblocking_command(device: &mut Device, arguments: &[&str], stdin: &str) -> Option<Reply> {
    match arguments {
        // A real device reports this well before an app can be installed.
        ["getprop", "sys.boot_completed"] => reply_success("1\n"),
        ["getprop", "init.svc.bootanim"] => reply_success("\n"),
        ["getprop", "ro.product.model"] => reply_success(format!("{ANDROID_MODEL}\n")),
        ["logcat", "-d", "-t", _, "--pid" | "-b", _] => {
            reply_success("01-04 12:00:00.000 4711 4711 E Shop: native line\n")
        }
        ["tee", file] => {
            device.files.insert((*file).into(), stdin.to_owned());
            reply_success(stdin)
        }
        ["service", "list"] if device.is_ready() => {
            reply_success("0\tactivity: [x]\n1\tpackage: [x]\n2\twindow: [x]\n")
        }
        ["service", "list"] => reply_success("Found 0 services:\n"),
        ["pm", "list", "packages", "-3"] => reply_success(
            String::from_iter(device.installed.keys().map(|id| format!("package:{id}\n"))) + "package:store.app\n",
        ),
        ["pidof", id] if device.running.contains_key(*id) || *id == "store.app" => reply_success("4711\n"),
        ["pidof", _] => reply_failure(1, ""),
        ["run-as", id, ..] if !device.installed.contains_key(*id) => {
            reply_failure(1, format!("run-as: package not debuggable: {id}"))
        }
        ["run-as", _, "true"] | ["run-as", _, "mkdir", "-p", _] => reply_success(""),
        ["run-as", id, command @ ..] if matches!(command, ["ls" | "rm" | "tar", ..]) => {
            run_in_data_directory(device, id, command, stdin)
        }
        ["run-as", id, "cat", file] => device
            .files
            .get(&format!("{id}/{file}"))
            .map_or(reply_failure(1, "No such file or directory"), |text| reply_success(text.as_str())),
        ["run-as", id, "tee", file] => {
            device.files.insert(format!("{id}/{file}"), stdin.to_owned());
            reply_success(stdin)
        }
        ["am", "force-stop", id] => {
            device.running.remove(*id);
            reply_success("")
        }
        ["cmd", "package", "resolve-activity", "--brief", "-a", _, "-c", _, id] => reply_success(format!(
            "priority=0 preferredOrder=0\n{id}/{}\n",
            device.installed.get(*id)?.0["activity"].as_str()?
        )),
        ["pkill", "-INT", "-f", file] if std::mem::take(&mut device.recording) => {
            device.files.insert((*file).into(), "whole video".into()).and(reply_success(""))
        }
        ["pkill", ..] => reply_failure(1, ""),
        ["rm", "-f", file] => {
            device.files.remove(*file);
            reply_success("")
        }
        _ => None,
    }
}

/// Runs the host's `command` on a copy of the data of the app `id`, and stores the resulting files.
fn run_in_data_directory(device: &mut Device, id: &str, command: &[&str], stdin: &str) -> Option<Reply> {
    let scratch = tempfile::tempdir().ok()?;
    let directory = scratch.path().join(id);
    std::fs::create_dir_all(directory.join("code_cache")).ok()?;
    for (path, content) in device.files.extract_if(.., |path, _| path.starts_with(&format!("{id}/"))) {
        write_file(&scratch.path().join(path), &content);
    }
    write_file(&scratch.path().join("stdin"), stdin);
    let input = std::fs::File::open(scratch.path().join("stdin")).ok()?;
    let mut process = std::process::Command::new(command[0]);
    let output = process.args(&command[1..]).current_dir(&directory).stdin(input).output().ok()?;
    for (_, file) in execbro_drivers::tree::list_files_by_size(&directory) {
        device.files.insert(file.strip_prefix(scratch.path()).ok()?.to_str()?.to_owned(), read_file(&file));
    }
    Some((output.status.code()?, output.stdout, String::from_utf8_lossy(&output.stderr).into_owned()))
}
