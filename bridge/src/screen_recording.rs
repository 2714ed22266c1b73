//! Recording a browser's screen, through every new tab that a launch opens.

use std::io::{Cursor, Write};
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use execbro_drivers::shell::Environment;
use image::{ImageFormat, Rgb, RgbImage};
use serde_json::{Value, json};

use crate::cdp::Connection;

const FRAMES_PER_SECOND: u32 = 5;
const VIDEO_SIZE: (u32, u32) = (390, 844);
/// A frozen page must not delay the end of the recording.
const SCREENCAST_CALL_TIMEOUT: Duration = Duration::from_secs(2);

/// Runs `action`, and meanwhile records into `file` if there is one. Also returns that file if it was written.
pub(crate) fn record_during<T>(
    debug_port: u16,
    file: Option<PathBuf>,
    action: impl FnOnce() -> T,
) -> (T, Option<PathBuf>) {
    let stop = AtomicBool::new(false);
    std::thread::scope(|scope| {
        let recorder =
            scope.spawn(|| file.filter(|file| record_screen(debug_port, file, &stop).is_ok() && file.exists()));
        let result = action();
        stop.store(true, Ordering::Relaxed);
        (result, recorder.join().unwrap_or_default())
    })
}

/// Where an early proof leaves its recording for the recorder of the proof on `slot`.
pub(crate) fn get_offered_recording_path(report_directory: &Path, slot: &str) -> PathBuf {
    report_directory.join(format!(".proof-{slot}.mp4"))
}

/// Returns the recording of an early proof, if it replaces the recording `file`, which is named `PURPOSE-SLOT-N.mp4`.
pub fn find_offered_recording(file: &Path) -> Option<PathBuf> {
    let (purpose_and_slot, _) = file.file_name()?.to_str()?.rsplit_once('-')?;
    Some(file.with_file_name(format!(".{purpose_and_slot}.mp4"))).filter(|offered_file| offered_file.exists())
}

/// Records until `stop` is set. Without ffmpeg there is no recording.
pub fn record_screen(debug_port: u16, file: &Path, stop: &AtomicBool) -> Result<()> {
    let environment = Environment::default();
    let started_at = Instant::now();
    let (width, height) = VIDEO_SIZE;
    let Some(ffmpeg) = environment.find_program("ffmpeg") else { return Ok(()) };
    let mut command = environment.build_command(ffmpeg, Path::new("/"));
    let video_filter = format!(
        "scale={width}:{height}:force_original_aspect_ratio=decrease:out_range=tv,pad={width}:{height}:0:0:white,format=yuv420p"
    );
    command.args([
        "-loglevel",
        "error",
        "-f",
        "image2pipe",
        "-c:v",
        "mjpeg",
        "-r",
        &FRAMES_PER_SECOND.to_string(),
        "-i",
        "-",
    ]);
    command
        .args(["-vf", &video_filter, "-c:v", "libx264", "-preset", "veryfast", "-movflags", "+faststart", "-y"])
        .arg(file);
    let pending_command = execbro_drivers::command_log::record_start(&command);
    let mut encoder = command.stdin(Stdio::piped()).spawn()?;
    let mut input = encoder.stdin.take().context("ffmpeg takes no input")?;

    let mut frame_jpeg = Vec::new();
    RgbImage::from_pixel(width, height, Rgb([255; 3]))
        .write_to(&mut Cursor::new(&mut frame_jpeg), ImageFormat::Jpeg)?;
    let mut tab = None::<Connection>;
    let mut frame_count = 0;
    while frame_count == 0 || !stop.load(Ordering::Relaxed) {
        tab = tab.filter(|tab| tab.close_reason().is_none()).or_else(|| start_screencast(debug_port));
        frame_jpeg = tab.as_ref().and_then(take_latest_frame).unwrap_or(frame_jpeg);
        // The browser sends a frame only on a change, so the last frame is repeated to maintain the frame rate.
        while Duration::from_secs(frame_count) / FRAMES_PER_SECOND <= started_at.elapsed() {
            input.write_all(&frame_jpeg)?;
            frame_count += 1;
        }
        std::thread::sleep(Duration::from_secs(1) / FRAMES_PER_SECOND);
    }
    drop(input);
    let status = encoder.wait()?;
    pending_command.finish(status, || "[output in the job's log]".to_owned());
    ensure!(status.success(), "ffmpeg could not finish {}", file.display());
    Ok(())
}

fn start_screencast(debug_port: u16) -> Option<Connection> {
    let targets = crate::cdp::list_targets(debug_port, SCREENCAST_CALL_TIMEOUT).ok()?;
    let app = targets
        .iter()
        .find(|target| target["type"] == "page" && target["url"].as_str().is_some_and(|url| url.starts_with("http")))?;
    let tab = Connection::open(debug_port, app["webSocketDebuggerUrl"].as_str()?, None).ok()?;
    let screencast_options =
        json!({"format": "jpeg", "quality": 80, "maxWidth": VIDEO_SIZE.0, "maxHeight": VIDEO_SIZE.1});
    tab.call_with_timeout("Page.startScreencast", screencast_options, SCREENCAST_CALL_TIMEOUT).ok().map(|_| tab)
}

fn take_latest_frame(tab: &Connection) -> Option<Vec<u8>> {
    let frames: Vec<Value> =
        tab.take_events().into_iter().filter(|event| event["method"] == "Page.screencastFrame").collect();
    for frame in &frames {
        tab.send("Page.screencastFrameAck", json!({"sessionId": frame["params"]["sessionId"]}));
    }
    BASE64_STANDARD.decode(frames.last()?["params"]["data"].as_str()?).ok()
}
