//! A device's mock rules. They are kept here and sent to each new run of the app, so they survive a reload.

use anyhow::Result;
use serde::Serialize;
use serde_json::Value;

use super::App;

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Mocks {
    /// As the probe reads them. The first that matches wins.
    pub rules: Vec<Value>,
    pub offline: bool,
    pub latency_ms: u64,
    /// Set during the route sweep.
    pub blocks_writes: bool,
    #[serde(skip)]
    last_id: u32,
}

impl Mocks {
    /// Returns the rule's id.
    pub fn add_rule(&mut self, mut rule: Value) -> String {
        self.last_id += 1;
        let id = format!("m{}", self.last_id);
        rule["id"] = id.clone().into();
        rule["hits"] = 0.into();
        self.rules.push(rule);
        id
    }

    pub fn clear(&mut self) {
        *self = Self { last_id: self.last_id, ..Self::default() };
    }

    pub(super) fn count_hit(&mut self, id: &str) {
        if let Some(rule) = self.rules.iter_mut().find(|rule| rule["id"] == id) {
            rule["hits"] = (rule["hits"].as_u64().unwrap_or_default() + 1).into();
        }
    }
}

impl App {
    pub fn send_mocks(&self) -> Result<()> {
        let mocks = serde_json::to_value(&*self.device_state.mocks.lock())?;
        self.call_probe("setNetwork", mocks).map(drop)
    }
}
