//! An agent's flow as YAML for Maestro itself.
//!
//! A JSON step's target is a testID or a text, is scrolled to, and may be one of several matches. Maestro needs each of
//! those spelled out, so the export uses what a run has found.

use std::collections::BTreeMap;

use anyhow::{Result, anyhow, bail};
use execbro_resources::files::to_yaml;
use execbro_resources::{Direction, FlowStep};
use serde_json::{Value, json};

use super::result::FlowResult;
use super::secrets::replace_handles;
use super::step::{format_step_number, is_shorthand};
use super::template::{escape_template, map_strings};
use super::{Flow, Origin};
use crate::screen::resolver::Target;
use crate::screen::{ElementSelector, Pattern, Purpose, Screen, View, ViewKind, get_centre};

/// The parent of the sign-in's step numbers.
pub(super) const SIGN_IN_PREFIX: &str = "signIn";
const DEFAULT_WEB_URL: &str = "http://localhost:8081";
/// What `eraseText` removes by default.
const DEFAULT_ERASE_COUNT: usize = 50;

#[derive(Debug, Clone, Copy, PartialEq)]
enum MatchKind {
    Id,
    WholeText,
    PartialText,
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum Locator {
    /// With the index among several matches.
    Selector(MatchKind, Option<usize>),
    /// In percent of the screen, for a target that no selector of Maestro's matches, such as an icon.
    Point(f64, f64),
}

/// How a JSON step found its target. It has none of the step's text, which may be a secret.
#[derive(Debug, Clone, PartialEq)]
pub(super) struct Resolution {
    locator: Locator,
    /// The direction in which `scrollUntilVisible` finds the target.
    scroll_direction: Option<Direction>,
    /// The point of the `<select>` that has the target as an option, in percent of the screen.
    select_point: Option<(f64, f64)>,
    is_select: bool,
    value_length: usize,
}

/// `escape` turns text into a pattern.
fn format_pattern(kind: MatchKind, target: &str, escape: impl Fn(&str) -> String) -> String {
    let get_boundary = |character: Option<char>| {
        if character.is_some_and(|character| character.is_ascii_alphanumeric()) { r"\b" } else { "" }
    };
    let text = target.trim();
    match kind {
        MatchKind::Id => escape(target),
        MatchKind::WholeText => escape(text),
        MatchKind::PartialText => {
            format!(".*{}{}{}.*", get_boundary(text.chars().next()), escape(text), get_boundary(text.chars().last()))
        }
    }
}

impl Resolution {
    /// `target` is what `text` resolved to, starting from the snapshot `before`.
    pub fn from_target(text: &str, purpose: Purpose, before: &Screen, target: &Target) -> Option<Self> {
        let Target { screen, view, option_index } = target;
        let get_owner = |view: &View| {
            let field = screen.find_field(view).filter(|_| purpose == Purpose::Type);
            field.or_else(|| screen.find_control(view)).map_or(view.id, |owner| owner.id)
        };
        let find_locator = |kind: MatchKind| {
            let pattern = Pattern::compile(&format_pattern(kind, text, Pattern::escape)).ok();
            let (id, text) = if kind == MatchKind::Id { (Some(pattern?), None) } else { (None, Some(pattern?)) };
            let mut selector = ElementSelector { id, text, ..ElementSelector::default() };
            let match_count = screen.find_elements(&selector).len();
            if purpose == Purpose::Read {
                return (match_count > 0).then_some(Locator::Selector(kind, None));
            }
            let index = (0..match_count).find(|index| {
                selector.index = Some(*index as i64);
                screen.find_elements(&selector).iter().any(|other| get_owner(other) == get_owner(view))
            })?;
            Some(Locator::Selector(kind, (match_count > 1).then_some(index)))
        };
        let point = view.point.map(|(x, y)| (100.0 * x / screen.size.0, 100.0 * y / screen.size.1));
        let locator = match option_index {
            Some(_) => Some(Locator::Selector(MatchKind::WholeText, None)),
            None => [MatchKind::Id, MatchKind::WholeText, MatchKind::PartialText].into_iter().find_map(find_locator),
        };
        let locator = locator.or(point.filter(|_| purpose != Purpose::Read).map(|(x, y)| Locator::Point(x, y)))?;
        // A list's row may not have been mounted before.
        let scroll_direction =
            view.key.and_then(|key| match before.views.iter().find(|other| other.key == Some(key)) {
                Some(old_view) if old_view.is_visible() || !old_view.can_scroll_to => None,
                Some(old_view) => Some(get_direction(get_centre(view.frame?), get_centre(old_view.frame?))),
                None => Some(Direction::Down),
            });
        Some(Self {
            locator,
            scroll_direction: scroll_direction.filter(|_| purpose != Purpose::Read),
            select_point: option_index.and(point),
            is_select: view.kind == ViewKind::Select,
            value_length: view.value.as_ref().map_or(0, |value| value.chars().count()),
        })
    }
}

fn get_direction((from_x, from_y): (f64, f64), (to_x, to_y): (f64, f64)) -> Direction {
    match ((to_x - from_x).abs() > (to_y - from_y).abs(), to_x > from_x, to_y > from_y) {
        (true, true, _) => Direction::Right,
        (true, false, _) => Direction::Left,
        (false, _, true) => Direction::Down,
        (false, _, false) => Direction::Up,
    }
}

fn format_direction(direction: Direction) -> String {
    format!("{direction:?}").to_uppercase()
}

fn format_point(x: f64, y: f64) -> Value {
    json!({"point": format!("{x:.0}%,{y:.0}%")})
}

/// Replaces each handle with the Maestro variable of its name.
fn handles_to_variables(text: &str) -> Result<String> {
    replace_handles(text, |name| Ok(format!("${{{name}}}")))
}

/// The pattern for literal `text`, in which a handle stays a handle.
fn escape_around_handles(text: &str) -> String {
    let escaped = Pattern::escape(text);
    let names = super::secrets::list_handle_names(text);
    names.fold(escaped, |escaped, name| {
        let handle = format!("[secret:{name}]");
        escaped.replace(&Pattern::escape(&handle), &format!(r"\Q{handle}\E"))
    })
}

fn create_selector(kind: MatchKind, target: &str, index: Option<usize>) -> Value {
    let pattern = format_pattern(kind, target, escape_around_handles);
    match (kind, index) {
        (MatchKind::Id, None) => json!({"id": pattern}),
        (MatchKind::Id, Some(index)) => json!({"id": pattern, "index": index}),
        (_, None) => pattern.into(),
        (_, Some(index)) => json!({"text": pattern, "index": index}),
    }
}

/// The commands that apply `command` to a target that no run has reached: to its testID if that is visible, or else to its text.
fn export_unresolved(command: &str, target: &str) -> Vec<Value> {
    let id = create_selector(MatchKind::Id, target, None);
    let text = create_selector(MatchKind::PartialText, target, None);
    vec![
        json!({"evalScript": "${output.hasId = false}"}),
        json!({"runFlow": {"when": {"visible": id}, "commands": [{"evalScript": "${output.hasId = true}"}, {command: id}]}}),
        json!({"runFlow": {"when": {"true": "${!output.hasId}"}, "commands": [{command: text}]}}),
    ]
}

fn export_target(command: &str, target: &str, resolution: Option<&Resolution>) -> Vec<Value> {
    let Some(resolution) = resolution else { return export_unresolved(command, target) };
    let (kind, index) = match resolution.locator {
        Locator::Selector(kind, index) => (kind, index),
        Locator::Point(x, y) => return vec![json!({command: format_point(x, y)})],
    };
    let preparation = match (resolution.select_point, resolution.scroll_direction) {
        (Some((x, y)), _) => Some(json!({"tapOn": format_point(x, y)})),
        (None, Some(direction)) => {
            let element = create_selector(kind, target, None);
            Some(
                json!({"scrollUntilVisible": {"element": element, "direction": format_direction(direction), "centerElement": true}}),
            )
        }
        (None, None) => None,
    };
    preparation.into_iter().chain([json!({command: create_selector(kind, target, index)})]).collect()
}

struct Exporter<'a> {
    resolutions: &'a BTreeMap<String, Resolution>,
    is_web: bool,
}

