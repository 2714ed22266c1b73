//! Server-sent events. Each names what has changed, and the client fetches that again, so none has to be replayed.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use axum::extract::State;
use axum::http::Uri;
use axum::response::sse::{Event, KeepAlive, Sse};
use axum::response::{IntoResponse, Response};
use execbro_resources::{Spec, TaskSpec, validate_name};
use futures_util::{StreamExt, stream};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;
use tokio::sync::broadcast;
use tokio::time::{Interval, MissedTickBehavior};

use crate::endpoint::parse_query;
use crate::queue::QueueEvent;
use crate::{ApiError, ApiResult, Dashboard};

const FILE_POLL_INTERVAL: Duration = Duration::from_millis(250);

#[derive(Deserialize, JsonSchema)]
pub struct EventFilter {
    /// Of the Tasks only this one, with `output` when its log grows and `task` also when its report gains a file.
    task: Option<String>,
}

struct Listener {
    dashboard: Arc<Dashboard>,
    receiver: broadcast::Receiver<QueueEvent>,
    task: Option<String>,
    poll_timer: Interval,
    /// The modification time and size of the Task's log and of its report directory.
    file_states: [Option<(SystemTime, u64)>; 2],
}

fn create_event(name: &str, id: Option<&str>) -> Event {
    Event::default().event(name).data(json!({"id": id}).to_string())
}

impl Listener {
    /// Reports one change per call; the next poll reports the other.
    fn poll_files(&mut self) -> Option<Event> {
        let task = self.task.as_deref()?;
        let home = &self.dashboard.client.home;
        let watched = [("output", home.transcript(task)), ("task", home.report(task))];
        watched.into_iter().zip(&mut self.file_states).find_map(|((name, path), previous_state)| {
            let file_state =
                path.metadata().ok().and_then(|metadata| Some((metadata.modified().ok()?, metadata.len())));
            (std::mem::replace(previous_state, file_state) != file_state).then(|| create_event(name, Some(task)))
        })
    }

    fn convert_queue_event(&self, queue_event: Result<QueueEvent, broadcast::error::RecvError>) -> Option<Event> {
        match queue_event {
            Ok(QueueEvent::Changed(key)) => {
                let matches_filter = key.kind != TaskSpec::KIND || self.task.as_ref().is_none_or(|id| *id == key.name);
                matches_filter.then(|| create_event(key.kind.singular, Some(&key.name)))
            }
            Ok(QueueEvent::ControllerChanged) => Some(create_event("worker", None)),
            Ok(QueueEvent::DiagnosticsChanged) => Some(create_event("problems", None)),
            Ok(QueueEvent::ConfigChanged) => Some(create_event("config", None)),
            // The receiver has lagged.
            Err(_) => Some(create_event("reset", None)),
        }
    }

    async fn next_event(&mut self) -> Event {
        loop {
            let next_event = tokio::select! {
                queue_event = self.receiver.recv() => self.convert_queue_event(queue_event),
                _ = self.poll_timer.tick(), if self.task.is_some() => self.poll_files(),
            };
            if let Some(event) = next_event {
                return event;
            }
        }
    }
}

pub async fn stream_events(State(dashboard): State<Arc<Dashboard>>, uri: Uri) -> ApiResult<Response> {
    let EventFilter { task } = parse_query(&uri)?;
    task.as_deref().map_or(Ok(()), validate_name).map_err(ApiError::invalid)?;
    let mut poll_timer = tokio::time::interval(FILE_POLL_INTERVAL);
    poll_timer.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let mut listener =
        Listener { receiver: dashboard.queue.events.subscribe(), dashboard, task, poll_timer, file_states: [None; 2] };
    while listener.poll_files().is_some() {}
    let changes = stream::unfold(listener, |mut listener| async { Some((listener.next_event().await, listener)) });
    let events = stream::iter([create_event("reset", None)]).chain(changes).map(Ok::<_, Infallible>);
    // The header is for nginx, which would otherwise hold events back.
    Ok(([("x-accel-buffering", "no")], Sse::new(events).keep_alive(KeepAlive::default())).into_response())
}
