//! Which changed lines a proof executed, from V8's precise coverage and Metro's source maps.

mod lines;
mod ranges;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use execbro_drivers::ports::build_loopback_client;
use execbro_resources::{LineCoverage, Platform};
use serde::Deserialize;
use serde_json::json;

use self::lines::ChangedFile;
use self::ranges::{ExecutedRanges, FunctionCoverage};
use crate::app::{App, PROBE_CALL_TIMEOUT};
use crate::cdp::Connection;
use crate::dialog::DialogResponse;
use crate::sources::is_app_source;

/// Metro computes a source map on its first request.
const DOWNLOAD_TIMEOUT: Duration = Duration::from_mins(2);
const HERMES_REASON: &str = "Hermes, the engine on iOS and Android, cannot report which lines it executes.";

/// What a browser has executed of one Metro's bundles.
pub struct CoverageRecord {
    metro_port: u16,
    /// By the path and query of the bundle's URL.
    bundles: BTreeMap<String, ExecutedRanges>,
}

#[derive(Deserialize)]
struct ScriptCoverage {
    url: String,
    functions: Vec<FunctionCoverage>,
}

impl App {
    /// Discards the coverage so far, and records it for each later run on this app's Metro. Only a browser has any.
    pub(crate) fn start_coverage(&self) {
        let record = CoverageRecord { metro_port: self.port, bundles: BTreeMap::new() };
        *self.device_state.coverage.lock() = (self.platform == Platform::Web).then_some(record);
    }

    fn is_recording_coverage(&self) -> bool {
        self.device_state.coverage.lock().as_ref().is_some_and(|record| record.metro_port == self.port)
    }

    /// Must precede the navigation of `tab`, since V8 counts blocks only in functions that it compiles afterwards.
    pub(crate) fn enable_profiler(&self, tab: &Connection) -> Result<()> {
        if self.is_recording_coverage() {
            tab.call("Profiler.enable", json!({}))?;
            tab.call("Profiler.startPreciseCoverage", json!({"callCount": true, "detailed": true}))?;
        }
        Ok(())
    }

    /// Adds the counts of `tab` to the record. A frozen or crashed tab has none, so its lines count as not executed.
    pub(crate) fn collect_coverage(&self, tab: &Connection) {
        if !self.is_recording_coverage() {
            return;
        }
        tab.close_dialog(DialogResponse::Dismiss).ok();
        let Ok(response) = tab.call_with_timeout("Profiler.takePreciseCoverage", json!({}), PROBE_CALL_TIMEOUT) else {
            return;
        };
        let origin = format!("http://127.0.0.1:{}", self.port);
        let mut coverage = self.device_state.coverage.lock();
        for script in Vec::<ScriptCoverage>::deserialize(&response["result"]).unwrap_or_default() {
            if let Some(path) = script.url.strip_prefix(&origin).filter(|path| path.contains(".bundle"))
                && let Some(record) = coverage.as_mut()
            {
                record.bundles.entry(path.to_owned()).or_default().add_functions(&script.functions);
            }
        }
    }
}

/// Ends the recording that [`App::start_coverage`] began. The app's Metro must still run, on unchanged files.
/// `changed_lines` has line numbers from 1, by path relative to `worktree`.
pub(crate) fn measure_coverage(
    apps: &[Arc<App>],
    worktree: &Path,
    changed_lines: &BTreeMap<PathBuf, Vec<u32>>,
) -> LineCoverage {
    let take_record = |app: &Arc<App>| {
        app.get_open_connection().inspect(|tab| app.collect_coverage(tab));
        app.device_state.coverage.lock().take()
    };
    let records = Vec::from_iter(apps.iter().filter_map(take_record));
    if records.is_empty() {
        return LineCoverage::Unavailable(HERMES_REASON.into());
    }
    let worktree = worktree.canonicalize().unwrap_or_else(|_| worktree.to_owned());
    let source_files = changed_lines.iter().filter(|(path, _)| path.to_str().is_some_and(is_app_source));
    let mut files = Vec::from_iter(source_files.filter_map(|(path, lines)| ChangedFile::read(&worktree, path, lines)));
    match records.iter().try_for_each(|record| record.apply_to_files(&mut files)) {
        Ok(()) => LineCoverage::Measured(files.into_iter().filter_map(ChangedFile::into_coverage).collect()),
        Err(error) => LineCoverage::Unavailable(format!("The coverage could not be measured: {error:#}.")),
    }
}

impl CoverageRecord {
    fn apply_to_files(&self, files: &mut [ChangedFile]) -> Result<()> {
        ensure!(!self.bundles.is_empty(), "the browser reported no bundle");
        for (path, ranges) in self.bundles.iter().filter(|_| !files.is_empty()).collect::<Vec<_>>() {
            let bundle = self.download_text(path)?;
            if files.iter().any(|file| file.may_be_in_bundle(&bundle)) {
                let source_map = self.download_text(&path.replacen(".bundle", ".map", 1))?;
                lines::apply_bundle(files, &bundle, &source_map, ranges)
                    .with_context(|| format!("the source map of {path} is invalid"))?;
            }
        }
        Ok(())
    }

    fn download_text(&self, path: &str) -> Result<String> {
        let url = format!("http://127.0.0.1:{}{path}", self.metro_port);
        let mut response = build_loopback_client(DOWNLOAD_TIMEOUT).get(url).call()?;
        ensure!(response.status().is_success(), "Metro answered {} for {path}", response.status());
        Ok(response.body_mut().with_config().limit(u64::MAX).lossy_utf8(true).read_to_string()?)
    }
}
