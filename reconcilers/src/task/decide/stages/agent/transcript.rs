//! Copies what the agent's transcript has shown so far into the status.

use execbro_drivers::agents::{AgentResult, DeniedOperation};
use execbro_resources::{Denial, Spend, Warning};

use crate::task::decide::DecisionBuilder;

pub(in crate::task::decide) fn apply_transcript_summary(decision: &mut DecisionBuilder<'_>) {
    let summary = &decision.observed.agent.summary;
    let status = &mut decision.status;
    let usage = summary.usage;
    let session_spend =
        Spend { cost_usd: usage.cost_usd, input_tokens: usage.input_tokens, output_tokens: usage.output_tokens };
    let total_spend = status.progress.session.previous_spend + session_spend;
    // A run that fails at start-up reports zero, which must not lower the total.
    if total_spend.input_tokens > status.spend.input_tokens || total_spend.cost_usd > status.spend.cost_usd {
        status.spend = total_spend;
    }
    let is_planning = status.progress.agent.is_planning;
    for denial in summary.denials.iter().map(|operation| describe_denial(operation, is_planning)) {
        if !status.denied.contains(&denial) {
            status.denied.push(denial);
        }
    }
    if summary.has_model_response {
        let progress = &mut status.progress;
        progress.backoff = None;
        progress.agent.feedback = None;
        progress.session.prompt_acknowledged = true;
        progress.session.acknowledged_reply_count = status.turns.len();
    }
    status.session_id = summary.session.clone().or(status.session_id.take());
    let is_free_turn = matches!(summary.result, Some(AgentResult::Done(_))) && status.spend.cost_usd == 0.0;
    if is_free_turn && decision.task.spec.budget_usd.is_some() && status.progress.requirements.agent.is_acp() {
        decision.add_warning(Warning::BudgetUnenforced);
    }
    if let Some(status) = &summary.mcp_failure_status {
        decision.add_warning(Warning::McpServerUnreachable { status });
    }
}

fn describe_denial(operation: &DeniedOperation, is_planning: bool) -> Denial {
    let (action, hint) = match operation {
        DeniedOperation::Host(host) => {
            (format!("Connect to {host}"), format!("Add \"{host}\" to `agent.allowDomains` to allow it."))
        }
        DeniedOperation::McpTool { server, tool } => {
            (format!("mcp__{server}__{tool}"), format!("Add \"{server}\" to `agent.mcpServers` to allow it."))
        }
        DeniedOperation::Listen(error) => (error.clone(), "`agent.allowLocalBinding: true` would allow it.".into()),
        DeniedOperation::Action(action) if is_planning => (action.clone(), "A plan turn is read-only.".into()),
        DeniedOperation::Action(action) => (action.clone(), "`agent.permissions: full` would allow it.".into()),
    };
    Denial { action, hint }
}
