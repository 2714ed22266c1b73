//! Classifies the result of a Claude Code run.

use serde_json::Value;

use crate::agents::AgentResult;
use crate::agents::events::{get_text, iter_items};

/// Classifies Claude Code's `result` event. `error_code` is the last `assistant` event's `error`, and `rate_limit` the
/// last `rate_limit_info`.
pub(super) fn classify_result(event: &Value, error_code: Option<&str>, rate_limit: &Value) -> AgentResult {
    let join_errors = || Vec::from_iter(iter_items(&event["errors"]).map(get_text)).join("; ");
    let message = event["result"].as_str().map_or_else(join_errors, String::from);
    if let Some(reason) = event["startup_failure_reason"].as_str() {
        return classify_startup_failure(reason, message);
    }
    let terminal_reason = event["terminal_reason"].as_str().unwrap_or("completed");
    if event["subtype"] == "error_max_budget_usd" || terminal_reason == "budget_exhausted" {
        return AgentResult::BudgetSpent;
    }
    if terminal_reason == "five_hour_line_reached" {
        return AgentResult::UsageLimit(message, rate_limit["resetsAt"].as_i64());
    }
    // `subtype` says "success" for API errors too; only `is_error` tells.
    if event["is_error"] != true {
        return match terminal_reason {
            "completed" => AgentResult::Done(message),
            reason => {
                AgentResult::Failed(format!("Claude Code stopped before the end of its turn ({reason}). {message}"))
            }
        };
    }
    let status = event["api_error_status"].as_u64();
    // While usage credits pay for requests, the plan's limit is `rejected` and nothing is refused.
    let is_rejected = rate_limit["status"] == "rejected" && rate_limit["isUsingOverage"] != true;
    let resets_at = rate_limit["resetsAt"].as_i64().filter(|_| is_rejected);
    let is_rate_limited = status == Some(429) || error_code == Some("rate_limit");
    if event["api_error"] == "usage_limit_reached" || (is_rate_limited && resets_at.is_some()) {
        return match get_text(&rate_limit["rateLimitType"]) {
            "seven_day_opus" | "seven_day_sonnet" if is_rejected => AgentResult::ModelLimit(message, resets_at),
            _ => AgentResult::UsageLimit(message, resets_at),
        };
    }
    match (error_code.unwrap_or_default(), status) {
        ("billing_error", _) | (_, Some(402)) => AgentResult::UsageLimit(message, None),
        ("authentication_failed" | "oauth_org_not_allowed" | "cloud_credential_error", _)
        | ("account_on_hold" | "verification_required", _)
        | (_, Some(401)) => AgentResult::LoginRequired(message),
        ("server_error" | "overloaded" | "rate_limit", _) | (_, Some(408 | 429 | 500..)) => {
            AgentResult::Unavailable(message)
        }
        ("model_not_found", _) | (_, Some(413)) => AgentResult::InvalidRequest(message),
        _ if ["prompt_too_long", "blocking_limit", "image_error"].contains(&terminal_reason) => {
            AgentResult::InvalidRequest(message)
        }
        _ => AgentResult::Failed(message),
    }
}

fn classify_startup_failure(reason: &str, message: String) -> AgentResult {
    match reason {
        "resume_target_not_found" => AgentResult::SessionMissing,
        "bypass_root" | "cwd_unavailable" | "session_held_by_background" | "worktree_resume_refused" => {
            AgentResult::InvalidRequest(message)
        }
        "worktree_unverified" => AgentResult::Unavailable(message),
        "gateway_signin_required" | "org_config_refused" | "org_pin_mismatch" | "org_signin_ended" => {
            AgentResult::LoginRequired(message)
        }
        _ => AgentResult::StartupFailed(format!("{message} ({reason})")),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    type Constructor = fn(String) -> AgentResult;
    const USAGE_LIMIT: Constructor = |message| AgentResult::UsageLimit(message, None);

    fn create_api_error(status: Option<u16>) -> Value {
        json!({"is_error": true, "terminal_reason": "api_error", "api_error_status": status, "result": "text"})
    }

    #[test]
    fn error_codes_need_no_status() {
        let cases: [(&str, Constructor); 9] = [
            ("oauth_org_not_allowed", AgentResult::LoginRequired),
            ("account_on_hold", AgentResult::LoginRequired),
            ("verification_required", AgentResult::LoginRequired),
            ("cloud_credential_error", AgentResult::LoginRequired),
            ("overloaded", AgentResult::Unavailable),
            ("rate_limit", AgentResult::Unavailable),
            ("billing_error", USAGE_LIMIT),
            ("model_not_found", AgentResult::InvalidRequest),
            ("unknown", AgentResult::Failed),
        ];
        for (code, expected) in cases {
            assert_eq!(classify_result(&create_api_error(None), Some(code), &Value::Null), expected("text".into()));
        }
    }

    #[test]
    fn startup_failures_pause_the_queue_unless_they_concern_one_task() {
        let classify_reason = |reason: &str| {
            let event = json!({"is_error": true, "startup_failure_reason": reason, "errors": ["text"]});
            classify_result(&event, None, &Value::Null)
        };
        for reason in ["org_signin_ended", "org_config_refused"] {
            assert_eq!(classify_reason(reason), AgentResult::LoginRequired("text".into()));
        }
        for reason in [
            "org_config_required_unavailable",
            "consumer_terms_accept_on_web",
            "cli_version_too_old",
            "config_file_invalid",
            "sandbox_required_unavailable",
            "a_future_reason",
        ] {
            assert_eq!(classify_reason(reason), AgentResult::StartupFailed(format!("text ({reason})")));
        }
        assert_eq!(classify_reason("bypass_root"), AgentResult::InvalidRequest("text".into()));
    }

    #[test]
    fn a_rejected_limit_explains_only_a_429_without_overage() {
        let classify_error = |status, is_using_overage: bool, limit_type: &str| {
            let rate_limit = json!({"status": "rejected", "resetsAt": 7, "isUsingOverage": is_using_overage, "rateLimitType": limit_type});
            classify_result(&create_api_error(Some(status)), None, &rate_limit)
        };
        assert_eq!(classify_error(429, false, "five_hour"), AgentResult::UsageLimit("text".into(), Some(7)));
        assert_eq!(classify_error(429, false, "seven_day_opus"), AgentResult::ModelLimit("text".into(), Some(7)));
        assert_eq!(classify_error(429, true, "five_hour"), AgentResult::Unavailable("text".into()));
        assert_eq!(classify_error(529, true, "five_hour"), AgentResult::Unavailable("text".into()));
        assert_eq!(classify_error(401, false, "five_hour"), AgentResult::LoginRequired("text".into()));
        assert_eq!(classify_error(400, true, "five_hour"), AgentResult::Failed("text".into()));
    }

    #[test]
    fn only_a_completed_turn_is_done() {
        let classify_reason = |reason: Option<&str>| {
            classify_result(&json!({"is_error": false, "terminal_reason": reason, "result": ""}), None, &Value::Null)
        };
        assert_eq!(classify_reason(None), AgentResult::Done(String::new()));
        assert_eq!(classify_reason(Some("completed")), AgentResult::Done(String::new()));
        assert_eq!(classify_reason(Some("five_hour_line_reached")), USAGE_LIMIT(String::new()));
        for reason in ["hook_stopped", "tool_deferred"] {
            assert!(matches!(classify_reason(Some(reason)), AgentResult::Failed(message) if message.contains(reason)));
        }
    }
}
