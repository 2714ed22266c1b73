//! A page's `alert`, `confirm` or `prompt`. It blocks the page's JavaScript and rendering, and the browser offers it
//! neither to accessibility nor to screenshots, so it is laid out and drawn here as a phone's system dialog.

use std::sync::{Arc, OnceLock};

use anyhow::Result;
use execbro_drivers::native::controls::{Element, Point};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::probe::to_js_literal;

/// Left, top, width and height, in the pixels of the tab's screenshot.
const PANEL_FRAME: [f64; 4] = [90.0, 560.0, 600.0, 544.0];
const MESSAGE_FRAME: [f64; 4] = [122.0, 592.0, 536.0, 280.0];
const FIELD_FRAME: [f64; 4] = [122.0, 888.0, 536.0, 72.0];
const CANCEL_FRAME: [f64; 4] = [122.0, 984.0, 256.0, 88.0];
const OK_FRAME: [f64; 4] = [402.0, 984.0, 256.0, 88.0];

#[derive(Debug, Clone, Copy, PartialEq, Deserialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum DialogKind {
    Alert,
    Confirm,
    Prompt,
    BeforeUnload,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum DialogResponse {
    Accept,
    Dismiss,
}

/// The parameters of `Page.javascriptDialogOpening`. As an error: the call cannot complete while this dialog is open.
#[derive(Debug, Clone, Deserialize, thiserror::Error)]
#[serde(rename_all = "camelCase")]
#[error("the page is blocked by its {kind} dialog {message:?}; get_screen_state lists the buttons, and tap answers it")]
pub struct Dialog {
    #[serde(rename = "type")]
    pub kind: DialogKind,
    message: String,
    #[serde(default)]
    default_prompt: String,
    /// The default is selected at first, so the first edit replaces it.
    #[serde(skip)]
    typed_text: Option<String>,
    #[serde(skip)]
    screenshot: Arc<OnceLock<Vec<u8>>>,
}

impl Dialog {
    fn get_text(&self) -> &str {
        self.typed_text.as_deref().unwrap_or(&self.default_prompt)
    }

    pub fn edit_text(&mut self, edit: impl FnOnce(&mut String)) {
        edit(self.typed_text.get_or_insert_default());
        self.screenshot = Arc::default();
    }

    pub fn list_elements(&self) -> Vec<Element> {
        let create_element = |role: &str, label: &str, frame| Element {
            role: role.into(),
            label: label.into(),
            frame,
            ..Element::default()
        };
        let mut elements = vec![create_element("text", &self.message, MESSAGE_FRAME)];
        if self.kind == DialogKind::Prompt {
            let field = create_element("textbox", "", FIELD_FRAME);
            elements.push(Element { id: "prompt".into(), value: self.get_text().into(), ..field });
        }
        if self.kind != DialogKind::Alert {
            elements.push(create_element("button", "Cancel", CANCEL_FRAME));
        }
        elements.push(create_element("button", "OK", OK_FRAME));
        elements
    }

    /// What a press at this point answers, if it is on a button.
    pub fn find_response(&self, (x, y): Point) -> Option<DialogResponse> {
        let contains_point = |[left, top, width, height]: [f64; 4]| {
            (left..=left + width).contains(&x) && (top..=top + height).contains(&y)
        };
        if contains_point(OK_FRAME) {
            return Some(DialogResponse::Accept);
        }
        (self.kind != DialogKind::Alert && contains_point(CANCEL_FRAME)).then_some(DialogResponse::Dismiss)
    }

    /// The parameters of `Page.handleJavaScriptDialog`.
    pub fn create_response(&self, response: DialogResponse) -> Value {
        json!({"accept": response == DialogResponse::Accept, "promptText": self.get_text()})
    }

    /// `render` evaluates a script in a blank page of the screenshot's size, and captures that page.
    pub fn get_screenshot(&self, render: impl FnOnce(&str) -> Result<Vec<u8>>) -> Result<Vec<u8>> {
        if let Some(png) = self.screenshot.get() {
            return Ok(png.clone());
        }
        let panel = json!({"frame": PANEL_FRAME, "text": "", "style": "background: white"});
        let boxes = self.list_elements().into_iter().map(|Element { role, label, value, frame, .. }| {
            let style = match role.as_str() {
                "button" => "background: #0b57d0; color: white; display: grid; place-items: center",
                "textbox" => "background: #eee; display: grid; align-items: center",
                _ => "white-space: pre-wrap; overflow-wrap: anywhere",
            };
            json!({"frame": frame, "text": label + &value, "style": style})
        });
        let png = render(&format!(
            "({DRAW_BOXES_SCRIPT})({})",
            to_js_literal(&std::iter::once(panel).chain(boxes).collect())
        ))?;
        Ok(self.screenshot.get_or_init(|| png).clone())
    }
}

const DRAW_BOXES_SCRIPT: &str = "(boxes) => {
  document.body.style.cssText = 'background: #777; font: 32px sans-serif';
  for (const { frame: [left, top, width, height], text, style } of boxes) {
    const node = document.body.appendChild(document.createElement('div'));
    node.textContent = text;
    node.style.cssText = `position: fixed; overflow: hidden; border-radius: 12px; ${style};
      left: ${left}px; top: ${top}px; width: ${width}px; height: ${height}px`;
  }
}";
