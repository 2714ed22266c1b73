//! Events, as those that `kubectl describe` shows.

use anyhow::Result;
use execbro_resources::{API_VERSION, Digest, Event, EventType, Key};
use k8s_openapi::api::core::v1;
use kube::api::{Api, ListParams, PostParams};
use serde_json::json;

use super::KubernetesStore;

pub(super) const SOURCE: &str = "execbro";
/// The standard timestamp fields have a resolution of one second.
const EXACT_TIME_ANNOTATION: &str = "execbro.dev/time";

impl KubernetesStore {
    pub(super) fn events_api(&self) -> Api<v1::Event> {
        Api::default_namespaced(self.0.connection.client.clone())
    }

    /// The event's name is derived from its content, so the write is idempotent.
    pub(super) fn write_event(&self, (key, uid): (&Key, &str), (index, event): (usize, &Event)) -> Result<()> {
        let namespace = self.0.connection.client.default_namespace();
        let name = format!(
            "{}.{:x}.{index:02}{:.8}",
            key.name,
            event.time.as_nanosecond(),
            Digest::from_content(&(uid, event))
        );
        let seconds = event.time.strftime("%FT%TZ").to_string();
        let body: v1::Event = serde_json::from_value(json!({
            "metadata": {"name": name, "annotations": {EXACT_TIME_ANNOTATION: event.time}},
            "involvedObject": {
                "apiVersion": API_VERSION, "kind": key.kind.name, "namespace": namespace, "name": key.name, "uid": uid,
            },
            "source": {"component": SOURCE},
            "type": event.r#type, "reason": event.reason, "message": event.message,
            "firstTimestamp": seconds, "lastTimestamp": seconds, "count": 1,
        }))?;
        let api = self.events_api();
        self.0
            .connection
            .send_conditional_request(async move { api.create(&PostParams::default(), &body).await })
            .map(drop)
    }

    pub(super) fn read_events(&self, uid: &str) -> Result<Vec<Event>> {
        let api = self.events_api();
        let list_params = ListParams::default().fields(&format!("involvedObject.uid={uid}"));
        let convert_event = |raw_event: v1::Event| {
            let is_warning = raw_event.type_.is_some_and(|kind| kind == "Warning");
            Some(Event {
                time: raw_event.metadata.annotations?.get(EXACT_TIME_ANNOTATION)?.parse().ok()?,
                r#type: if is_warning { EventType::Warning } else { EventType::Normal },
                reason: raw_event.reason.unwrap_or_default(),
                message: raw_event.message.unwrap_or_default(),
            })
        };
        // The server sorts by name, which is also chronological order.
        Ok(self
            .0
            .connection
            .send_request(async move { api.list(&list_params).await })?
            .into_iter()
            .filter_map(convert_event)
            .collect())
    }
}
