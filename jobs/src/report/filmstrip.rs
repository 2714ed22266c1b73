//! `filmstrip.html`: each screenshot with the steps that led to it, in one file that loads nothing.

use std::collections::VecDeque;

use anyhow::Result;
use base64::prelude::{BASE64_STANDARD, Engine};
use execbro_disk::{Durability, write_atomic};
use execbro_drivers::agents::{Event, Image, describe_call_without_prefix, read_events, truncate_first_line};
use execbro_drivers::secrets::masked;
use execbro_resources::{ConditionType, Phase};
use jiff::Timestamp;
use maud::{DOCTYPE, Markup, PreEscaped, html};

use super::Report;
use super::analysis::summarize_error;
use super::markdown::round_up_duration;

/// With more screenshots than this, they are sampled evenly.
const MAX_FRAMES: u64 = 60;
const MAX_IMAGE_BYTES: usize = 32 << 20;
const STEPS_PER_FRAME: usize = 12;
const CONTENT_SECURITY_POLICY: &str = "default-src 'none'; img-src data:; style-src 'unsafe-inline'";

/// The latest steps since the last frame, each with its class.
#[derive(Default)]
struct Steps {
    latest: VecDeque<(&'static str, String)>,
    omitted_count: u64,
}

impl Steps {
    fn push_step(&mut self, class: &'static str, text: &str) {
        self.latest.push_back((class, truncate_first_line(&masked(text), 240)));
        if self.latest.len() > STEPS_PER_FRAME {
            self.latest.pop_front();
            self.omitted_count += 1;
        }
    }

    fn render_frame(&mut self, title: &str, seconds: Option<f64>, image: Option<&Image<'_>>) -> Markup {
        let Self { latest, omitted_count: omitted_frame_count } = std::mem::take(self);
        html! {
            section {
                h2 { (title) @if let Some(seconds) = seconds { time { (round_up_duration(seconds)) } } }
                @if omitted_frame_count > 0 { small { "After " (omitted_frame_count) " earlier steps:" } }
                ol { @for (class, text) in &latest { li class=(class) { (text) } } }
                @if let Some(image) = image { img src={ "data:" (image.media_type) ";base64," (image.base64) } alt=(title); }
            }
        }
    }
}

pub(super) fn write_filmstrip(report: &Report<'_>) -> Result<()> {
    let status = &report.task.status;
    let screenshots = report.analyze_transcript()?.screenshots;
    let every = screenshots.div_ceil(MAX_FRAMES).max(1);
    let mut frame_count = 0;
    let mut remaining_bytes = MAX_IMAGE_BYTES;
    let mut frames = Vec::new();
    let mut steps = Steps::default();
    let mut started_at = None::<Timestamp>;
    read_events(&report.transcript_path(), |time, event| {
        started_at = started_at.or(time);
        match event {
            Event::AssistantText(words) | Event::PlainOutput(words) if !words.trim().is_empty() => {
                steps.push_step("said", words)
            }
            Event::Call { tool, input, .. } => steps.push_step("call", &describe_call_without_prefix(&tool, input)),
            Event::Result { text, is_error: true, .. } => steps.push_step("call bad", &summarize_error(&text)),
            Event::Result { images, .. } => {
                for image in images
                    .iter()
                    .filter(|image| ["image/png", "image/jpeg", "image/webp", "image/gif"].contains(&image.media_type))
                {
                    frame_count += 1;
                    let Some(left) = remaining_bytes
                        .checked_sub(image.base64.len())
                        .filter(|_| screenshots.abs_diff(frame_count) % every == 0)
                    else {
                        continue;
                    };
                    remaining_bytes = left;
                    let seconds =
                        time.zip(started_at).map(|(time, started_at)| time.duration_since(started_at).as_secs_f64());
                    frames.push(steps.render_frame(
                        &format!("Screenshot {frame_count} of {screenshots}"),
                        seconds,
                        Some(image),
                    ));
                }
            }
            Event::AssistantText(_) | Event::PlainOutput(_) => {}
        }
    })?;
    if !steps.latest.is_empty() {
        frames.push(steps.render_frame(
            if frames.is_empty() { "The agent's steps" } else { "Its last steps" },
            None,
            None,
        ));
    }
    for (device, file) in status.proof.iter().flat_map(|proof| proof.devices.iter().zip(&proof.screenshots)) {
        let base64 = std::fs::read(file).ok().map(|png| BASE64_STANDARD.encode(png));
        let image = base64.as_deref().map(|base64| Image { media_type: "image/png", base64 });
        frames.push(steps.render_frame(&format!("The final commit on {}", device.slot), None, image.as_ref()));
    }

    let tone = match status.phase {
        Phase::Failed => "bad",
        _ if status.conditions.is_true(ConditionType::Verified) => "good",
        _ => "",
    };
    let title = masked(&report.spec.title());
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                meta http-equiv="Content-Security-Policy" content=(CONTENT_SECURITY_POLICY);
                title { (title) }
                style { (PreEscaped(include_str!("filmstrip.css"))) }
            }
            body {
                header {
                    span class={ "outcome " (tone) } { (status.phase) " · " (status.reason) }
                    h1 { (title) }
                    (masked(status.message.lines().next().unwrap_or_default()))
                    ul { @for line in report.format_proof_lines() { li { (masked(&line)) } } }
                }
                main { @for frame in frames { (frame) } }
            }
        }
    };
    write_atomic(&report.directory().join("filmstrip.html"), page.0.as_bytes(), Durability::Unsynced)
}
