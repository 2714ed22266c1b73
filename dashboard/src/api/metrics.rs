//! Metrics for Prometheus. No label holds a Task's name, so their number stays small.

use std::sync::atomic::AtomicU64;

use axum::http::StatusCode;
use execbro_resources::DeviceSlotSpec;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::registry::Registry;

use crate::endpoint::{ApiRequest, MediaType, Text};
use crate::queue::{Section, TaskGroup};
use crate::{ApiResult, Dashboard};

type Labels = Vec<(&'static str, String)>;

#[derive(Default)]
pub struct RequestCounts(Family<Labels, Counter>);

impl RequestCounts {
    pub fn record_request(&self, route: &str, status: StatusCode) {
        self.0.get_or_create(&vec![("route", route.to_owned()), ("code", status.as_str().to_owned())]).inc();
    }
}

pub struct OpenMetrics;

impl MediaType for OpenMetrics {
    const NAME: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";
}

pub fn render_metrics(dashboard: &Dashboard, _: ApiRequest) -> ApiResult<Text<OpenMetrics>> {
    let tasks = Family::<Labels, Gauge>::default();
    let slots = Family::<Labels, Gauge>::default();
    let cost = Family::<Labels, Gauge<f64, AtomicU64>>::default();
    for slot in dashboard.client.store.list_typed::<DeviceSlotSpec>()? {
        let idle = if slot.spec.enabled { "free" } else { "disabled" };
        let state = if slot.status.holder.is_some() { "busy" } else { idle };
        slots.get_or_create(&vec![("platform", slot.spec.platform.to_string()), ("state", state.into())]).inc();
    }
    let task_index = dashboard.queue.task_index.read();
    for row in task_index.iter_rows() {
        tasks.get_or_create(&vec![("repo", row.repo.clone()), ("phase", row.phase.to_string())]).inc();
        cost.get_or_create(&vec![("repo", row.repo.clone())]).inc_by(row.cost_usd);
    }
    let attention_count = task_index.get_group_rows(TaskGroup::Section(Section::Attention), None).len();
    drop(task_index);

    let mut registry = Registry::with_prefix("execbro");
    let gauge = |value: usize| ConstGauge::new(value as i64);
    registry.register(
        "controller_up",
        "Whether a controller runs",
        gauge(dashboard.client.is_controller_running().into()),
    );
    registry.register("tasks", "Tasks by repo and phase", tasks);
    registry.register(
        "tasks_needing_a_person",
        "Tasks that wait for an approval, a decision or a fix",
        gauge(attention_count),
    );
    registry.register("tasks_cost_usd", "What the Tasks that exist have cost", cost);
    registry.register("device_slots", "Slots by platform and state", slots);
    registry.register("event_streams", "Open event streams", gauge(dashboard.queue.events.receiver_count()));
    registry.register("http_requests", "Requests by route and status", dashboard.request_counts.0.clone());
    let mut text = String::new();
    prometheus_client::encoding::text::encode(&mut text, &registry)?;
    Ok(Text(OpenMetrics, text))
}
