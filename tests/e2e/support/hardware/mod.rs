//! Fakes of Xcode, the Android SDK and their devices. They are stateful, print the real tools' output, and reject the
//! calls that the real tools reject. Unrecognized calls also fail.

mod android;
mod app;
mod builds;
mod input;
mod ios;
mod simulator;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use sysinfo::{ProcessRefreshKind, ProcessesToUpdate, System, UpdateKind};
use tiny_http::{Response, Server};

use self::app::{App, Build};
pub use self::simulator::FormFactor;
use self::simulator::{LaunchdProcess, get_data_directory};
use super::TestEnvironment;

pub const IPHONE: &str = "6F1C2B7A-0000-4000-8000-000000000001";
pub const IPHONE_2: &str = "6F1C2B7A-0000-4000-8000-000000000002";
/// An AVD's locks count as stale only if no process on the machine names it, so each test that
/// kills an emulator has an AVD that no other test runs.
pub const AVDS: [&str; 3] = ["Pixel_9_API_37", "Tablet_API_33", "Fold_API_35"];
pub const AVD: &str = AVDS[0];

#[derive(Default)]
pub struct Device {
    /// When the boot completes; `None` while the device is off.
    ready_at: Option<Instant>,
    pub boot_count: usize,
    pub windowed: bool,
    installed: BTreeMap<String, Build>,
    running: BTreeMap<String, Arc<App>>,
    /// Android only: the console port, and the program that is the emulator.
    process: Option<(u16, Option<i32>)>,
    pub files: BTreeMap<String, String>,
    pub reversed_ports: Vec<u16>,
    pub recording: bool,
    /// The button label of a system alert, which is invisible to apps.
    pub alert: Option<String>,
    /// The hardware buttons that were pressed.
    pub buttons: Vec<String>,
    /// Each gesture's fingers: start and end, in pixels.
    pub touches: Vec<Vec<f64>>,
    /// Android only: each app id with a runtime permission that it holds.
    granted_permissions: Vec<(String, String)>,
    pub form_factor: FormFactor,
    /// Simulators only.
    data_directory: Option<PathBuf>,
    launchd: Option<LaunchdProcess>,
    scheme_approvals: BTreeMap<String, String>,
}

impl Device {
    pub fn is_on(&self) -> bool {
        self.ready_at.is_some()
    }

    fn is_ready(&self) -> bool {
        self.ready_at.is_some_and(|ready_at| ready_at <= Instant::now())
    }

    pub fn finish_boot(&mut self) {
        self.ready_at = Some(Instant::now());
    }

    pub fn installed_apps(&self) -> Vec<String> {
        self.installed.keys().cloned().collect()
    }

    pub fn running_apps(&self) -> Vec<String> {
        self.running.keys().cloned().collect()
    }

    /// As if a running recording had reached its time limit. Returns whether one ran.
    pub fn end_recording(&mut self) -> bool {
        let file = self.files.iter_mut().find(|(name, _)| name.ends_with(".mp4")).filter(|_| self.recording);
        file.map(|(_, video)| (*video, self.recording) = ("three minutes".into(), false)).is_some()
    }

    pub fn power_off(&mut self) {
        self.ready_at = None;
        self.process = None;
        self.recording = false;
        self.launchd = None;
        self.running.clear();
        self.reversed_ports.clear();
    }

    fn power_on(&mut self, boot_time: Duration) {
        self.ready_at = Some(Instant::now() + boot_time);
        self.boot_count += 1;
        self.launchd = self.data_directory.as_deref().map(LaunchdProcess::spawn);
    }
}

#[derive(Default)]
pub struct State {
    pub devices: BTreeMap<&'static str, Device>,
    /// The platform of each build that was started.
    pub builds: Vec<&'static str>,
    /// The device and the Metro port of each app launch.
    pub metro_connections: Vec<(String, u16)>,
    /// Calls that the fakes did not recognize.
    unrecognized_calls: Vec<String>,
    pub boot_time: Duration,
    pub build_time: Duration,
    pub are_builds_blocked: bool,
    pub toolchain: u32,
    pub apps_ignore_metro_address: bool,
    /// Otherwise it is Xcode 27, which has Device Hub instead of Simulator.app and lists no `lastBootedAt`.
    pub is_xcode_26: bool,
    /// The `NAME=value` pairs that the simulator's window was last opened with.
    pub window_environment: Vec<String>,
}

#[derive(Clone)]
pub struct Hardware {
    state: Arc<Mutex<State>>,
    home: PathBuf,
}

struct Call {
    pid: i32,
    cwd: PathBuf,
    stdin: String,
}

impl Call {
    /// The caller's `NAME=value` pairs.
    fn read_environment(&self) -> Vec<String> {
        let pid = sysinfo::Pid::from_u32(self.pid.cast_unsigned());
        let mut system = System::new().unwrap();
        let details = ProcessRefreshKind::nothing().with_environ(UpdateKind::Always);
        system.refresh_processes_specifics(ProcessesToUpdate::Some(&[pid]), true, details);
        let pairs = system.process(pid).into_iter().flat_map(sysinfo::Process::environ);
        pairs.map(|pair| pair.to_string_lossy().into_owned()).collect()
    }
}

