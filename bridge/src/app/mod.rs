//! One app on one device: its connection, which is restored after restarts, and calls into its probe.

mod evaluate;
mod events;
mod mocks;
mod target;

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use execbro_resources::Platform;
use parking_lot::Mutex;
use serde_json::{Value, json};

use self::events::AppRun;
pub use self::mocks::Mocks;
pub use self::target::{AppTarget, DeviceClaims, ManagedDevice};
use crate::capture::RandomBias;
use crate::cdp::{CDP_CALL_TIMEOUT, Connection, ResponseTimeoutError};
use crate::coverage::CoverageRecord;
use crate::dialog::{Dialog, DialogResponse};
use crate::journal::Journal;
use crate::probe::{build_probe_source, to_js_literal};
use crate::redaction::{Redactor, SENSITIVE_SUFFIX_PATTERN};

/// The timeout of the sync before a journal read, which a frozen app must not block.
pub const PROBE_CALL_TIMEOUT: Duration = Duration::from_secs(8);
const POLL_INTERVAL: Duration = Duration::from_millis(500);
const MAX_BACKOFF: Duration = Duration::from_secs(8);

/// The call has not ended yet. Its result is kept in the app under this handle.
#[derive(Debug, thiserror::Error)]
#[error("it has not ended yet; execute_in_app with collect: \"{0}\" gets its result")]
pub struct PendingCallError(pub String);

pub type SharedConnection = Arc<Mutex<Option<Arc<Connection>>>>;

/// The state of a device that persists across launches of its app.
#[derive(Default)]
pub struct DeviceState {
    pub journal: Mutex<Journal>,
    pub mocks: Mutex<Mocks>,
    pub coverage: Mutex<Option<CoverageRecord>>,
    random_bias: Mutex<RandomBias>,
}

pub struct App {
    pub name: String,
    pub platform: Platform,
    /// Metro's port.
    pub port: u16,
    pub target: AppTarget,
    pub device_state: Arc<DeviceState>,
    redactor: Arc<Redactor>,
    shared_connection: SharedConnection,
    /// Locked while events are processed, so that they stay in order.
    run: Mutex<AppRun>,
    /// False while the app is intentionally stopped.
    may_connect: AtomicBool,
}

impl App {
    /// The app connects after [`enable_reconnect`](Self::enable_reconnect) or a start.
    pub fn new(
        name: &str,
        platform: Platform,
        port: u16,
        target: AppTarget,
        device_state: Arc<DeviceState>,
        redactor: &Arc<Redactor>,
    ) -> Arc<Self> {
        let app = Arc::new(Self {
            name: name.to_owned(),
            platform,
            port,
            target,
            device_state,
            redactor: redactor.clone(),
            shared_connection: SharedConnection::default(),
            run: Mutex::default(),
            may_connect: AtomicBool::new(false),
        });
        let weak_app = Arc::downgrade(&app);
        std::thread::spawn(move || run_connection_loop(&weak_app));
        app
    }

