//! Keeps the caches current across expired watches and server outages.

use std::fmt::Debug;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel};
use std::time::{Duration, Instant};

use anyhow::Result;
use execbro_resources::{KINDS, Key, Kind};
use futures_util::StreamExt;
use k8s_openapi::api::core::v1;
use kube::api::{Api, ListParams};
use kube::runtime::watcher::{self, Event};
use tokio::task::JoinSet;

use super::connection::RUNTIME;
use super::{KubernetesStore, Shared};
use crate::{ChangeListener, Watch, compute_retry_delay};

/// Also the longest time that a silently dropped connection goes undetected.
const RENEW_WATCH_SECONDS: u32 = 60;
const RESYNC_INTERVAL: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, PartialEq)]
pub(super) enum WatchMode {
    Controller,
    Observer,
}

struct WatchGuard {
    shared: Arc<Shared>,
    _watchers: JoinSet<()>,
}

impl Drop for WatchGuard {
    fn drop(&mut self) {
        self.shared.caches.lock().clear();
    }
}

async fn run_watch_loop<K>(api: Api<K>, config: watcher::Config, mut handle_event: impl FnMut(Event<K>))
where
    K: kube::Resource + Clone + serde::de::DeserializeOwned + Debug + Send + 'static,
{
    let mut events = watcher::watcher(api, config.timeout(RENEW_WATCH_SECONDS)).boxed();
    let mut failure_count = 0;
    while let Some(event) = events.next().await {
        match event {
            Ok(event) => {
                failure_count *= u32::from(matches!(event, Event::Init));
                handle_event(event);
            }
            Err(error) => {
                failure_count += 1;
                tracing::debug!("{error}");
                tokio::time::sleep(compute_retry_delay(
                    failure_count,
                    Duration::from_millis(200),
                    Duration::from_secs(3),
                ))
                .await;
            }
        }
    }
}

/// Events are written after their status, so they are reported as separate changes.
async fn watch_events(api: Api<v1::Event>, sender: Sender<Vec<Key>>) {
    let config = watcher::Config::default().fields(&format!("source={}", super::events::SOURCE));
    run_watch_loop(api, config, |event| {
        let Event::Apply(v1::Event { involved_object, .. }) = event else { return };
        let key = involved_object
            .kind
            .as_deref()
            .and_then(Kind::find)
            .zip(involved_object.name)
            .map(|(kind, name)| Key { kind, name });
        key.into_iter().for_each(|key| drop(sender.send(vec![key])));
    })
    .await;
}

impl KubernetesStore {
    /// Returns once the caches are filled. A store has one watch at a time.
    pub(super) fn start_watching(&self, mode: WatchMode, changes: ChangeListener) -> Result<Watch> {
        let shared = &self.0;
        let (sender, receiver) = channel();
        let mut watchers = JoinSet::new();
        for kind in KINDS {
            let api = shared.connection.create_api(kind);
            let first = shared.connection.create_api(kind);
            // A watcher would retry forever without reporting the error.
            shared
                .connection
                .send_request(async move { first.list_metadata(&ListParams::default().limit(1)).await })?;
            let shared = shared.clone();
            let sender = sender.clone();
            let handle_event = move |event| {
                let names = shared.caches.lock().entry(kind).or_default().apply_event(event);
                let keys = |names: Vec<String>| names.into_iter().map(|name| Key { kind, name }).collect();
                names.into_iter().for_each(|names| drop(sender.send(keys(names))));
            };
            watchers.spawn_on(run_watch_loop(api, watcher::Config::default(), handle_event), RUNTIME.handle());
        }
        if mode == WatchMode::Observer {
            watchers.spawn_on(watch_events(self.events_api(), sender), RUNTIME.handle());
        }
        let mut first: Vec<Key> = Vec::new();
        while !KINDS.iter().all(|kind| shared.caches.lock().get(kind).is_some_and(|cache| cache.is_synced)) {
            first.extend(receiver.recv()?);
        }
        if mode == WatchMode::Controller {
            changes(first);
        }
        std::thread::Builder::new().name("watch".into()).spawn(move || forward_changes(&receiver, mode, &changes))?;
        Ok(Box::new(WatchGuard { shared: shared.clone(), _watchers: watchers }))
    }
}

/// On a thread of its own, since the listener may call the store.
fn forward_changes(receiver: &Receiver<Vec<Key>>, mode: WatchMode, changes: &ChangeListener) {
    let mut last_resync_at = Instant::now();
    loop {
        match receiver.recv_timeout(RESYNC_INTERVAL) {
            Err(RecvTimeoutError::Disconnected) => return,
            Ok(keys) if !keys.is_empty() => changes(keys.into_iter().chain(receiver.try_iter().flatten()).collect()),
            _ => {}
        }
        if mode == WatchMode::Controller && last_resync_at.elapsed() >= RESYNC_INTERVAL {
            last_resync_at = Instant::now();
            changes(Vec::new());
        }
    }
}
