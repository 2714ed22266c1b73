//! The rate-limit conventions of GitHub, GitLab, Linear and Jira.

use jiff::{SignedDuration, Timestamp};

use super::{JsonFields, Response};
use crate::outage::parse_retry_after;

/// For a rejection that names no time. GitHub asks for at least one minute.
const DEFAULT_DELAY: SignedDuration = SignedDuration::from_mins(1);
/// The services' windows are at most one hour, so a later time comes from a wrong clock or header.
const MAX_DELAY: SignedDuration = SignedDuration::from_hours(1);

/// Whether the request was refused for exceeding a rate limit.
pub(super) fn is_rejected(response: &Response) -> bool {
    let has_limit_error = || {
        response.parse_json().list_items("/errors").iter().any(|error| {
            matches!(error["type"].as_str(), Some("RATE_LIMITED" | "RATE_LIMIT"))
                || error["extensions"]["code"] == "RATELIMITED"
        })
    };
    match response.status {
        429 => true,
        403 => {
            response.headers.contains_key("retry-after")
                || String::from_utf8_lossy(&response.body).to_lowercase().contains("rate limit")
        }
        200 | 400 => has_limit_error(),
        _ => false,
    }
}

/// Returns the time before which no further request may be sent, if there is one.
pub(super) fn find_reset_time(response: &Response, now: Timestamp) -> Option<Timestamp> {
    let retry_after = response.headers.get("retry-after").and_then(|value| parse_retry_after(value, now));
    let retry_at = retry_after.map(|seconds| now + SignedDuration::from_secs(seconds.min(1 << 30).cast_signed()));
    let exhausted_limits = response.headers.iter().filter(|(name, value)| name.contains("ratelimit") && *value == "0");
    let reset_times = exhausted_limits.filter_map(|(name, _)| {
        parse_reset_time(response.headers.get(&format!("{}-reset", name.strip_suffix("-remaining")?))?)
    });
    let reset_at = retry_at.or_else(|| reset_times.filter(|reset_at| *reset_at > now).max());
    Some(reset_at.or_else(|| is_rejected(response).then(|| now + DEFAULT_DELAY))?.min(now + MAX_DELAY))
}

/// Parses epoch seconds (GitHub, GitLab), epoch milliseconds (Linear) or ISO 8601 (Jira).
fn parse_reset_time(value: &str) -> Option<Timestamp> {
    match value.parse::<i64>() {
        Ok(milliseconds) if value.len() >= 13 => Timestamp::from_millisecond(milliseconds).ok(),
        Ok(seconds) => Timestamp::from_second(seconds).ok(),
        Err(_) => value.parse().ok(),
    }
}

/// Rounds up, so that a retry is not early.
pub(super) fn count_seconds(from: Timestamp, to: Timestamp) -> u64 {
    from.duration_until(to).as_secs_f64().ceil() as u64
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_services_rate_limit_gives_its_delay() {
        let now = Timestamp::from_second(1_800_000_000).unwrap();
        let github_exhausted = [("x-ratelimit-remaining", "0"), ("x-ratelimit-reset", "1800000300")];
        let linear_exhausted = [
            ("x-ratelimit-requests-remaining", "7"),
            ("x-ratelimit-requests-reset", "1800000900000"),
            ("x-ratelimit-complexity-remaining", "0"),
            ("x-ratelimit-complexity-reset", "1800000020000"),
        ];
        type Headers<'a> = &'a [(&'a str, &'a str)];
        let cases: [(u16, Headers<'_>, &str, bool, _); 13] = [
            (200, &[("x-ratelimit-remaining", "10"), ("x-ratelimit-reset", "1800000300")], "[]", false, None),
            (200, &github_exhausted, "[]", false, Some(300)),
            (403, &github_exhausted, r#"{"message":"API rate limit exceeded"}"#, true, Some(300)),
            (200, &github_exhausted, r#"{"errors":[{"type":"RATE_LIMITED"}]}"#, true, Some(300)),
            (403, &[("retry-after", "7")], "", true, Some(7)),
            (403, &[], r#"{"message":"You have exceeded a secondary rate limit"}"#, true, Some(60)),
            (403, &[], r#"{"message":"Resource not accessible"}"#, false, None),
            (429, &[("ratelimit-remaining", "0"), ("ratelimit-reset", "1800000030")], "", true, Some(30)),
            (429, &[("ratelimit-remaining", "0"), ("ratelimit-reset", "1700000000")], "", true, Some(60)),
            (400, &linear_exhausted, r#"{"errors":[{"extensions":{"code":"RATELIMITED"}}]}"#, true, Some(20)),
            (429, &[("x-ratelimit-remaining", "0"), ("x-ratelimit-reset", "2027-01-15T08:02Z")], "", true, Some(120)),
            (503, &[("retry-after", "Fri, 15 Jan 2027 08:00:09 GMT")], "", false, Some(9)),
            (429, &[("retry-after", "18446744073709551615")], "", true, Some(3600)),
        ];
        for (status, headers, body, expected_rejection, expected_seconds) in cases {
            let header_map = headers.iter().map(|&(name, value)| (name.to_owned(), value.to_owned())).collect();
            let response = Response { status, headers: header_map, body: body.into() };
            let seconds = find_reset_time(&response, now).map(|reset_at| count_seconds(now, reset_at));
            assert_eq!((is_rejected(&response), seconds), (expected_rejection, expected_seconds), "{headers:?} {body}");
        }
    }
}
