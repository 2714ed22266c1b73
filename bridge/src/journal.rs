//! The events of one device's app. They are stored in the bridge, so they survive reloads and crashes.

use std::collections::{BTreeMap, VecDeque};
use std::time::{Duration, Instant};

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use crate::redaction::Redactor;

const MAX_LOGS: usize = 2000;
const MAX_REQUESTS: usize = 1000;
const MAX_EVENTS: usize = 100;
const MAX_LOADING_DURATION: Duration = Duration::from_secs(5);

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Deserialize, JsonSchema, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Level {
    Debug,
    Log,
    Info,
    Warn,
    Error,
}

/// One event. `id` orders it among all entries, and `epoch` counts the app's starts.
#[derive(Clone)]
pub struct Entry<T> {
    pub id: u64,
    pub epoch: u32,
    pub time: Timestamp,
    /// By the host's clock, since the device's may differ.
    recorded_at: Instant,
    pub data: T,
}

#[derive(Clone)]
pub struct Log {
    pub level: Level,
    pub text: String,
    /// The frames of the call that logged it, each after a newline.
    pub stack: String,
    is_from_sdk: bool,
}

#[derive(Clone, Default)]
pub struct HttpExchange {
    /// The probe's id of the request, which is unique only within an epoch.
    key: Value,
    pub method: String,
    pub url: String,
    pub request: HttpMessage,
    pub response: HttpMessage,
    pub status: Option<u64>,
    pub error: Option<String>,
    pub duration_ms: Option<i64>,
    /// The rule or network condition that altered it.
    pub mock: Option<String>,
    /// The tool that made it, or `sdk` if that captured it.
    pub initiator: Option<String>,
}

#[derive(Clone, Default)]
pub struct HttpMessage {
    pub headers: BTreeMap<String, String>,
    pub body: Option<String>,
}

#[derive(Default)]
pub struct Journal {
    pub epoch: u32,
    /// The latest entry's id; it also goes up when an entry changes.
    pub sequence: u64,
    pub logs: VecDeque<Entry<Log>>,
    pub exchanges: VecDeque<Entry<HttpExchange>>,
    /// Exceptions that nothing caught, or only an error boundary.
    pub app_errors: VecDeque<Entry<String>>,
    /// The files that Fast Refresh has replaced.
    pub refreshes: VecDeque<Entry<String>>,
    pub connections: VecDeque<Entry<String>>,
    /// How often each method other than GET, HEAD and OPTIONS was sent to each URL, since these were last taken.
    pub write_counts: BTreeMap<(String, String), u64>,
}

fn push_bounded<T>(ring: &mut VecDeque<T>, capacity: usize, item: T) {
    if ring.len() >= capacity {
        ring.pop_front();
    }
    ring.push_back(item);
}

pub fn parse_origin(url: &str) -> Option<String> {
    let url = url::Url::parse(url).ok().filter(|url| ["http", "https"].contains(&url.scheme()))?;
    Some(url.origin().ascii_serialization())
}

pub fn parse_timestamp(millis: &Value) -> Timestamp {
    millis.as_f64().and_then(|millis| Timestamp::from_millisecond(millis as i64).ok()).unwrap_or_else(Timestamp::now)
}

impl Journal {
    fn create_entry<T>(&mut self, time: Timestamp, data: T) -> Entry<T> {
        self.sequence += 1;
        Entry { id: self.sequence, epoch: self.epoch, time, recorded_at: Instant::now(), data }
    }

    pub fn record_log(&mut self, time: Timestamp, level: Level, text: String, stack: String) {
        let entry = self.create_entry(time, Log { level, text, stack, is_from_sdk: false });
        push_bounded(&mut self.logs, MAX_LOGS, entry);
    }

    /// Records a line that the SDK buffered, only if it is older than every line that the engine reported for this run.
    fn record_early_log(&mut self, time: Timestamp, log: Log) {
        let is_from_engine = |entry: &Entry<Log>| entry.epoch == self.epoch && !entry.data.is_from_sdk;
        let index = self.logs.iter().position(is_from_engine).unwrap_or(self.logs.len());
        let is_duplicate = self.logs.get(index).is_some_and(|first| first.time <= time || first.data.text == log.text);
        if !is_duplicate && self.logs.len() < MAX_LOGS {
            let entry = self.create_entry(time, log);
            self.logs.insert(index, entry);
        }
    }

    pub fn record_app_error(&mut self, text: String) {
        let entry = self.create_entry(Timestamp::now(), text);
        push_bounded(&mut self.app_errors, MAX_EVENTS, entry);
    }

    pub fn record_connection_event(&mut self, text: String) {
        let entry = self.create_entry(Timestamp::now(), text);
        push_bounded(&mut self.connections, MAX_EVENTS, entry);
    }

    /// Whether a recent request is pending. Long polls are excluded.
    pub fn is_loading(&self) -> bool {
        let is_recent = |entry: &Entry<HttpExchange>| entry.recorded_at.elapsed() < MAX_LOADING_DURATION;
        self.exchanges
            .iter()
            .any(|entry| entry.epoch == self.epoch && entry.data.duration_ms.is_none() && is_recent(entry))
    }

