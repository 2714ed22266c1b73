//! Classifies the error of a Codex run.

use jiff::ZonedDateTime;

use crate::agents::AgentResult;

/// Classifies the `message` of Codex's `turn.failed` event, which has no error code.
pub(super) fn classify_error(message: &str, now: &ZonedDateTime) -> AgentResult {
    const USAGE_LIMIT: &[&str] = &[
        "usage limit",
        "quota exceeded",
        "out of credits",
        "spend cap",
        "spend limit",
        "upgrade to plus",
        "status 402",
    ];
    const LOGIN: &[&str] = &["401 unauthorized", "sign in again", "log in again"];
    const INVALID_REQUEST: &[&str] = &[
        "context window",
        "content_filter",
        "model_not_found",
        "does not exist",
        "model is not supported",
        "size limit",
    ];
    const UNAVAILABLE: &[&str] = &[
        "429 too many",
        "rate limit exceeded",
        "status 5",
        "status: 5",
        "high demand",
        "at capacity",
        "capacity is unavailable",
        "capacity unavailable",
        "request timed out",
        "disconnected",
        "connection failed",
        "error sending request",
        "error while reading the server response",
    ];
    let lowercase = message.to_lowercase();
    let contains_any = |phrases: &[&str]| phrases.iter().any(|phrase| lowercase.contains(phrase));
    let owned_message = message.to_owned();
    if contains_any(&["switch to another model"]) {
        AgentResult::ModelLimit(owned_message, parse_reset_time(message, now))
    } else if contains_any(USAGE_LIMIT) {
        AgentResult::UsageLimit(owned_message, parse_reset_time(message, now))
    } else if contains_any(LOGIN) {
        AgentResult::LoginRequired(owned_message)
    } else if contains_any(INVALID_REQUEST) {
        AgentResult::InvalidRequest(owned_message)
    } else if contains_any(UNAVAILABLE) {
        AgentResult::Unavailable(owned_message)
    } else if contains_any(&["missing environment variable"]) {
        AgentResult::StartupFailed(owned_message)
    } else {
        AgentResult::Failed(owned_message)
    }
}

/// Parses `try again at 3:33 PM.` or `try again at Jan 9th, 2027 3:33 PM.`, which are in local time. Adds a minute for
/// the omitted seconds.
fn parse_reset_time(message: &str, now: &ZonedDateTime) -> Option<i64> {
    let reset_text = message.rsplit_once("again at ")?.1.split('.').next()?;
    let (date, time) = match reset_text.split_once(", ") {
        Some((month_and_day, year_and_time)) => {
            let (year, time) = year_and_time.split_once(' ')?;
            let date = format!("{} {year}", month_and_day.trim_end_matches(char::is_alphabetic));
            (jiff::civil::Date::strptime("%b %d %Y", date).ok()?, time)
        }
        None => (now.date(), reset_text),
    };
    let time = jiff::civil::Time::strptime("%I:%M %p", time).ok()?;
    Some(now.with().date(date).time(time).build().ok()?.timestamp().as_second() + 60)
}

#[cfg(test)]
mod tests {
    use jiff::Timestamp;

    use super::*;

    type Constructor = fn(String) -> AgentResult;
    const USAGE_LIMIT: Constructor = |message| AgentResult::UsageLimit(message, None);

    fn get_test_time() -> ZonedDateTime {
        "2027-01-04T09:00+01:00[+01:00]".parse().unwrap()
    }

    /// The messages are from Codex's `protocol/src/error.rs`.
    #[test]
    fn errors_are_classified() {
        let cases: [(&str, Constructor); 12] = [
            ("You hit your spend cap set in your workspace. Increase your spend cap to continue.", USAGE_LIMIT),
            ("Your API project has reached its spend limit.", USAGE_LIMIT),
            ("To use Codex with your ChatGPT plan, upgrade to Plus: https://chatgpt.com/explore/plus.", USAGE_LIMIT),
            ("You’ve hit your usage limit for x. Switch to another model now, or try again later.", |message| {
                AgentResult::ModelLimit(message, None)
            }),
            ("rate limit exceeded: slow down", AgentResult::Unavailable),
            ("request timed out", AgentResult::Unavailable),
            ("Policy-restricted capacity is unavailable. Please try again later.", AgentResult::Unavailable),
            ("Flex capacity unavailable.", AgentResult::Unavailable),
            ("Error while reading the server response: reset", AgentResult::Unavailable),
            ("Codex ran out of room in the model's context window.", AgentResult::InvalidRequest),
            (
                "stream disconnected before completion: Incomplete response returned, reason: content_filter",
                AgentResult::InvalidRequest,
            ),
            ("Fatal error: unknown", AgentResult::Failed),
        ];
        for (message, expected) in cases {
            assert_eq!(classify_error(message, &get_test_time()), expected(message.to_owned()));
        }
    }

    #[test]
    fn reset_times_are_parsed_as_local_time() {
        for (reset_text, expected) in [
            ("3:33 PM", "2027-01-04T14:34Z"),
            ("Jan 9th, 2027 3:33 PM", "2027-01-09T14:34Z"),
            ("Feb 22nd, 2027 12:05 AM", "2027-02-21T23:06Z"),
        ] {
            let message = format!("You’ve hit your usage limit. Try again at {reset_text}.");
            let expected = expected.parse::<Timestamp>().unwrap().as_second();
            assert_eq!(parse_reset_time(&message, &get_test_time()), Some(expected), "{reset_text}");
        }
    }
}