impl Exporter<'_> {
    fn export_steps(&self, steps: &[Value], parent: &str) -> Result<Vec<Value>> {
        let mut commands = Vec::new();
        for (index, step) in steps.iter().enumerate() {
            let number = format_step_number(parent, index);
            if is_shorthand(step) {
                commands.extend(
                    self.export_shorthand(&serde_json::from_value(step.clone())?, self.resolutions.get(&number)),
                );
                continue;
            }
            let mut command = step.clone();
            if let Some((name, arguments)) = command.as_object_mut().and_then(|fields| fields.iter_mut().next()) {
                if arguments.is_null() || *arguments == json!({}) {
                    commands.push(name.as_str().into());
                    continue;
                }
                if let Some(Value::Array(inner_steps)) = arguments.get_mut("commands") {
                    *inner_steps = self.export_steps(inner_steps, &number)?;
                }
                if name == "openLink" && self.is_web {
                    let link = if arguments.is_object() { &mut arguments["link"] } else { arguments };
                    if let Some(path) = link.as_str().and_then(|link| super::support::to_web_path(link, None)) {
                        *link = format!("{DEFAULT_WEB_URL}{path}").into();
                    }
                }
            }
            commands.push(command);
        }
        Ok(commands)
    }

    fn export_shorthand(&self, step: &FlowStep, resolution: Option<&Resolution>) -> Vec<Value> {
        match step {
            FlowStep { tap: Some(target), .. } => export_target("tapOn", target, resolution),
            FlowStep { expect: Some(target), .. } => export_target("assertVisible", target, resolution),
            FlowStep { expect_no: Some(target), .. } => Vec::from(
                [MatchKind::Id, MatchKind::PartialText]
                    .map(|kind| json!({"assertNotVisible": create_selector(kind, target, None)})),
            ),
            FlowStep { into: Some(target), r#type: Some(text), .. } => {
                let mut commands = export_target("tapOn", target, resolution);
                if resolution.is_some_and(|resolution| resolution.is_select) {
                    commands.push(json!({"tapOn": create_selector(MatchKind::WholeText, text, None)}));
                    return commands;
                }
                commands.extend(match resolution.map_or(DEFAULT_ERASE_COUNT, |resolution| resolution.value_length) {
                    0 => None,
                    1..=DEFAULT_ERASE_COUNT => Some("eraseText".into()),
                    length => Some(json!({"eraseText": length})),
                });
                commands.extend((!text.is_empty()).then(|| json!({"inputText": escape_template(text)})));
                commands
            }
            FlowStep { key: Some(key), .. } => match key.to_lowercase().as_str() {
                "back" if self.is_web => vec!["back".into()],
                // Maestro's `back` does nothing on iOS.
                "back" => {
                    let edge_swipe = json!({"swipe": {"start": "1%,50%", "end": "90%,50%"}});
                    vec!["back".into(), json!({"runFlow": {"when": {"platform": "iOS"}, "commands": [edge_swipe]}})]
                }
                "space" => vec![json!({"inputText": " "})],
                key => vec![json!({"pressKey": key.replace('_', " ")})],
            },
            FlowStep { swipe, .. } => Vec::from_iter(swipe.map(|direction| {
                let (start, end) = match direction {
                    Direction::Up => ("50%,75%", "50%,25%"),
                    Direction::Down => ("50%,25%", "50%,75%"),
                    Direction::Left => ("75%,50%", "25%,50%"),
                    Direction::Right => ("25%,50%", "75%,50%"),
                };
                json!({"swipe": {"start": start, "end": end}})
            })),
        }
    }
}

