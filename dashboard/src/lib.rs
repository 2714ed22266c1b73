//! The HTTP API and the web app, over the same verbs as the CLI.

mod api;
mod api_error;
mod assets;
mod diff;
mod endpoint;
mod guard;
mod journal;
mod machine;
mod markdown;
mod queue;
mod token;

use std::net::TcpListener;
use std::sync::Arc;

use anyhow::Result;
use axum::serve::ListenerExt;
use execbro_client::Client;
use execbro_resources::{Task, TaskSpec};
use parking_lot::Mutex;

use self::api_error::{ApiError, ApiResult};
pub use self::guard::Addresses;
pub use self::machine::{DiscoveredDeviceInfo, Entry, EntryKind, Machine, Redact, Repository};
use self::queue::Queue;
pub use self::token::Token;

/// What every request is served from.
pub struct Dashboard {
    client: Client,
    machine: Arc<dyn Machine>,
    token: Token,
    addresses: Addresses,
    queue: Arc<Queue>,
    request_counts: api::RequestCounts,
    comparisons: diff::ComparisonCache,
    /// Held from the search for a duplicate Task or Request until the new one is stored.
    submission_lock: Mutex<()>,
}

impl Dashboard {
    /// Reads every Task, and follows them from then on.
    pub fn open(client: Client, machine: impl Machine, token: Token, addresses: Addresses) -> Result<Self> {
        let machine: Arc<dyn Machine> = Arc::new(machine);
        Ok(Self {
            queue: Queue::start_watching(client.clone(), machine.clone())?,
            client,
            machine,
            token,
            addresses,
            request_counts: Default::default(),
            comparisons: Default::default(),
            submission_lock: Mutex::default(),
        })
    }

    /// Serves until the process exits. There is no state to save on shutdown.
    pub fn serve(self, listener: TcpListener) -> Result<()> {
        listener.set_nonblocking(true)?;
        let dashboard = Arc::new(self);
        let guard = axum::middleware::from_fn_with_state(dashboard.clone(), guard::guard_request);
        let router = api::build_router().fallback(assets::serve_asset).layer(guard).with_state(dashboard);
        tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
            // Without `TCP_NODELAY`, a small event would wait for the previous event's acknowledgement.
            let listener = tokio::net::TcpListener::from_std(listener)?.tap_io(|stream| drop(stream.set_nodelay(true)));
            Ok(axum::serve(listener, router).await?)
        })
    }

    fn get_task(&self, id: &str) -> ApiResult<Task> {
        let task = self.client.store.find::<TaskSpec>(id)?.filter(queue::is_listed);
        task.ok_or_else(|| ApiError::not_found(format!("there is no task {id:?}")))
    }
}
