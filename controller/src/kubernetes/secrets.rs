//! One Kubernetes Secret for each Task whose replies or flows contain a secret.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use execbro_resources::{API_VERSION, Spec, TaskSpec};
use k8s_openapi::api::core::v1::Secret;
use kube::api::{Api, DeleteParams, PostParams};
use serde_json::json;

use super::KubernetesStore;
use crate::SharedSecrets;

fn format_secret_name(task_uid: &str) -> String {
    format!("execbro-task-{task_uid}")
}

impl KubernetesStore {
    fn create_secrets_api(&self) -> Api<Secret> {
        Api::default_namespaced(self.0.connection.client.clone())
    }
}

impl SharedSecrets for KubernetesStore {
    fn read_secrets(&self, task_uid: &str) -> Result<BTreeMap<String, String>> {
        let api = self.create_secrets_api();
        let name = format_secret_name(task_uid);
        let secret = self.0.connection.send_request(async move { api.get_opt(&name).await })?;
        let entries = secret.and_then(|secret| secret.data).into_iter().flatten();
        Ok(entries.map(|(name, value)| (name, String::from_utf8_lossy(&value.0).into_owned())).collect())
    }

    fn write_secrets(&self, task_name: &str, task_uid: &str, values: &BTreeMap<String, String>) -> Result<()> {
        let api = self.create_secrets_api();
        let name = format_secret_name(task_uid);
        let owner = json!({"apiVersion": API_VERSION, "kind": TaskSpec::KIND.name, "name": task_name, "uid": task_uid});
        let body: Secret = serde_json::from_value(
            json!({"metadata": {"name": name, "ownerReferences": [owner]}, "stringData": values}),
        )?;
        let written = self.0.connection.send_conditional_request(async move {
            match api.get_opt(&name).await? {
                Some(_) => api.replace(&name, &PostParams::default(), &body).await,
                None => api.create(&PostParams::default(), &body).await,
            }
        })?;
        written.map(drop).context("the Task's Secret changed while it was being written")
    }

    fn delete_secrets(&self, task_uid: &str) -> Result<()> {
        let api = self.create_secrets_api();
        let name = format_secret_name(task_uid);
        let request = async move { api.delete(&name, &DeleteParams::default()).await.map(drop) };
        self.0.connection.send_conditional_request(request).map(drop)
    }
}