    pub fn journal(&self) -> parking_lot::MutexGuard<'_, Journal> {
        self.device_state.journal.lock()
    }

    pub fn enable_reconnect(&self) {
        self.may_connect.store(true, Ordering::Relaxed);
    }

    /// Applies to every later run on this device.
    pub fn set_random_bias(&self, bias: RandomBias) {
        *self.device_state.random_bias.lock() = bias;
    }

    fn get_random_bias(&self) -> Value {
        json!(*self.device_state.random_bias.lock())
    }

    pub fn redact(&self, text: &str) -> String {
        self.redactor.redact(text)
    }

    pub fn get_open_connection(&self) -> Option<Arc<Connection>> {
        self.shared_connection.lock().clone().filter(|connection| connection.close_reason().is_none())
    }

    pub fn is_connected(&self) -> bool {
        self.get_open_connection().is_some()
    }

    /// Whether an `alert`, `confirm` or `prompt` blocks the page. Its controls then show the dialog, and the probe
    /// cannot be called.
    pub fn has_open_dialog(&self) -> bool {
        self.get_open_connection().is_some_and(|connection| connection.get_dialog().is_some())
    }

    pub fn close_dialog(&self, response: DialogResponse) -> Result<()> {
        self.get_open_connection().map_or(Ok(()), |connection| connection.close_dialog(response))
    }

    pub fn run_id(&self) -> Option<String> {
        self.run.lock().id.clone()
    }

    /// Closes the connection, and does not reconnect until `enable_reconnect` is called.
    pub fn disconnect(&self) {
        self.may_connect.store(false, Ordering::Relaxed);
        self.get_open_connection().inspect(|connection| self.collect_coverage(connection));
        let close_connection = || self.shared_connection.lock().take().inspect(|connection| connection.close());
        // The first close ends a wait for a frozen app; the second closes a connection that was being opened.
        let connection = close_connection();
        let mut run = self.run.lock();
        if let Some(connection) = connection.or_else(close_connection) {
            self.process_events(&mut run, connection.take_events(), None);
            self.journal().record_connection_event("disconnected".into());
        }
    }

    /// Connects if necessary, and records all pending events in the journal.
    pub fn sync_journal(&self, timeout: Duration) -> Result<()> {
        self.require_javascript()?;
        let mut run = self.run.try_lock_for(timeout).ok_or(ResponseTimeoutError)?;
        let connection = self.reconnect(&mut run)?;
        loop {
            let poll_expression = "globalThis.__execbro && __execbro.call('drain')";
            let poll_result = connection.evaluate(poll_expression, timeout).and_then(|response| match response {
                Value::Null => {
                    connection.evaluate(&format!("{}, {poll_expression}", build_probe_source(false)), CDP_CALL_TIMEOUT)
                }
                response => Ok(response),
            });
            let poll_result = poll_result.and_then(|response| self.parse_probe_response(&response));
            let events = connection.take_events();
            // After a restart, the response may be from the previous run.
            let has_restarted = events.iter().any(events::is_restart);
            let run_id = poll_result
                .as_ref()
                .ok()
                .and_then(|poll_result| poll_result["runId"].as_str())
                .filter(|_| !has_restarted);
            let is_new = run_id.is_some_and(|id| self.register_run_id(&mut run, id));
            self.process_events(&mut run, events, poll_result.is_ok().then_some(&connection));
            // The app is alive, and has nothing to report until its dialog is answered.
            if poll_result.as_ref().is_err_and(anyhow::Error::is::<Dialog>) {
                return Ok(());
            }
            if has_restarted && !poll_result.as_ref().is_err_and(anyhow::Error::is::<ResponseTimeoutError>) {
                self.process_probe_events(&poll_result.unwrap_or_default()["events"]);
                continue;
            }
            let poll_result = poll_result?;
            self.process_probe_events(&poll_result["events"]);
            if is_new && *self.device_state.random_bias.lock() != RandomBias::None {
                self.call_probe("biasRandom", self.get_random_bias())?;
            }
            return if is_new || poll_result["awaitsRules"] == true { self.send_mocks() } else { Ok(()) };
        }
    }

    fn reconnect(&self, run: &mut AppRun) -> Result<Arc<Connection>> {
        let previous_connection = self.shared_connection.lock().clone();
        if let Some(connection) = previous_connection {
            let Some(cause) = connection.close_reason() else { return Ok(connection) };
            self.shared_connection.lock().take();
            self.process_events(run, connection.take_events(), None);
            // An older app accepts one debugger at a time, and the user's debugger takes precedence.
            if cause.contains("NEW_DEBUGGER_OPENED") {
                self.may_connect.store(false, Ordering::Relaxed);
            }
            self.journal().record_connection_event(format!("lost: {cause}"));
        }
        if !self.may_connect.load(Ordering::Relaxed) {
            bail!("{} is not connected; ensure_connection or reload_app connects it", self.name);
        }
        self.attach(run, self.connect_through_metro()?)
    }

    fn attach(&self, run: &mut AppRun, connection: Connection) -> Result<Arc<Connection>> {
        connection.call("Runtime.enable", json!({}))?;
        // Older runtimes lack these; their probe is polled instead.
        let _ = connection.call_with_timeout(
            "Runtime.addBinding",
            json!({"name": events::REPORT_BINDING_NAME}),
            PROBE_CALL_TIMEOUT,
        );
        let _ = connection.call_with_timeout("Log.enable", json!({}), PROBE_CALL_TIMEOUT);
        run.expect_replay();
        self.journal().record_connection_event("connected".into());
        Ok(self.shared_connection.lock().insert(Arc::new(connection)).clone())
    }

    /// Calls the probe's `method`.
    pub fn call_probe(&self, method: &str, input: Value) -> Result<Value> {
        self.call_probe_with_timeout(method, input, CDP_CALL_TIMEOUT)
    }

    pub fn call_probe_with_timeout(&self, method: &str, input: Value, timeout: Duration) -> Result<Value> {
        self.wait_for_result(&format!("__execbro.call('{method}', {})", to_js_literal(&input)), timeout)
    }

    pub fn collect_result(&self, handle: &str, timeout: Duration) -> Result<Value> {
        self.wait_for_result(&format_collect_expression(handle), timeout)
    }

    fn wait_for_result(&self, expression: &str, timeout: Duration) -> Result<Value> {
        let connection = self.get_open_connection().with_context(|| format!("{} is not connected", self.name))?;
        let started_at = Instant::now();
        // Most promises have settled by the next call.
        let mut delay = Duration::ZERO;
        let mut result = self.parse_probe_response(&connection.evaluate(expression, timeout)?);
        while let Some(PendingCallError(handle)) = result.as_ref().err().and_then(anyhow::Error::downcast_ref) {
            let Some(remaining) = timeout.checked_sub(started_at.elapsed()) else { break };
            std::thread::sleep(delay.min(remaining));
            delay = (started_at.elapsed() / 4).clamp(Duration::from_millis(1), POLL_INTERVAL / 2);
            result = self.parse_probe_response(
                &connection.evaluate(&format_collect_expression(handle), remaining.max(PROBE_CALL_TIMEOUT))?,
            );
        }
        result
    }

    fn parse_probe_response(&self, response: &Value) -> Result<Value> {
        let mut response: Value = serde_json::from_str(response.as_str().context("the app is restarting")?)?;
        match (response["error"].as_str(), response["pending"].as_str()) {
            (Some(error), _) => {
                bail!("{}", crate::sources::symbolicate_error(self.port, error.trim_start_matches("Error: ")))
            }
            (_, Some(handle)) => bail!(PendingCallError(handle.to_owned())),
            _ => Ok(response["value"].take()),
        }
    }

    /// Registers the values that the app's state has under credential names, so that they are also redacted without
    /// those names.
    pub fn register_credentials(&self) {
        let Ok(credentials) = self.call_probe_with_timeout(
            "credentials",
            json!({"keyPattern": format!("{SENSITIVE_SUFFIX_PATTERN}$")}),
            PROBE_CALL_TIMEOUT,
        ) else {
            return;
        };
        self.redactor.detect_secrets(&credentials["named"].to_string(), None);
        let passwords = credentials["passwords"].as_array().into_iter().flatten().filter_map(Value::as_str);
        passwords.for_each(|password| self.redactor.register_password(password));
    }
}

fn format_collect_expression(handle: &str) -> String {
    format!("__execbro.collect({})", to_js_literal(&handle.into()))
}

/// Processes incoming events and reconnects, until the app is dropped.
fn run_connection_loop(weak_app: &Weak<App>) {
    let mut backoff = POLL_INTERVAL / 2;
    while let Some(app) = weak_app.upgrade() {
        let _ = app.sync_journal(PROBE_CALL_TIMEOUT);
        let connection = app.get_open_connection();
        let should_connect = app.may_connect.load(Ordering::Relaxed);
        drop(app);
        backoff = if connection.is_none() && should_connect { MAX_BACKOFF.min(2 * backoff) } else { POLL_INTERVAL / 2 };
        match connection {
            Some(connection) => {
                // The delay batches the events of an app that logs frequently.
                std::thread::sleep(Duration::from_millis(20));
                connection.wait_for_events(POLL_INTERVAL);
            }
            None => std::thread::sleep(backoff),
        }
    }
}
