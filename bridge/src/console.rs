//! Console calls and exceptions, as text.

use serde_json::Value;

use crate::journal::Level;

/// The colour codes that begin each notice of React Native's debugger backend, such as the one about an unsupported client.
const DEBUGGER_NOTICE_PREFIX: &str = "\x1b[48;2;253;247;231m";
const MAX_STACK_FRAMES: usize = 40;

/// Whether the parameters of a log event hold a notice to the debugger's user, which the app did not log.
pub fn is_debugger_notice(details: &Value) -> bool {
    let text = details["text"].as_str().or(details["args"][0]["value"].as_str());
    text.is_some_and(|text| text.starts_with(DEBUGGER_NOTICE_PREFIX))
}

/// The protocol's `StackTrace`, as the lines of an error's stack.
pub fn format_stack(stack_trace: &Value) -> String {
    let format_frame = |frame: &Value| {
        let url = frame["url"].as_str().filter(|url| !url.is_empty())?;
        let name = frame["functionName"].as_str().filter(|name| !name.is_empty()).unwrap_or("anonymous");
        Some(format!(
            "\n    at {name} ({url}:{}:{})",
            frame["lineNumber"].as_u64()? + 1,
            frame["columnNumber"].as_u64()? + 1
        ))
    };
    stack_trace["callFrames"].as_array().into_iter().flatten().filter_map(format_frame).take(MAX_STACK_FRAMES).collect()
}

pub fn parse_level(kind: &str) -> Level {
    match kind {
        "error" | "assert" => Level::Error,
        "warning" => Level::Warn,
        "info" => Level::Info,
        "debug" | "verbose" => Level::Debug,
        _ => Level::Log,
    }
}

pub fn format_exception(details: &Value) -> String {
    let error = &details["exception"];
    let text = error["description"].as_str().or(error["value"].as_str()).or(details["text"].as_str());
    text.unwrap_or("an exception").to_owned()
}

/// The line that a console would show. `expand` gets an object's content, given its id.
pub fn format_line(arguments: &[Value], mut expand: impl FnMut(&str) -> Option<String>) -> String {
    let mut formatted_arguments = arguments.iter().map(|argument| {
        let expanded = argument["objectId"].as_str().filter(|_| argument["subtype"] != "error").and_then(&mut expand);
        expanded.unwrap_or_else(|| summarize_argument(argument))
    });
    let Some(template) = formatted_arguments.next() else { return String::new() };
    let mut segments = template.split('%');
    let mut line = segments.next().unwrap_or_default().to_owned();
    for segment in segments {
        let is_specifier = arguments[0]["type"] == "string" && segment.starts_with(['s', 'd', 'i', 'f', 'o', 'O', 'c']);
        match is_specifier.then(|| formatted_arguments.next()).flatten() {
            Some(_style) if segment.starts_with('c') => line += &segment[1..],
            Some(formatted_argument) => line += &(formatted_argument + &segment[1..]),
            None => line += &format!("%{segment}"),
        }
    }
    formatted_arguments.fold(line, |line, formatted_argument| line + " " + &formatted_argument)
}

fn summarize_argument(argument: &Value) -> String {
    // A browser's preview is all that can be read of an object while a dialog blocks the page.
    if let Some(properties) = argument["preview"]["properties"].as_array().filter(|_| argument["subtype"] != "error") {
        let entries = properties.iter().filter_map(|entry| Some((entry["name"].as_str()?, summarize_argument(entry))));
        return entries.collect::<Value>().to_string();
    }
    match argument.get("value").or(argument.get("description")).unwrap_or(&argument["type"]) {
        Value::String(text) => text.clone(),
        other => other.to_string(),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn substitutes_format_specifiers_and_appends_remaining_arguments() {
        let text = |text: &str| json!({"type": "string", "value": text});
        let cart = json!({"type": "object", "objectId": "7"});
        let undefined = json!({"type": "undefined"});
        let arguments = [text("%c100% of %s:"), text("color: red"), text("carts"), cart, undefined];
        assert_eq!(
            format_line(&arguments, |id| Some(format!("{{\"id\":{id}}}"))),
            "100% of carts: {\"id\":7} undefined"
        );
    }
}
