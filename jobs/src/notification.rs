//! Notifications. The sender records each one before sending it, so a restart sends no duplicates.

use std::time::Duration;

use anyhow::Result;
use execbro_controller::compute_retry_delay;
use execbro_drivers::host::notify::{self, SlackError};
use execbro_drivers::secrets::masked;
use execbro_resources::{Config, Reason, Resolution, Task};

const MAX_SLACK_ATTEMPTS: u32 = 6;
const FIRST_RETRY_DELAY: Duration = Duration::from_secs(1);
/// Also limits a `Retry-After`, since a Task is not complete until its notification is sent.
const MAX_RETRY_DELAY: Duration = Duration::from_secs(30);

pub struct Notification {
    pub title: String,
    pub body: String,
    pub task: Option<String>,
}

impl Notification {
    pub fn from_task(task: &Task) -> Self {
        let status = &task.status;
        let status_text = match (&status.approval, status.resolution) {
            (Some(approval), _) => format!("awaits approval of its {}", approval.gate),
            (_, Some(Resolution::NeedsDecisions)) if status.reason == Reason::NeedsDecisions => {
                "needs decisions".to_owned()
            }
            _ => format!("{} ({})", status.phase.to_string().to_lowercase(), status.reason),
        };
        let body = masked(status.message.lines().next().unwrap_or_default());
        Self { title: format!("{} {status_text}", task.name()), body, task: Some(task.name().to_owned()) }
    }

    pub(crate) fn send(&self, config: &Config) -> Result<()> {
        let dashboard_link = config.dashboard.public_url.as_ref().map(|url| {
            format!(
                "\n{}/{}",
                url.trim_end_matches('/'),
                self.task.as_ref().map_or_default(|name| format!("#/tasks/{name}"))
            )
        });
        let body = format!("{}{}", self.body, dashboard_link.unwrap_or_default());
        if config.notifications.desktop {
            notify::notify_desktop(&self.title, &body);
        }
        config.notifications.slack_webhook.iter().try_for_each(|webhook| post_with_retries(webhook, &self.title, &body))
    }

    /// For use in a reconcile, which must not block.
    pub fn send_in_background(self, config: Config) {
        std::thread::spawn(move || self.send(&config).unwrap_or_else(|error| tracing::warn!("{error:#}")));
    }
}

fn post_with_retries(webhook: &str, title: &str, body: &str) -> Result<()> {
    for failure_count in 1..MAX_SLACK_ATTEMPTS {
        match notify::notify_slack(webhook, title, body) {
            Err(SlackError::Transient { retry_after, .. }) => {
                let delay = compute_retry_delay(failure_count, FIRST_RETRY_DELAY, MAX_RETRY_DELAY);
                std::thread::sleep(retry_after.unwrap_or(delay).min(MAX_RETRY_DELAY));
            }
            result => return Ok(result?),
        }
    }
    Ok(notify::notify_slack(webhook, title, body)?)
}