    /// Records one of the probe's events.
    pub fn record_probe_event(&mut self, event: &Value, redactor: &Redactor) {
        let time = parse_timestamp(&event["time"]);
        let text = |field: &str| event[field].as_str().map(String::from);
        match event["type"].as_str().unwrap_or_default() {
            "fault" => self.record_app_error(text("text").unwrap_or_default()),
            "earlyLog" => {
                let level = Level::deserialize(&event["level"]);
                let text = text("text").unwrap_or_default();
                redactor.detect_secrets(&text, None);
                self.record_early_log(
                    time,
                    Log { level: level.unwrap_or(Level::Log), text, stack: String::new(), is_from_sdk: true },
                );
            }
            "refresh" => {
                let entry = self.create_entry(time, text("file").unwrap_or_default());
                push_bounded(&mut self.refreshes, MAX_EVENTS, entry);
            }
            "request" => {
                let method = text("method").unwrap_or_default();
                let url = text("url").unwrap_or_default();
                let key = event["id"].clone();
                let request = HttpMessage::from_json(event);
                let exchange =
                    HttpExchange { key, method, url, request, initiator: text("via"), ..HttpExchange::default() };
                exchange.register_secrets(redactor, &exchange.request);
                let entry = self.create_entry(time, exchange);
                push_bounded(&mut self.exchanges, MAX_REQUESTS, entry);
            }
            "write" => {
                let url = text("url").unwrap_or_default();
                let url = url.split(['?', '#']).next().unwrap_or_default().to_owned();
                *self.write_counts.entry((text("method").unwrap_or_default(), url)).or_default() += 1;
            }
            "response" => {
                let is_matching_request =
                    |entry: &&mut Entry<HttpExchange>| entry.epoch == self.epoch && entry.data.key == event["id"];
                let Some(Entry { data: exchange, time: started_at, .. }) =
                    self.exchanges.iter_mut().rfind(is_matching_request)
                else {
                    return;
                };
                let message = HttpMessage::from_json(event);
                exchange.register_secrets(redactor, &message);
                exchange.response.headers.extend(message.headers);
                exchange.response.body = message.body.or(exchange.response.body.take());
                exchange.mock = text("mock").or(exchange.mock.take());
                if event["status"].is_u64() || event["error"].is_string() {
                    exchange.status = event["status"].as_u64();
                    exchange.error = text("error");
                    exchange.duration_ms = Some(time.as_millisecond() - started_at.as_millisecond());
                }
                self.sequence += 1;
            }
            _ => {}
        }
    }
}

impl HttpMessage {
    /// From the `headers` and `body` of what the probe sent.
    pub fn from_json(fields: &Value) -> Self {
        let headers = fields["headers"].as_object().into_iter().flatten();
        let headers = headers.filter_map(|(name, value)| Some((name.to_lowercase(), value.as_str()?.to_owned())));
        Self { headers: headers.collect(), body: fields["body"].as_str().map(String::from) }
    }

    pub fn format_headers(&self) -> String {
        self.headers.iter().map(|(name, value)| format!("{name}: {value}\n")).collect()
    }
}

impl HttpExchange {
    /// Whether the app, and not a tool, initiated the request.
    pub fn is_initiated_by_app(&self) -> bool {
        self.initiator.as_deref().is_none_or(|initiator| initiator == "sdk")
    }

    fn register_secrets(&self, redactor: &Redactor, message: &HttpMessage) {
        let text = format!("{}\n{}{}", self.url, message.format_headers(), message.body.as_deref().unwrap_or_default());
        redactor.detect_secrets(&text, parse_origin(&self.url).filter(|_| self.is_initiated_by_app()).as_deref());
    }

    /// Returns the status code, or else `failed` or `pending`.
    pub fn format_status(&self) -> String {
        match (self.status, &self.error) {
            (Some(status), _) => status.to_string(),
            (None, Some(_)) => "failed".into(),
            (None, None) => "pending".into(),
        }
    }
}

impl<T> Entry<T> {
    pub fn format_heading(&self) -> String {
        format!("#{} {}", self.id, self.time.strftime("%H:%M:%S%.3fZ"))
    }
}

impl std::fmt::Display for Entry<HttpExchange> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let exchange = &self.data;
        write!(f, "{} {} {} -> {}", self.format_heading(), exchange.method, exchange.url, exchange.format_status())?;
        exchange.error.iter().try_for_each(|error| write!(f, " ({error})"))?;
        exchange.duration_ms.iter().try_for_each(|millis| write!(f, " in {millis} ms"))?;
        exchange.mock.iter().try_for_each(|mock| write!(f, " [MOCKED: {mock}]"))?;
        exchange.initiator.iter().try_for_each(|initiator| write!(f, " [via {initiator}]"))
    }
}

impl std::fmt::Display for Entry<Log> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(
            f,
            "{} {} {}",
            self.format_heading(),
            self.data.level,
            crate::sources::strip_bundle_urls(&self.data.text)
        )
    }
}
