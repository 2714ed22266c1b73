//! Desktop and Slack notifications.

use std::time::Duration;

use serde_json::json;
use ureq::http::StatusCode;

use crate::shell;

/// Shows a notification where there is a desktop.
pub fn notify_desktop(title: &str, body: &str) {
    // The texts are arguments, never part of a script.
    let script = "display notification (item 2 of argv) with title (item 1 of argv)";
    let (arguments, body): (&[&str], _) = if cfg!(target_os = "macos") {
        (&["osascript", "-e", "on run argv", "-e", script, "-e", "end run"], body.to_owned())
    } else {
        (&["notify-send", "--app-name=execbro"], escape_markup(body))
    };
    let _ = shell::run_with_timeout(
        super::build_silent_command(arguments[0]).args(&arguments[1..]).args(["--", title, &body]),
        "",
        Duration::from_secs(10),
    );
}

#[derive(Debug, thiserror::Error)]
pub enum SlackError {
    /// A transport error, a timeout, a rate limit or a server error, with the value of any `Retry-After` header.
    #[error("{cause}")]
    Transient { cause: String, retry_after: Option<Duration> },
    #[error("Slack answered {0}; check notifications.slackWebhook")]
    Rejected(StatusCode),
}

/// Posts to an incoming webhook. Its URL is a secret, so no error shows it.
pub fn notify_slack(webhook: &str, title: &str, body: &str) -> Result<(), SlackError> {
    let message = json!({"text": escape_markup(&format!("{title}\n{body}")), "mrkdwn": false, "unfurl_links": false});
    let response = crate::http::build_client().post(webhook).send_json(message).map_err(|error| {
        let cause = format!("Slack cannot be reached: {}", error.to_string().replace(webhook, "the webhook"));
        SlackError::Transient { cause, retry_after: None }
    })?;
    let status = response.status();
    if status.is_server_error() || [StatusCode::REQUEST_TIMEOUT, StatusCode::TOO_MANY_REQUESTS].contains(&status) {
        let seconds = response.headers().get("retry-after").and_then(|value| value.to_str().ok()?.parse().ok());
        let cause = format!("Slack answered {status}");
        return Err(SlackError::Transient { cause, retry_after: seconds.map(Duration::from_secs) });
    }
    status.is_success().ok_or(SlackError::Rejected(status))
}

fn escape_markup(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}
