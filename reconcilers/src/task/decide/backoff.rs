//! Delays before a stage's run is retried. They are not failures, and do not count as work time.

use std::time::Duration;

use execbro_controller::compute_retry_delay;
use execbro_drivers::outage::Outage;
use execbro_resources::{Backoff, BackoffReason, Phase, Reason, Stage, TerminalStatus};
use jiff::Timestamp;

use super::builder::POLL_INTERVAL;
use super::requirements::{release_resources, stop_metro};
use super::{DecisionBuilder, StageResult};

const MAX_BACKOFF: Duration = Duration::from_mins(5);
const MAX_CHECKOUT_BACKOFF: Duration = Duration::from_secs(15);
const MAX_RETRY_AFTER: Duration = Duration::from_hours(1);
/// About a day of retries.
const MAX_OUTAGE_RETRIES: u32 = 300;
/// A deadline is on the wall clock, which a timer does not follow through system sleep or a clock change.
const CLOCK_POLL_INTERVAL: Duration = Duration::from_secs(5);

/// Stops the stage's run. It is retried after an exponential delay, or at `not_before` if that is later.
pub(super) fn start_backoff(
    decision: &mut DecisionBuilder<'_>,
    reason: BackoffReason,
    message: &str,
    not_before: Option<Timestamp>,
) -> StageResult {
    let attempt_count = count_attempts(decision, reason) + 1;
    if reason == BackoffReason::ProviderUnavailable && attempt_count > MAX_OUTAGE_RETRIES {
        return TerminalStatus::failed(Reason::ProviderUnavailable, message).into();
    }
    let waits_for_checkout = matches!(reason, BackoffReason::CheckoutBusy | BackoffReason::RepoUnusable);
    let max_delay = if waits_for_checkout { MAX_CHECKOUT_BACKOFF } else { MAX_BACKOFF };
    let retry_count = attempt_count.max(decision.status.progress.stage_retries.failure_count);
    let earliest = decision.observed.now + compute_retry_delay(retry_count, Duration::from_secs(1), max_delay);
    let retry_at = not_before.map_or(earliest, |not_before| not_before.max(earliest));
    decision.discard_stage_run();
    decision.progress_mut().backoff =
        Some(Backoff { reason, message: message.trim().to_owned(), retry_at, attempt_count });
    StageResult::Restarted
}

/// Returns the number of consecutive attempts that ended for `reason`.
pub(super) fn count_attempts(decision: &DecisionBuilder<'_>, reason: BackoffReason) -> u32 {
    let backoff = decision.status.progress.backoff.as_ref();
    backoff.filter(|backoff| backoff.reason == reason).map_or(0, |backoff| backoff.attempt_count)
}

pub(super) fn start_disk_full_backoff(decision: &mut DecisionBuilder<'_>) -> StageResult {
    start_backoff(decision, BackoffReason::DiskFull, "The disk is full. The task continues once space is free.", None)
}

pub(super) fn start_outage_backoff(decision: &mut DecisionBuilder<'_>, outage: &Outage) -> StageResult {
    if count_attempts(decision, BackoffReason::NetworkUnavailable) >= MAX_OUTAGE_RETRIES {
        return StageResult::Failed(outage.message.clone());
    }
    let delay = outage.retry_after_seconds.map(|seconds| Duration::from_secs(seconds).min(MAX_RETRY_AFTER));
    let not_before = delay.map(|delay| decision.observed.now + delay);
    let message = format!("A server is unreachable or overloaded, so the step is retried: {outage}");
    start_backoff(decision, BackoffReason::NetworkUnavailable, &message, not_before)
}

/// `Some` until the stage's run may start again.
pub(super) fn wait_for_backoff(decision: &mut DecisionBuilder<'_>) -> Option<StageResult> {
    let Backoff { reason, message, retry_at, .. } =
        decision.status.progress.backoff.clone().filter(|_| !decision.has_stage_run())?;
    let remaining = Duration::try_from(decision.observed.now.duration_until(retry_at)).unwrap_or_default();
    // The remaining time exceeds the maximum only if the clock was set back.
    let max_delay = if reason == BackoffReason::NetworkUnavailable { MAX_RETRY_AFTER } else { MAX_BACKOFF };
    let has_expired = remaining.is_zero() || (!reason.is_usage_limit() && remaining > max_delay);
    if has_expired && !decision.observed.disk_is_full {
        // The other reasons remain in the status until an attempt succeeds.
        decision
            .progress_mut()
            .backoff
            .take_if(|_| matches!(reason, BackoffReason::Retrying | BackoffReason::DiskFull));
        return None;
    }
    decision.requeue_after(if has_expired { POLL_INTERVAL } else { remaining.min(CLOCK_POLL_INTERVAL) });
    if reason.is_provider_wide() || reason.is_usage_limit() {
        release_resources(decision);
        return Some(StageResult::pending(Phase::Queued, reason.into(), message));
    }
    // A short wait keeps the worker slot and the devices, but not Metro.
    let may_be_long =
        matches!(reason, BackoffReason::CheckoutBusy | BackoffReason::RepoUnusable | BackoffReason::NetworkUnavailable);
    decision.progress_mut().requirements.worker_slot =
        decision.observed.grant.worker_slot && decision.get_stage() < Stage::Deliver && !may_be_long;
    stop_metro(decision);
    Some(StageResult::pending(decision.status.phase, reason.into(), message))
}
