//! Whether the time between two captures explains the difference between two texts.

use std::sync::LazyLock;

use jiff::civil::DateTime;
use jiff::tz::Offset;
use jiff::{SignedDuration, Timestamp};
use regex::Regex;
use serde::{Deserialize, Serialize};

/// A screen shows the time of its last render, which precedes the capture.
const RENDER_LAG_MINUTES: i64 = 3;
const MINUTES_PER_HALF_DAY: i64 = 720;

/// English words whose value depends on the time: relative times, names of days and months, and parts of the day.
const TIME_WORDS: &str = r"(?ix)\b(?:
    just\ now | (?:(?:about|over|almost|less\ than)\ )?(?:\d+|an?|a\ few)\ ?[a-z]+\ ago | today | yesterday | tomorrow
    | (?:mon|tues?|wed(?:nes)?|thu(?:rs)?|fri|sat(?:ur)?|sun)(?:day)?
    | jan(?:uary)? | feb(?:ruary)? | mar(?:ch)? | apr(?:il)? | may | june? | july? | aug(?:ust)? | sep(?:t|tember)?
    | oct(?:ober)? | (?:nov|dec)(?:ember)? | morning | afternoon | evening | night | [ap]m
)\b";

static TIME_WORD_REGEX: LazyLock<Regex> = LazyLock::new(|| Regex::new(TIME_WORDS).expect("a valid pattern"));
static TOKEN_REGEX: LazyLock<Regex> = LazyLock::new(|| {
    let pattern =
        format!(r"(?:{TIME_WORDS})|[0-9]{{1,2}}:[0-9]{{2}}(?::[0-9]{{2}})?|[0-9]+(?:st|nd|rd|th)?|\p{{L}}+|\S");
    Regex::new(&pattern).expect("a valid pattern")
});

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct CaptureTime {
    pub timestamp: Timestamp,
    /// Of the device's time zone.
    pub utc_offset_seconds: i32,
}

/// One interpretation of two capture times, such as in UTC.
#[derive(Clone, Copy)]
struct Interval {
    start: DateTime,
    end: DateTime,
}

impl CaptureTime {
    /// In the device's time zone and in UTC, both at the capture and at the earliest plausible render.
    fn list_date_times(self) -> [DateTime; 4] {
        let offset = Offset::from_seconds(self.utc_offset_seconds).unwrap_or(Offset::UTC);
        let render_timestamp = self.timestamp - SignedDuration::from_mins(RENDER_LAG_MINUTES);
        [
            offset.to_datetime(self.timestamp),
            offset.to_datetime(render_timestamp),
            Offset::UTC.to_datetime(self.timestamp),
            Offset::UTC.to_datetime(render_timestamp),
        ]
    }
}

/// Replaces each word that depends on the time with `replacement`.
pub fn replace_time_words(text: &str, replacement: &str) -> String {
    TIME_WORD_REGEX.replace_all(text, replacement).into_owned()
}

/// Whether `old` and `new` differ only as a clock or a date would between their capture times.
pub fn is_explained_by_time(old: (&str, CaptureTime), new: (&str, CaptureTime)) -> bool {
    let [old_tokens, new_tokens] =
        [old.0, new.0].map(|text| Vec::from_iter(TOKEN_REGEX.find_iter(text).map(|token| token.as_str())));
    if old_tokens.len() != new_tokens.len() {
        return false;
    }
    let changes = Vec::from_iter(old_tokens.into_iter().zip(new_tokens).filter(|(old, new)| old != new));
    let starts = old.1.list_date_times();
    let ends = new.1.list_date_times();
    let index_pairs = [(0, 0), (1, 0), (0, 1), (2, 2), (3, 2), (2, 3)];
    !changes.is_empty()
        && index_pairs.into_iter().any(|pair| Interval { start: starts[pair.0], end: ends[pair.1] }.explains(&changes))
}

impl Interval {
    fn explains(self, changes: &[(&str, &str)]) -> bool {
        let has_new_date = changes.iter().any(|change| self.explains_date_number(*change));
        // Beside a day's number, the names of the weekday and the month may be in any language.
        let is_word = |token: &str| token.chars().all(char::is_alphabetic);
        let unexplained = Vec::from_iter(changes.iter().filter(|change| {
            !self.explains_time(**change) && !self.explains_date_number(**change) && !self.explains_word(**change)
        }));
        let max_name_count = if has_new_date { 1 + usize::from(self.start.month() != self.end.month()) } else { 0 };
        unexplained.len() <= max_name_count && unexplained.iter().all(|(old, new)| is_word(old) && is_word(new))
    }

    /// In any time zone, and also for a countdown.
    fn explains_time(self, (old, new): (&str, &str)) -> bool {
        let parse_minutes = |token: &str| {
            let mut parts = token.split(':').map(|part| part.parse::<i64>().ok());
            Some(parts.next()?? * 60 + parts.next()??)
        };
        let Some((old_minutes, new_minutes)) = parse_minutes(old).zip(parse_minutes(new)) else { return false };
        let elapsed_minutes = self.end.duration_since(self.start).as_mins();
        [elapsed_minutes, -elapsed_minutes]
            .into_iter()
            .any(|expected| (new_minutes - old_minutes - expected + 1).rem_euclid(MINUTES_PER_HALF_DAY) <= 2)
    }

    fn explains_date_number(self, (old, new): (&str, &str)) -> bool {
        let parse_number = |token: &str| token.trim_end_matches(char::is_alphabetic).parse::<i16>().ok();
        let list_parts = |time: DateTime| [time.day().into(), time.month().into(), time.year(), time.year() % 100];
        let mut parts = list_parts(self.start).into_iter().zip(list_parts(self.end));
        parse_number(old).zip(parse_number(new)).is_some_and(|numbers| parts.any(|pair| pair == numbers))
    }

    fn explains_word(self, (old, new): (&str, &str)) -> bool {
        let is_relative = |word: &str| word.ends_with("ago") || word.ends_with("now");
        let is_part_of_day =
            |word: &str| ["morning", "afternoon", "evening", "night", "am", "pm"].contains(&&*word.to_lowercase());
        let has_new_date = self.start.date() != self.end.date();
        [old, new].into_iter().all(|word| {
            TIME_WORD_REGEX.is_match(word)
                && (is_relative(word) || has_new_date || (is_part_of_day(word) && self.start.hour() != self.end.hour()))
        })
    }
}
