//! Adds up the cost and the tokens that an agent reports.

use agent_client_protocol::v1::schema::UsageUpdate;
use serde_json::Value;

use crate::agents::Usage;

/// A count that the agent reports as a total for its session, and that restarts at 0 if the agent resets it.
#[derive(Default)]
struct RunningTotal {
    /// What was spent before the agent's count last started.
    offset: f64,
    reported: f64,
}

impl RunningTotal {
    fn new(previous_total: f64, is_resumed: bool) -> Self {
        if is_resumed {
            Self { offset: 0.0, reported: previous_total }
        } else {
            Self { offset: previous_total, reported: 0.0 }
        }
    }

    /// Returns the new total.
    fn update(&mut self, reported: f64) -> f64 {
        // The previous total went through a subtraction, so it may be off by a rounding error.
        if reported + 1e-9 < self.reported {
            self.offset += self.reported;
        }
        self.reported = reported;
        self.offset + reported
    }
}

#[derive(Default)]
pub(super) struct UsageTracker {
    /// Including the previous runs.
    pub total: Usage,
    previous_cost_usd: f64,
    cost: RunningTotal,
    input_tokens: RunningTotal,
    output_tokens: RunningTotal,
}

impl UsageTracker {
    pub fn new(previous: Usage, is_resumed: bool) -> Self {
        Self {
            total: previous,
            previous_cost_usd: previous.cost_usd,
            cost: RunningTotal::new(previous.cost_usd, is_resumed),
            input_tokens: RunningTotal::new(previous.input_tokens as f64, is_resumed),
            output_tokens: RunningTotal::new(previous.output_tokens as f64, is_resumed),
        }
    }

    pub fn get_run_cost_usd(&self) -> f64 {
        self.total.cost_usd - self.previous_cost_usd
    }

    pub fn apply_update(&mut self, update: &UsageUpdate) {
        if let Some(cost) =
            update.cost.as_ref().filter(|cost| cost.currency.eq_ignore_ascii_case("USD") && cost.amount >= 0.0)
        {
            self.total.cost_usd = self.cost.update(cost.amount);
        }
        let Some(cumulative) = update.cumulative_usage.value() else { return };
        if let Some(count) = cumulative.usage.input_tokens {
            self.total.input_tokens = self.input_tokens.update(count as f64) as u64;
        }
        if let Some(count) = cumulative.usage.output_tokens {
            self.total.output_tokens = self.output_tokens.update(count as f64) as u64;
        }
    }

    /// Adds the tokens of one model request, which Qwen Code reports as `_meta.usage` of a message chunk.
    pub fn add_request(&mut self, usage: &Value) {
        let get_count = |key: &str| usage[key].as_u64().unwrap_or_default();
        self.total.input_tokens = self.total.input_tokens.saturating_add(get_count("inputTokens"));
        self.total.output_tokens = self.total.output_tokens.saturating_add(get_count("outputTokens"));
    }
}

#[cfg(test)]
mod tests {
    use agent_client_protocol::v1::schema::Cost;

    use super::*;

    #[test]
    fn previous_cost_is_counted_once() {
        // Whether the session is resumed, the reported cost and its currency, and the expected total.
        for (is_resumed, amount, currency, expected) in
            [(true, 3.0, "USD", 3.0), (true, 0.5, "USD", 2.5), (false, 3.0, "USD", 5.0), (true, 300.0, "JPY", 2.0)]
        {
            let mut tracker = UsageTracker::new(Usage { cost_usd: 2.0, ..Usage::default() }, is_resumed);
            tracker.apply_update(&UsageUpdate::new(0, 0).cost(Cost::new(amount, currency)));
            assert_eq!(tracker.total.cost_usd, expected);
            assert_eq!(tracker.get_run_cost_usd(), expected - 2.0);
        }
    }
}
