//! Text and keys.

use anyhow::{Result, bail, ensure};
use execbro_resources::Platform;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use super::touch::{PostActionOptions, append_alternatives, list_alternatives, perform_action};
use super::{NoInput, Tool, ToolCall};
use crate::screen::resolver::{ALL_FALLBACKS, Target, resolve_target};
use crate::screen::{Purpose, Query, Screen, Selector, Source, View};
use crate::screen_driver::ScreenDriver;

pub fn list_tools() -> Vec<Tool> {
    vec![
        Tool::new("input_text", "Type into a field, by default the focused or only one, and read it back.", input_text),
        Tool::new("dismiss_keyboard", "Blur the field and close the keyboard.", dismiss_keyboard),
        Tool::new("press_key", "Press enter, backspace, tab, escape, back or home.", press_key),
        Tool::new("ios_button", "Press home, lock, side-button or siri.", press_button).with_platform(Platform::Ios),
        Tool::new("android_key_event", "As press_key, or a key code.", press_key).with_platform(Platform::Android),
    ]
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct InputTextInput {
    text: String,
    #[serde(rename = "testID")]
    test_id: Option<String>,
    component: Option<String>,
    /// Its placeholder or label.
    text_match: Option<String>,
    index: Option<usize>,
    /// Instead of appending.
    #[serde(default)]
    replace: bool,
    /// Use the system's keyboard on whatever has the focus.
    #[serde(default)]
    native: bool,
}

fn resolve_field(screen_driver: &ScreenDriver, screen: &Screen, input: &InputTextInput) -> Result<Target> {
    let selectors = [
        input.test_id.as_deref().map(Selector::TestId),
        input.text_match.as_deref().map(Selector::Text),
        input.component.as_deref().map(Selector::Component),
    ];
    if let Some(selector) = selectors.into_iter().flatten().next() {
        let query = Query { selector, purpose: Purpose::Type, index: input.index };
        let resolved = resolve_target(screen_driver, screen, query, ALL_FALLBACKS);
        return resolved.map_err(|error| append_alternatives(error, screen, "fields", View::is_field));
    }
    let fields = Vec::from_iter(screen.get_listed_views().filter(|view| view.is_field()));
    let field = match (input.index, &fields[..]) {
        (Some(index), _) => fields.get(index).copied(),
        // The keyboard may cover the focused field.
        (None, [only_field]) => screen.views.iter().find(|view| view.focused).or(Some(only_field)),
        (None, _) => screen.views.iter().find(|view| view.focused),
    };
    let Some(field) = field else {
        let error_message = match input.index {
            Some(index) => format!("no visible field is at index {index}"),
            None => "no field is focused, so name one with testID, textMatch or component".to_owned(),
        };
        bail!("{error_message}. {}", list_alternatives(screen, "fields", View::is_field));
    };
    Ok(Target { screen: screen.clone(), view: field.clone(), option_index: None })
}

fn input_text(call: &ToolCall<'_>, input: InputTextInput) -> Result<String> {
    ensure!(!input.text.contains("[secret:"), "a handle cannot be typed; the Repo's signIn signs in with secrets");
    ensure!(!(input.native && input.replace), "replace works through React, so not with native");
    perform_action(call, false, &PostActionOptions::default(), |screen_driver, screen| {
        if input.native {
            if input.test_id.is_some() || input.component.is_some() || input.text_match.is_some() {
                screen_driver.tap_target(&resolve_field(screen_driver, screen, &input)?, None)?;
                screen_driver.wait_until_settled(screen)?;
            }
            return screen_driver.controls.type_text(&input.text).map(|()| "Typed on the system's keyboard.".into());
        }
        let target = resolve_field(screen_driver, screen, &input)?;
        match screen_driver.write_field(&target, &input.text, input.replace)? {
            Some(write_result) if write_result.matches => {
                Ok(format!("The field now holds {}", Value::from(write_result.value)))
            }
            Some(write_result) => {
                bail!("the app changed or refused the text; the field holds {}", Value::from(write_result.value))
            }
            None if target.screen.source != Source::React => Ok("Typed on the system's keyboard.".into()),
            None => Ok("Typed, and the field has since left the screen.".into()),
        }
    })
}

fn dismiss_keyboard(call: &ToolCall<'_>, _: NoInput) -> Result<String> {
    perform_action(call, false, &PostActionOptions::default(), |screen_driver, screen| {
        match screen.source {
            Source::React => screen_driver.dismiss_keyboard().map(drop),
            Source::Accessibility | Source::Ocr => screen_driver.controls.press_key("escape"),
        }?;
        Ok("Dismissed the keyboard.".into())
    })
}

#[derive(Deserialize, JsonSchema)]
struct KeyInput {
    key: String,
}

fn press_key(call: &ToolCall<'_>, KeyInput { key }: KeyInput) -> Result<String> {
    perform_action(call, false, &PostActionOptions::default(), |screen_driver, _| {
        screen_driver.press_key(&key.to_lowercase()).map(|()| format!("Pressed {key}."))
    })
}

#[derive(Deserialize, JsonSchema)]
struct ButtonInput {
    button: String,
}

fn press_button(call: &ToolCall<'_>, input: ButtonInput) -> Result<String> {
    press_key(call, KeyInput { key: input.button })
}
