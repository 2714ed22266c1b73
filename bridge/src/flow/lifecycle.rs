//! Maestro's commands that start, stop and clear the app, or open a link in it.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use execbro_drivers::native::app_data::AppDataSnapshot;
use execbro_resources::Platform;
use serde_json::json;

use super::result::StepError;
use super::runner::FlowRunner;
use super::support::to_web_path;
use crate::app::AppTarget;
use crate::monitor::AppMonitor;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum AppState {
    Foreground,
    Background,
    /// A browser's storage is cleared only by the next launch.
    Stopped {
        clears_storage: bool,
    },
}

impl FlowRunner<'_> {
    pub(super) fn stop_app(&mut self) -> Result<()> {
        if !matches!(self.app_state, AppState::Stopped { .. }) {
            self.monitor.app.stop()?;
            self.app_state = AppState::Stopped { clears_storage: false };
        }
        Ok(())
    }

    pub(super) fn clear_app_data(&mut self) -> Result<()> {
        self.stop_app()?;
        if let AppTarget::Managed(managed_device) = &self.monitor.app.target {
            // A reinstall would also erase the app's keystore and permissions, which no snapshot can restore.
            let empty_directory = tempfile::tempdir()?;
            let empty_snapshot = AppDataSnapshot {
                os: managed_device.os,
                device: managed_device.device.clone(),
                app_id: managed_device.artifact.id.clone(),
                directory: empty_directory.path().to_owned(),
            };
            empty_snapshot.restore()?;
        }
        self.app_state = AppState::Stopped { clears_storage: true };
        Ok(())
    }

    pub(super) fn launch_app(&mut self, clears_state: bool, restarts: bool) -> Result<()> {
        if clears_state {
            self.clear_app_data()?;
        } else if self.is_launch_unused {
            return Ok(());
        } else if restarts {
            self.stop_app()?;
        }
        self.bring_to_foreground()
    }

    pub(super) fn bring_to_foreground(&mut self) -> Result<()> {
        let app = self.monitor.app;
        if let AppState::Stopped { clears_storage } = self.app_state {
            self.monitor = AppMonitor::start_app(self.bridge, app, clears_storage, Duration::ZERO)?;
        } else if let Some(app_id) = app.app_id() {
            self.screen_driver.controls.launch_app(app_id, None)?;
        } else if self.app_state == AppState::Background && app.platform == Platform::Web {
            app.call_probe("setPageHidden", json!(false))?;
        }
        self.app_state = AppState::Foreground;
        self.last_input_at = Instant::now();
        Ok(())
    }

    pub(super) fn send_to_background(&mut self) -> Result<()> {
        if self.monitor.app.platform == Platform::Web {
            self.monitor.app.call_probe("setPageHidden", json!(true))?;
        } else {
            self.screen_driver.press_key("home")?;
        }
        self.app_state = AppState::Background;
        self.last_input_at = Instant::now();
        Ok(())
    }

    pub(super) fn open_link(&mut self, link: &str, settle_timeout: Duration) -> Result<()> {
        ensure!(
            link.starts_with(|first: char| first.is_alphanumeric() || first == '/'),
            StepError::Flow(format!("{link:?} is not a URL"))
        );
        if self.app_state != AppState::Foreground {
            self.bring_to_foreground()?;
        }
        // Such a link selects a Metro, and the app already runs on the one that is being tested.
        let lowercase_link = link.to_lowercase();
        if lowercase_link.contains("expo-development-client")
            || (lowercase_link.starts_with("exp:") && !link.contains("/--/"))
        {
            return Ok(());
        }
        if matches!(self.monitor.app.target, AppTarget::Browser { .. }) {
            let path = to_web_path(link, self.run.app_id.as_deref());
            self.screen_driver
                .controls
                .open_url(&path.context(StepError::Flow(format!("{link} is not a page of the app")))?)?;
            self.monitor.wait_until_stable(Duration::ZERO)?;
            self.last_input_at = Instant::now();
            return Ok(());
        }
        if lowercase_link.starts_with("exp:") || link.starts_with('/') {
            bail!(StepError::Flow(format!("{link} needs the app's own scheme, as in myapp://orders")));
        }
        self.send_input(settle_timeout, |runner, _| runner.screen_driver.controls.open_url(link))
    }
}
