use std::borrow::Cow;
use std::time::Duration;

use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::{Deserialize, Serialize};

/// A human-readable duration: `90s`, `1h30m`, `2d`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct HumanDuration(pub Duration);

impl TryFrom<String> for HumanDuration {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        // humantime reads `M` as months.
        if text.split(|character: char| !character.is_alphabetic()).any(|unit| unit == "M") {
            return Err(format!("{text:?} is ambiguous: write `m` for minutes, or `months`"));
        }
        match humantime::parse_duration(&text) {
            Ok(duration) if !duration.is_zero() => Ok(Self(duration)),
            _ => Err(format!("{text:?} is not a length of time: write it like 90s, 45m or 1h30m")),
        }
    }
}

impl From<HumanDuration> for String {
    fn from(duration: HumanDuration) -> Self {
        duration.to_string()
    }
}

impl std::fmt::Display for HumanDuration {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&humantime::format_duration(self.0).to_string().replace(' ', ""))
    }
}

impl JsonSchema for HumanDuration {
    fn schema_name() -> Cow<'static, str> {
        "Span".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        // The API server validates against this pattern, so it must accept only parsable values.
        const UNIT: &str = "(ms|s|secs?|seconds?|m|mins?|minutes?|h|hrs?|hours?|d|days?|w|weeks?)";
        let build_pattern = |first_digit: &str| {
            format!(r"({first_digit}[0-9]{{0,5}}((\.[0-9]{{1,2}})? *{UNIT}| *(months?|years?))|0\.[1-9][0-9]? *{UNIT})")
        };
        schemars::json_schema!({"type": "string", "maxLength": 60, "pattern": format!("^{}( *{})*$", build_pattern("[1-9]"), build_pattern("[0-9]"))})
    }
}