impl Flow {
    /// An agent's flow as a Maestro file, with its launch and sign-in. `app_id` is `None` for the web, and `result` is
    /// that of a run of this flow. A `[secret:NAME]` becomes `${NAME}`.
    pub fn export_maestro(&self, app_id: Option<&str>, result: &FlowResult) -> Result<String> {
        let Origin::Agent(steps) = &self.origin else { bail!("the flow {} is a Maestro file already", self.name) };
        let exporter = Exporter { resolutions: &result.resolutions, is_web: app_id.is_none() };
        // As in a proof, only a browser starts without data.
        let mut commands =
            vec![if app_id.is_none() { json!({"launchApp": {"clearState": true}}) } else { "launchApp".into() }];
        if let Some(signed_in_target) = self.sign_in.last().and_then(|step| step.expect.as_deref()) {
            let sign_in =
                exporter.export_steps(&Vec::from_iter(self.sign_in.iter().map(|step| json!(step))), SIGN_IN_PREFIX)?;
            let add_condition = |commands: Vec<Value>, kind: MatchKind| {
                vec![
                    json!({"runFlow": {"when": {"notVisible": create_selector(kind, signed_in_target, None)}, "commands": commands}}),
                ]
            };
            commands.extend(if app_id.is_none() {
                sign_in
            } else {
                [MatchKind::Id, MatchKind::PartialText].into_iter().fold(sign_in, add_condition)
            });
        }
        commands.extend(exporter.export_steps(steps, "")?);
        let header = match app_id {
            Some(app_id) => json!({"appId": app_id, "name": self.name}),
            None => json!({"url": DEFAULT_WEB_URL, "name": self.name}),
        };
        let commands = map_strings(&commands.into(), &mut handles_to_variables)?;
        let render = |document: &Value| to_yaml(document).map_err(|cause| anyhow!(cause));
        Ok(format!("{}---\n{}", render(&header)?, render(&commands)?))
    }
}