/// Exit code, standard output, standard error.
type Reply = (i32, Vec<u8>, String);

fn reply_success(text: impl Into<Vec<u8>>) -> Option<Reply> {
    Some((0, text.into(), String::new()))
}

fn reply_failure(code: i32, text: impl Into<String>) -> Option<Reply> {
    Some((code, Vec::new(), text.into()))
}

fn is_alive(pid: i32) -> bool {
    rustix::process::test_kill_process(rustix::process::Pid::from_raw(pid).unwrap()).is_ok()
}

impl TestEnvironment {
    /// Adds two simulators and three AVDs, all off. Call before `start_controller`.
    pub fn install_fake_hardware(&mut self) -> Hardware {
        let home = self.root.join("home");
        let simulators = [IPHONE, IPHONE_2]
            .map(|udid| (udid, Device { data_directory: Some(get_data_directory(&home, udid)), ..Device::default() }));
        let devices = simulators.into_iter().chain(AVDS.map(|name| (name, Device::default()))).collect();
        let state = State { devices, boot_time: Duration::from_millis(800), ..State::default() };
        let hardware = Hardware { state: Arc::new(Mutex::new(state)), home };
        let server = Server::http("127.0.0.1:0").unwrap();
        self.set_variable("HARDWARE", format!("http://{}", server.server_addr()));
        for tool in ["xcrun", "xcodebuild", "pod", "open", "axe", "idb", "adb", "emulator", "java"] {
            self.write_script(tool, include_str!("tool.sh"));
        }
        let server_hardware = hardware.clone();
        std::thread::spawn(move || {
            for mut request in server.incoming_requests() {
                let hardware = server_hardware.clone();
                std::thread::spawn(move || {
                    let directory = PathBuf::from(std::io::read_to_string(request.as_reader()).unwrap_or_default());
                    let (code, stdout, stderr) = hardware.handle_call(
                        &super::read_file(directory.join("words")),
                        super::read_file(directory.join("stdin")),
                    );
                    let _ = std::fs::write(directory.join("stdout"), stdout)
                        .and(std::fs::write(directory.join("stderr"), stderr));
                    let _ = request.respond(Response::from_string(code.to_string()));
                });
            }
        });
        hardware
    }
}

impl Hardware {
    pub fn lock_state(&self) -> MutexGuard<'_, State> {
        let mut state = self.state.lock().unwrap();
        let is_killed =
            |device: &&mut Device| device.process.and_then(|(_, pid)| pid).is_some_and(|pid| !is_alive(pid));
        state.devices.values_mut().filter(is_killed).for_each(Device::power_off);
        state
    }

    pub fn with_device<T>(&self, id: &str, action: impl FnOnce(&mut Device) -> T) -> T {
        action(self.lock_state().devices.get_mut(id).unwrap())
    }

    pub fn power_off_all(&self) {
        self.lock_state().devices.values_mut().for_each(Device::power_off);
    }

    /// Simulates a user who boots the device `id` and runs `app` on it, if `app` is set.
    pub fn simulate_user_session(&self, id: &str, app: Option<&str>) {
        let port = self.lock_state().find_free_console_port();
        self.with_device(id, |device| {
            if !device.is_on() {
                device.power_on(Duration::ZERO);
                device.process = (!id.contains('-')).then_some((port, None));
            }
            device.running = app.map(|app| (app.to_owned(), Arc::default())).into_iter().collect();
            device.installed.extend(app.map(|app| (app.to_owned(), Build::default())));
        });
    }

    #[track_caller]
    pub fn assert_no_unrecognized_calls(&self) {
        assert_eq!(self.lock_state().unrecognized_calls, Vec::<String>::new());
    }

    /// Blocks `call` while `condition` is true and the calling process is alive.
    fn block_while(&self, call: &Call, condition: impl Fn(&State) -> bool) {
        while is_alive(call.pid) && condition(&self.lock_state()) {
            std::thread::sleep(Duration::from_millis(20));
        }
    }

    fn handle_call(&self, words: &str, stdin: String) -> Reply {
        let words: Vec<&str> = words.split_terminator('\0').collect();
        let [pid, cwd, tool, arguments @ ..] = words.as_slice() else { return (1, Vec::new(), String::new()) };
        let call = Call { pid: pid.parse().unwrap(), cwd: cwd.into(), stdin };
        let reply = match (*tool, arguments) {
            ("xcrun", ["simctl", rest @ ..]) => self.handle_simctl(&call, rest),
            ("xcrun", ["devicectl", "device", "info", "displays", "--device", udid, "--json-output", file]) => {
                self.list_displays(udid, file)
            }
            ("open", _) => self.open_window(&call, arguments),
            ("axe" | "idb", _) => self.handle_ios_input(&call, tool, arguments),
            ("adb", _) => self.handle_adb(&call, arguments),
            ("emulator", _) => self.handle_emulator(&call, arguments),
            _ => self.handle_build_tool(&call, tool, arguments),
        };
        reply.unwrap_or_else(|| {
            self.lock_state().unrecognized_calls.push(words[2..].join(" "));
            (64, Vec::new(), format!("{tool}: unrecognized usage"))
        })
    }
}
