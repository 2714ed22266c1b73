//! The host's disk, sleep inhibition, notifications and service manager.

pub mod executable;
pub mod notify;
pub mod service;
pub mod service_environment;

use std::io::PipeWriter;
use std::path::Path;
use std::process::{Command, Stdio};

/// With fewer free bytes, a failure is more likely caused by the disk than by the program.
const MIN_FREE_BYTES: u64 = 8 << 20;

/// Each command that inhibits sleep, with the consequence of its failure; the strongest first. Outside a local session,
/// polkit grants `sleep` only to an administrator.
const INHIBITORS: &[(&[&str], &str)] = if cfg!(target_os = "macos") {
    &[(&["caffeinate", "-i"], "the machine may sleep while Tasks run")]
} else {
    &[
        (
            &["systemd-inhibit", "--what=idle:sleep", "--who=execbro", "--why=Tasks are running"],
            "a suspend request can interrupt Tasks",
        ),
        (
            &["systemd-inhibit", "--what=idle", "--who=execbro", "--why=Tasks are running"],
            "the machine may sleep while Tasks run",
        ),
    ]
};

pub fn get_free_bytes(path: &Path) -> u64 {
    rustix::fs::statvfs(path).map_or(u64::MAX, |disk| disk.f_bavail * disk.f_frsize)
}

pub fn is_disk_full(path: &Path) -> bool {
    get_free_bytes(path) < MIN_FREE_BYTES
}

/// Lowers the scheduling priority of this process.
pub fn lower_priority() {
    let _ = rustix::process::nice(10);
}

/// Prevents system sleep until dropped, or until this process exits.
pub struct SleepInhibitor {
    /// The inhibitor runs `cat`, which exits when this end of its pipe is closed.
    _writer: Option<PipeWriter>,
}

impl SleepInhibitor {
    /// Calls `warn` for each inhibitor that fails.
    pub fn start(warn: fn(&str)) -> Self {
        let Ok((reader, writer)) = std::io::pipe() else { return Self { _writer: None } };
        std::thread::spawn(move || {
            for (arguments, consequence) in INHIBITORS {
                let mut command = build_silent_command(arguments[0]);
                command.args(&arguments[1..]).arg("cat");
                let cause = match reader.try_clone().and_then(|reader| command.stdin(reader).status()) {
                    Ok(status) if status.success() => return,
                    Ok(status) => status.to_string(),
                    Err(error) => error.to_string(),
                };
                warn(&format!("`{}` failed ({cause}), so {consequence}", arguments[..2].join(" ")));
            }
        });
        Self { _writer: Some(writer) }
    }
}

fn build_silent_command(program: &str) -> Command {
    let mut command = Command::new(program);
    command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
    command
}
