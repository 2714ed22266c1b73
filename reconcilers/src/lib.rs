//! One module per kind, each with three steps: observe the state, decide with a pure function, and act. Slow work runs
//! as a job under a supervisor. Reconcilers are independent of the store implementation.

mod allocator;
#[cfg(test)]
mod architecture_tests;
mod context;
mod converge;
mod device_slot;
mod fleet;
mod housekeeping;
mod ledger;
mod object_cache;
mod operation;
mod poll_state;
mod polling;
mod pull_request;
mod reconcile_key;
mod registry;
mod repo;
mod repo_state;
mod repository_reader;
mod request;
mod task;
mod task_source;

pub use context::ReconcileContext;
pub use fleet::Member;
pub use reconcile_key::ReconcileKey;
pub use registry::Reconcilers;
