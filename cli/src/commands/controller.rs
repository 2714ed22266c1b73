use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use execbro_client::{Client, poll_until};
use execbro_controller::{Queue, lock_instance, watch_file};
use execbro_disk::{Durability, Home, ignore_missing, write_atomic};
use execbro_drivers::host::executable::find_replacement;
use execbro_drivers::shell;
use execbro_reconcilers::Reconcilers;
use tokio::signal::unix::{SignalKind, signal};

use super::fleet::{Membership, NO_HOST_MESSAGE};
use crate::runner;

/// An on-demand controller exits after this long with nothing to do.
const IDLE_TIMEOUT: Duration = Duration::from_secs(3);
const EXECUTABLE_POLL_INTERVAL: Duration = Duration::from_secs(1);

enum Shutdown {
    Requested,
    ExecutableRemoved,
}

pub fn run_controller(client: Client, on_demand: bool, membership: Option<Membership>) -> Result<()> {
    if on_demand {
        // Closing the terminal that started it must not end it.
        // This fails after `exec_replacement`, when the process already leads its session.
        let _ = rustix::process::setsid();
    }
    let _instance_lock = lock_instance(&client.home)?;
    let idle_exit_marker = client.home.idle_exit_marker();
    ignore_missing(fs_err::remove_file(&idle_exit_marker))?;
    crate::output::init_logging();
    runner::ensure_legacy_worker_stopped(&client.home)?;
    let importer = client.clone();
    let run_import =
        move || runner::import_runner_state(&importer).into_iter().for_each(|error| tracing::warn!("{error:#}"));
    run_import();
    let _config_watch = watch_file(&client.home.config(), run_import)?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let executable = std::env::current_exe()?;
    let shutdown = runtime.block_on(async {
        let mut terminate = signal(SignalKind::terminate())?;
        let mut interrupt = signal(SignalKind::interrupt())?;
        let queue = Queue::default();
        tracing::info!("watching {}", client.home.resources().display());
        let (reconcilers, _watches) = Reconcilers::start(client.store, client.home, executable.clone(), queue.clone())?;
        membership.map_or(Ok(()), |membership| membership.join_fleet(reconcilers.get_context()))?;
        tokio::select! {
            () = execbro_controller::run_reconcile_loop(reconcilers.clone(), queue) => {}
            () = wait_until_idle(&reconcilers), if on_demand => {
                tracing::info!("nothing left to do");
                write_atomic(&idle_exit_marker, b"", Durability::Unsynced)?;
            }
            () = wait_until_removed(&executable) => return Ok(Shutdown::ExecutableRemoved),
            _ = terminate.recv() => tracing::info!("stopping; running work carries on"),
            _ = interrupt.recv() => tracing::info!("stopping; running work carries on"),
        }
        anyhow::Ok(Shutdown::Requested)
    })?;
    // Waits for running reconciles, so that none overlaps with the next controller's.
    drop(runtime);
    match shutdown {
        Shutdown::Requested => Ok(()),
        Shutdown::ExecutableRemoved => exec_replacement(&executable),
    }
}

/// Returns once `executable` is missing at two consecutive polls. An installer may remove it just before writing it.
async fn wait_until_removed(executable: &Path) {
    let mut miss_count = 0;
    while miss_count < 2 {
        tokio::time::sleep(EXECUTABLE_POLL_INTERVAL).await;
        miss_count = if executable.exists() { 0 } else { miss_count + 1 };
    }
}

/// Replaces this process with the binary that an upgrade has installed, since no run can start without `removed_path`.
fn exec_replacement(removed_path: &Path) -> Result<()> {
    let cause = format!("the binary {} was removed", removed_path.display());
    let replacement = find_replacement().with_context(|| format!("{cause}, and no other execbro is on PATH"))?;
    tracing::info!("{cause}; restarting as {}", replacement.display());
    let mut arguments = std::env::args_os();
    let error = Command::new(&replacement).arg0(arguments.next().unwrap_or_default()).args(arguments).exec();
    Err(error).with_context(|| format!("{cause}, and {} cannot run", replacement.display()))
}

async fn wait_until_idle(reconcilers: &Reconcilers) {
    let poll_interval = Duration::from_millis(250);
    let mut idle_duration = Duration::ZERO;
    while idle_duration < IDLE_TIMEOUT {
        tokio::time::sleep(poll_interval).await;
        idle_duration = if reconcilers.is_idle() { idle_duration + poll_interval } else { Duration::ZERO };
    }
}

/// Starts a controller in the background unless one runs. It lasts as long as there is work.
pub fn ensure_running(client: &Client) -> Result<()> {
    if client.is_controller_running() {
        return Ok(());
    }
    ensure!(!client.is_fleet_client(), NO_HOST_MESSAGE);
    let log = client.home.controller_log();
    fs_err::create_dir_all(client.home.logs())?;
    let mut child = Command::new(std::env::current_exe()?)
        .args(["controller", "--on-demand"])
        .env(Home::ENV_VARIABLE, client.home.root())
        .current_dir("/")
        .stdin(Stdio::null())
        .stdout(Stdio::null())
        .stderr(fs_err::OpenOptions::new().create(true).append(true).open(&log)?.into_file())
        .spawn()?;
    poll_until(Duration::from_secs(30), || {
        Ok((client.is_controller_running() || child.try_wait()?.is_some()).then_some(()))
    })?;
    // A controller that fails after acquiring the lock must not be restarted in a loop.
    let has_exited = poll_until(Duration::from_millis(100), || Ok(child.try_wait()?))?.is_some();
    if has_exited && !client.is_controller_running() {
        bail!("the controller did not start: {}", shell::read_log_tail(&log, 0).lines().last().unwrap_or_default());
    }
    std::thread::spawn(move || child.wait());
    Ok(())
}
