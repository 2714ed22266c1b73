use anyhow::{Context, Result, ensure};
use jiff::SignedDuration;
use k8s_openapi::api::coordination::v1;
use kube::api::{Api, ListParams, PostParams};
use serde_json::json;

use super::KubernetesStore;
use crate::{Lease, Leases};

/// The namespace may hold other programs' leases.
const LABEL: &str = "execbro.dev/heartbeat";
const PREFIX: &str = "execbro-";

fn convert_lease(raw_lease: &v1::Lease) -> Option<Lease> {
    let spec = raw_lease.spec.as_ref()?;
    Some(Lease {
        name: raw_lease.metadata.name.as_ref()?.strip_prefix(PREFIX)?.to_owned(),
        holder: spec.holder_identity.clone()?,
        renewed_at: json!(spec.renew_time).as_str()?.parse().ok()?,
        lease_duration: SignedDuration::from_secs(spec.lease_duration_seconds?.into()),
    })
}

impl KubernetesStore {
    fn leases_api(&self) -> Api<v1::Lease> {
        Api::default_namespaced(self.0.connection.client.clone())
    }

    fn fetch_raw_leases(&self, name: Option<&str>) -> Result<Vec<v1::Lease>> {
        let api = self.leases_api();
        let mut list_params = ListParams::default().labels(LABEL);
        list_params.field_selector = name.map(|name| format!("metadata.name={PREFIX}{name}"));
        Ok(self.0.connection.send_request(async move { api.list(&list_params).await })?.items)
    }
}

impl Leases for KubernetesStore {
    fn renew(&self, lease: &Lease) -> Result<()> {
        let cached_lease = self
            .0
            .cached_lease
            .lock()
            .take()
            .filter(|cached_lease| convert_lease(cached_lease).is_some_and(|parsed| parsed.name == lease.name));
        let previous_lease =
            if cached_lease.is_some() { cached_lease } else { self.fetch_raw_leases(Some(&lease.name))?.pop() };
        ensure!(
            previous_lease
                .as_ref()
                .and_then(convert_lease)
                .is_none_or(|old| old.holder == lease.holder || !old.is_unexpired()),
            "another controller is the host {}; give this one another name with --host",
            lease.name
        );
        let name = format!("{PREFIX}{}", lease.name);
        let version = previous_lease.and_then(|old| old.metadata.resource_version);
        let body: v1::Lease = serde_json::from_value(json!({
            "metadata": {"name": name, "labels": {LABEL: "true"}, "resourceVersion": version},
            "spec": {"holderIdentity": lease.holder, "renewTime": lease.renewed_at, "leaseDurationSeconds": lease.lease_duration.as_secs()},
        }))?;
        let api = self.leases_api();
        let post_params = PostParams::default();
        let written = self.0.connection.send_conditional_request(async move {
            if version.is_some() {
                api.replace(&name, &post_params, &body).await
            } else {
                api.create(&post_params, &body).await
            }
        })?;
        *self.0.cached_lease.lock() = Some(written.context("the lease changed while it was being renewed")?);
        Ok(())
    }

    fn list_leases(&self, name: Option<&str>) -> Result<Vec<Lease>> {
        Ok(self.fetch_raw_leases(name)?.iter().filter_map(convert_lease).collect())
    }
}
