//! Controller infrastructure: an object store, a watch, a work queue and a reconcile loop. It is independent of any
//! kind.

mod directory;
mod kubernetes;
mod leases;
mod queue;
mod retry;
mod runtime;
mod secrets;
mod store;

pub use directory::{DirectoryStore, SourceFile, list_resource_files, watch_file};
pub use kubernetes::{Cluster, KubernetesStore};
pub use leases::{Lease, Leases};
pub use queue::Queue;
pub use retry::compute_retry_delay;
pub use runtime::{Reconciler, Requeue, lock_instance, run_reconcile_loop};
pub use secrets::SharedSecrets;
pub use store::{
    ApplyOutcome, Change, ChangeFn, ChangeListener, Conflict, ExistingObject, FileDiagnostic, Store, Update, Watch,
};
