//! Mapping bundle locations to source locations, through Metro.

use std::borrow::Cow;
use std::sync::LazyLock;

use execbro_drivers::ports::build_loopback_client;
use regex::Regex;
use serde_json::{Value, json};

use crate::cdp::CDP_CALL_TIMEOUT;

const MAX_FRAMES: usize = 5;

static BUNDLE_LOCATION_REGEX: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"(https?://[!-~]+?\.bundle[!-~]*?):([0-9]+):([0-9]+)").expect("a valid pattern"));

/// Tests, type declarations and the configuration of tools.
static NON_APP_PATH_REGEX: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(^|/)(__tests__|__mocks__|e2e|node_modules)/|\.(test|spec|stories|config|d)\.[a-z]+$")
        .expect("a valid pattern")
});

/// Whether the file at `path` may be a module of the app's bundle.
pub fn is_app_source(path: &str) -> bool {
    let extension = path.rsplit_once('.').map(|(_, extension)| extension);
    matches!(extension, Some("js" | "jsx" | "ts" | "tsx" | "mjs" | "cjs")) && !NON_APP_PATH_REGEX.is_match(path)
}

/// Removes bundle URLs, which are long and uninformative.
pub fn strip_bundle_urls(text: &str) -> Cow<'_, str> {
    BUNDLE_LOCATION_REGEX.replace_all(text, "bundle:$2:$3")
}

pub fn has_frames(text: &str) -> bool {
    BUNDLE_LOCATION_REGEX.is_match(text)
}

/// For each line, the `file:line` that it points to, unless that is in a dependency.
pub fn symbolicate_lines(port: u16, lines: &[&str]) -> Vec<Option<String>> {
    let frame = |line: &&str| {
        let location = BUNDLE_LOCATION_REGEX.captures(line)?;
        let line_number = location[2].parse::<u64>().ok()?;
        let column = location[3].parse::<u64>().ok()?;
        Some(
            json!({"file": location[1], "lineNumber": line_number, "column": column.saturating_sub(1), "methodName": ""}),
        )
    };
    let frames: Vec<Option<Value>> = lines.iter().map(frame).collect();
    let request_symbolication = |stack: Vec<&Value>| {
        let request = build_loopback_client(CDP_CALL_TIMEOUT).post(format!("http://127.0.0.1:{port}/symbolicate"));
        request.send_json(json!({"stack": stack})).ok()?.body_mut().read_json::<Value>().ok()
    };
    let response =
        Some(Vec::from_iter(frames.iter().flatten())).filter(|stack| !stack.is_empty()).and_then(request_symbolication);
    let mut resolved_frames = response.iter().flat_map(|response| response["stack"].as_array()).flatten();
    let select_project_frame = |frame: &Value| {
        let file = frame["file"].as_str().filter(|file| file.starts_with('/') && !file.contains("/node_modules/"))?;
        Some(format!("{file}:{}", frame["lineNumber"].as_u64()?))
    };
    frames
        .iter()
        .map(|frame| frame.as_ref().and_then(|_| resolved_frames.next()).and_then(select_project_frame))
        .collect()
}

/// An error with the project's own frames in place of the bundle's.
pub fn symbolicate_error(port: u16, error: &str) -> String {
    let (frames, message_lines): (Vec<&str>, Vec<&str>) =
        error.lines().partition(|line| BUNDLE_LOCATION_REGEX.is_match(line));
    let select_project_frame: Vec<String> =
        symbolicate_lines(port, &frames).into_iter().flatten().map(|location| format!("    at {location}")).collect();
    let frames = if select_project_frame.is_empty() {
        frames.iter().map(|frame| strip_bundle_urls(frame).into_owned()).collect()
    } else {
        select_project_frame
    };
    let message_lines = message_lines.into_iter().filter(|line| !line.starts_with("    at ")).map(String::from);
    Vec::from_iter(message_lines.chain(frames.into_iter().take(MAX_FRAMES))).join("\n")
}

/// Returns the source location of each element, from the probe's stack or location data.
pub fn find_source_locations(port: u16, elements: &[Value]) -> Vec<Option<String>> {
    // The first frame is React's own, and the second made the element.
    let callers = elements.iter().map(|element| element["stack"].as_str().and_then(|stack| stack.lines().nth(1)));
    let located = symbolicate_lines(port, &Vec::from_iter(callers.map(Option::unwrap_or_default)));
    elements
        .iter()
        .zip(located)
        .map(|(element, location)| location.or(element["location"].as_str().map(String::from)))
        .collect()
}
