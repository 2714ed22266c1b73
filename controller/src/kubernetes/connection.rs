//! Blocking calls to an API server.

use std::future::Future;
use std::path::PathBuf;
use std::sync::{LazyLock, mpsc};
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use execbro_resources::{API_VERSION, Kind};
use kube::api::{Api, ApiResource, DynamicObject};
use kube::config::{KubeConfigOptions, Kubeconfig};
use tokio::runtime::{Builder, Runtime};

const API_REQUEST_TIMEOUT: Duration = Duration::from_secs(15);

/// A dedicated runtime, since callers may be inside another.
pub(super) static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
    Builder::new_multi_thread().worker_threads(1).thread_name("kube").enable_all().build().expect("a thread can start")
});

/// The connection settings of a fleet.
#[derive(Debug, Clone)]
pub struct Cluster {
    pub kubeconfig: PathBuf,
    pub context: Option<String>,
    pub namespace: Option<String>,
}

#[derive(Clone)]
pub(super) struct Connection {
    pub client: kube::Client,
    pub server: String,
}

fn run_with_timeout<T: Send + 'static>(future: impl Future<Output = T> + Send + 'static) -> Option<T> {
    let (sender, outcome) = mpsc::channel();
    RUNTIME.spawn(async move { sender.send(tokio::time::timeout(API_REQUEST_TIMEOUT, future).await).is_ok() });
    outcome.recv().ok()?.ok()
}

impl Connection {
    /// Reads the kubeconfig, and does not talk to the server yet.
    pub fn open(cluster: &Cluster) -> Result<Self> {
        let Cluster { kubeconfig, context, namespace } = cluster.clone();
        let connection = run_with_timeout(async move {
            let options = KubeConfigOptions { context, ..KubeConfigOptions::default() };
            let mut config = kube::Config::from_custom_kubeconfig(Kubeconfig::read_from(kubeconfig)?, &options).await?;
            config.default_namespace = namespace.unwrap_or(config.default_namespace);
            let server = config.cluster_url.to_string();
            anyhow::Ok(Self { client: config.try_into()?, server })
        });
        let connection = connection.context("its credentials plugin did not answer").flatten();
        // These errors repeat their causes.
        connection.map_err(|error| anyhow!("cannot use the kubeconfig {}: {error}", cluster.kubeconfig.display()))
    }

    pub fn create_api(&self, kind: &Kind) -> Api<DynamicObject> {
        let (group, version) = API_VERSION.split_once('/').unwrap_or_default();
        let resource = ApiResource {
            group: group.into(),
            version: version.into(),
            api_version: API_VERSION.into(),
            kind: kind.name.into(),
            plural: kind.plural.into(),
        };
        Api::default_namespaced_with(self.client.clone(), &resource)
    }

    pub fn send_request<T: Send + 'static>(
        &self,
        request: impl Future<Output = kube::Result<T>> + Send + 'static,
    ) -> Result<T> {
        let outcome = run_with_timeout(request).with_context(|| format!("{} did not answer", self.server))?;
        outcome.map_err(|error| self.describe_error(error))
    }

    /// Returns `None` if the object was changed, created or deleted since it was read.
    pub fn send_conditional_request<T: Send + 'static>(
        &self,
        request: impl Future<Output = kube::Result<T>> + Send + 'static,
    ) -> Result<Option<T>> {
        self.send_request(async {
            match request.await {
                Err(kube::Error::Api(status)) if status.code == 409 || is_object_not_found(&status) => Ok(None),
                other => other.map(Some),
            }
        })
    }

    fn describe_error(&self, error: kube::Error) -> anyhow::Error {
        match error {
            kube::Error::Api(status) if status.code == 404 && status.details.is_none() => {
                anyhow!("{} does not have execbro's CRDs; `kubectl apply -k crd-schemas/kubernetes`", self.server)
            }
            kube::Error::Api(status) => anyhow!("{} says: {}", self.server, status.message),
            other => anyhow!("cannot reach {}: {}", self.server, anyhow!(other).root_cause()),
        }
    }
}

/// Whether `status` is a 404 for one object, rather than for a missing namespace or CRD.
fn is_object_not_found(status: &kube::core::Status) -> bool {
    status.code == 404
        && status.details.as_ref().is_some_and(|details| !details.name.is_empty() && details.kind != "namespaces")
}
