//! Screenshots.

use std::path::PathBuf;

use anyhow::{Context, Result};
use base64::prelude::{BASE64_STANDARD, Engine};
use execbro_disk::{Durability, write_atomic};
use execbro_drivers::native::controls::read_png_size;
use execbro_resources::Platform;
use schemars::JsonSchema;
use serde::Deserialize;

use super::{NoInput, Tool, ToolCall, join_lines_or};
use crate::ocr;
use crate::screenshot::compute_scale_factor;

pub fn list_tools() -> Vec<Tool> {
    vec![
        Tool::new("screenshot", "A picture of the screen. Its pixels are every tool's coordinates.", take_screenshot),
        Tool::new("ios_screenshot", "As screenshot. Outside a Task, also of an iPhone on USB.", take_screenshot)
            .with_platform(Platform::Ios),
        Tool::new("android_screenshot", "As screenshot.", take_screenshot).with_platform(Platform::Android),
        Tool::new(
            "ocr_screenshot",
            "Read the screen's text by OCR, with points to tap: for canvases and WebViews.",
            read_text,
        ),
        Tool::new("get_images", "List earlier screenshots, or show one by id or the last few.", get_images)
            .without_device(),
    ]
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct ScreenshotInput {
    output_path: Option<PathBuf>,
}

fn take_screenshot(call: &ToolCall<'_>, input: ScreenshotInput) -> Result<String> {
    let file = input.output_path.map(|path| call.resolve_path(&path)).transpose()?;
    let screen_driver = call.get_screen_driver()?;
    let screenshot = call.capture_screen(&screen_driver, "screenshot")?;
    let Some(file) = file else { return Ok(format!("The screen of {}.", screen_driver.name)) };
    write_atomic(&file, &BASE64_STANDARD.decode(screenshot.base64)?, Durability::Unsynced)?;
    Ok(format!("The screen of {}, saved as {} to {}", screen_driver.name, screenshot.media_type, file.display()))
}

fn read_text(call: &ToolCall<'_>, _: NoInput) -> Result<String> {
    let png = call.get_screen_driver()?.controls.capture_screenshot()?;
    let scale = compute_scale_factor(read_png_size(&png)?);
    let rows = ocr::recognize_lines(&png)?.into_iter().map(|line| {
        let [left, top, width, height] = line.frame.map(|pixels| pixels * scale);
        format!("{:?} ({:.0}, {:.0})", line.label, left + width / 2.0, top + height / 2.0)
    });
    Ok(join_lines_or(rows, "No text was recognized on the screen."))
}

#[derive(Deserialize, JsonSchema)]
struct GetImagesInput {
    id: Option<usize>,
    last: Option<usize>,
}

fn get_images(call: &ToolCall<'_>, GetImagesInput { id, last }: GetImagesInput) -> Result<String> {
    let history = call.bridge.screenshots.lock();
    let selected = match (id, last) {
        (Some(id), _) => {
            vec![history.iter().find(|(number, ..)| *number == id).with_context(|| format!("there is no image {id}"))?]
        }
        (None, last) => {
            history.iter().skip(last.map_or(0, |count| history.len().saturating_sub(count.min(5)))).collect()
        }
    };
    selected
        .iter()
        .filter(|_| id.or(last).is_some())
        .for_each(|(.., screenshot)| call.attach_screenshot(screenshot.clone()));
    Ok(join_lines_or(
        selected.iter().map(|(number, description, _)| format!("{number}: {description}")),
        "No screenshot has been taken.",
    ))
}
