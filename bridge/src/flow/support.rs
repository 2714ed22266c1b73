//! What keeps a flow from running on a device, found before the flow starts.

use execbro_resources::Platform;
use url::Url;

use super::command::{Action, Command, parse_command, parse_condition};
use super::step::{Block, StepKind};
use super::template::has_expression;

/// What the device and the caller allow.
#[derive(Debug, Clone, Copy)]
pub(super) struct Capabilities {
    pub platform: Platform,
    pub can_clear_data: bool,
}

/// Each unsupported step of `flow` with its location. Without `capabilities`, those that are unsupported everywhere.
pub(super) fn list_unsupported(flow: &Block, capabilities: Option<Capabilities>) -> Vec<String> {
    let mut descriptions = Vec::new();
    collect_unsupported(flow, flow.app_id.as_deref(), flow.app_id.as_deref(), capabilities, &mut descriptions);
    descriptions
}

/// `app_id` is that of the file which contains `block`.
fn collect_unsupported(
    block: &Block,
    app_id: Option<&str>,
    main_app_id: Option<&str>,
    capabilities: Option<Capabilities>,
    descriptions: &mut Vec<String>,
) {
    let app_id = block.app_id.as_deref().or(app_id);
    for step in block.list_steps() {
        let feature = match &step.kind {
            StepKind::Unsupported(feature) => Some(feature.clone()),
            StepKind::Command { name, arguments } => parse_command(name, arguments).ok().and_then(|command| {
                find_other_app(&command, app_id, main_app_id)
                    .map(|other| format!("`{name}` of another app ({other})"))
                    .or_else(|| find_platform_gap(&command.action, main_app_id, capabilities?))
            }),
            StepKind::Subflow { condition, block, .. } | StepKind::Repeat { condition, block, .. } => {
                let platform = parse_condition(condition).ok().and_then(|condition| condition.platform);
                if platform.zip(capabilities).is_none_or(|(platform, capabilities)| platform == capabilities.platform) {
                    collect_unsupported(block, app_id, main_app_id, capabilities, descriptions);
                }
                None
            }
            StepKind::Retry { block, .. } => {
                collect_unsupported(block, app_id, main_app_id, capabilities, descriptions);
                None
            }
            StepKind::Shorthand(_) | StepKind::Script { .. } => None,
        };
        let location = step.location.clone().unwrap_or_else(|| step.to_string());
        let description = feature.map(|feature| format!("{location}: {feature}"));
        descriptions.extend(description.filter(|description| !descriptions.contains(description)));
    }
}

/// The flow's own `appId` always stands for the app under test, whose id differs between platforms and variants.
fn find_other_app<'a>(command: &'a Command, app_id: Option<&'a str>, main_app_id: Option<&str>) -> Option<&'a str> {
    let controls_app = matches!(command.action, Action::Launch { .. } | Action::Stop | Action::ClearState);
    let app_id = command.app_id.as_deref().or(app_id).filter(|_| controls_app)?;
    let is_own = has_expression(app_id)
        || main_app_id.is_some_and(|main_app_id| main_app_id == app_id || has_expression(main_app_id));
    (!is_own).then_some(app_id)
}

fn find_platform_gap(
    action: &Action,
    app_id: Option<&str>,
    Capabilities { platform, can_clear_data }: Capabilities,
) -> Option<String> {
    match action {
        Action::PressKey(key) => {
            let has_key = match *key {
                "lock" => platform == Platform::Ios,
                "power" | "volume_up" | "volume_down" => platform == Platform::Android,
                _ => true,
            };
            (!has_key).then(|| format!("`pressKey: {}` on {platform}", key.replace('_', " ")))
        }
        Action::ClearState | Action::Launch { clears_state: true, .. } if !can_clear_data => {
            Some("`clearState` on a device whose app data execbro does not manage".into())
        }
        Action::ClearKeychain | Action::Launch { clears_keychain: true, .. } if platform == Platform::Ios => {
            Some("`clearKeychain` on ios, where it would erase the keychain of every app".into())
        }
        Action::OpenLink(link) if platform == Platform::Web && !has_expression(link) => {
            to_web_path(link, app_id).is_none().then(|| format!("`openLink` to another site ({link}) on web"))
        }
        _ => None,
    }
}

/// The path in the app's tab that `link` stands for; `None` for another site. `app_url` is the flow's `url`.
pub(super) fn to_web_path(link: &str, app_url: Option<&str>) -> Option<String> {
    let Ok(url) = Url::parse(link) else { return Some(link.to_owned()).filter(|path| path.starts_with('/')) };
    let path = if ["http", "https"].contains(&url.scheme()) {
        let is_own_origin =
            app_url.and_then(|app_url| Url::parse(app_url).ok()).is_some_and(|own| own.origin() == url.origin());
        (is_own_origin || matches!(url.host_str(), Some("localhost" | "127.0.0.1")))
            .then(|| &url[url::Position::BeforePath..])?
    } else if url.scheme() == "exp" {
        link.split_once("/--/").map_or("", |(_, path)| path)
    } else {
        link.split_once("://")?.1
    };
    Some(format!("/{}", path.trim_start_matches('/')))
}
