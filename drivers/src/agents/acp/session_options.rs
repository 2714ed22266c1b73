//! Selects the model of a session.

use agent_client_protocol::v1::schema::{
    SessionConfigKind, SessionConfigOption, SessionConfigOptionCategory, SessionConfigSelectOptions, SessionId,
    SetSessionConfigOptionRequest,
};
use anyhow::{Context, Result};

const MAX_LISTED_MODELS: usize = 30;

/// Builds the request that selects `model`, which is the id or the name of one of the session's models.
pub(super) fn build_model_request(
    session_id: &SessionId,
    options: &[SessionConfigOption],
    model: &str,
) -> Result<SetSessionConfigOptionRequest> {
    let (option, select) = options
        .iter()
        .filter(|option| option.category == Some(SessionConfigOptionCategory::Model))
        .find_map(|option| match &option.kind {
            SessionConfigKind::Select(select) => Some((option, select)),
            _ => None,
        })
        .context("agent.model is set, but the agent offers no choice of model; select it in agent.command")?;
    let choices = match &select.options {
        SessionConfigSelectOptions::Ungrouped(choices) => Vec::from_iter(choices),
        SessionConfigSelectOptions::Grouped(groups) => groups.iter().flat_map(|group| &group.options).collect(),
        _ => Vec::new(),
    };
    let choice_by_id = choices.iter().find(|choice| choice.value.to_string() == model);
    let choice = choice_by_id.or_else(|| choices.iter().find(|choice| choice.name.eq_ignore_ascii_case(model)));
    let choice = choice.with_context(|| {
        let ids = Vec::from_iter(choices.iter().take(MAX_LISTED_MODELS).map(|choice| choice.value.to_string()));
        format!("agent.model is {model:?}, which the agent does not offer. Its models include {}", ids.join(", "))
    })?;
    Ok(SetSessionConfigOptionRequest::new(session_id.clone(), option.id.clone(), choice.value.clone()))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_model_is_selected_by_id_or_name() {
        let groups = json!([{"group": "a", "name": "A", "options": [{"value": "a/large", "name": "Large"}]}]);
        let option = json!({"id": "llm", "name": "", "category": "model", "type": "select", "currentValue": "", "options": groups});
        let options = [serde_json::from_value(option).unwrap()];
        for model in ["a/large", "large"] {
            let request = build_model_request(&SessionId::new("s"), &options, model).unwrap();
            assert_eq!(json!(request), json!({"sessionId": "s", "configId": "llm", "value": "a/large"}));
        }
        let error = build_model_request(&SessionId::new("s"), &options, "small").unwrap_err();
        assert!(error.to_string().ends_with("Its models include a/large"), "{error}");
    }
}
