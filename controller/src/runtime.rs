use std::collections::HashMap;
use std::fmt::Display;
use std::hash::Hash;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, bail};
use execbro_disk::{Home, Lock};
use tokio::task::JoinSet;

use crate::{Conflict, Queue, compute_retry_delay};

const CONCURRENT_RECONCILES: usize = 8;

/// When to reconcile a key again. Any change to the key triggers an earlier reconcile.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Requeue {
    Idle,
    After(Duration),
}

pub trait Reconciler: Send + Sync + 'static {
    type Key: Clone + Ord + Hash + Display + Send + Sync + 'static;

    /// Moves the actual state one step towards the desired state of `key`. Receives no trigger reason, may be repeated
    /// at any time, and must return quickly.
    fn reconcile(&self, key: &Self::Key) -> Result<Requeue>;

    /// Called when a reconcile fails or panics. `key` is retried with backoff.
    fn handle_failure(&self, key: &Self::Key, error: &anyhow::Error);
}

/// Reconciles whatever is queued, for ever. A failure or panic affects only its own key.
pub async fn run_reconcile_loop<R: Reconciler>(reconciler: Arc<R>, queue: Queue<R::Key>) {
    let mut failure_counts = HashMap::<R::Key, u32>::new();
    let mut running = JoinSet::new();
    loop {
        tokio::select! {
            key = queue.next(), if running.len() < CONCURRENT_RECONCILES => {
                running.spawn(reconcile(reconciler.clone(), key));
            }
            Some(Ok((key, outcome))) = running.join_next() => {
                let delay = match outcome {
                    Some(next) => {
                        failure_counts.remove(&key);
                        next
                    }
                    None => {
                        let count = failure_counts.entry(key.clone()).or_default();
                        *count += 1;
                        Requeue::After(compute_retry_delay(*count, Duration::from_millis(100), Duration::from_secs(10)))
                    }
                };
                if let Requeue::After(delay) = delay {
                    queue.add_after(key.clone(), delay);
                }
                queue.mark_done(key);
            }
        }
    }
}

/// The key and, unless the reconcile failed, when it is next due.
async fn reconcile<R: Reconciler>(reconciler: Arc<R>, key: R::Key) -> (R::Key, Option<Requeue>) {
    let cloned_reconciler = reconciler.clone();
    let cloned_key = key.clone();
    let span = tracing::debug_span!("reconcile", %key);
    let run_reconcile = move || {
        let _entered = span.enter();
        let started_at = Instant::now();
        let result = cloned_reconciler.reconcile(&cloned_key);
        tracing::debug!(elapsed = ?started_at.elapsed(), next = ?result.as_ref().ok(), "reconciled");
        result
    };
    let outcome = tokio::task::spawn_blocking(run_reconcile).await;
    let next = match outcome.unwrap_or_else(|panic| Err(anyhow!("{panic}"))) {
        Ok(next) => Some(next),
        Err(error) if error.is::<Conflict>() => Some(Requeue::After(Duration::ZERO)),
        Err(error) => {
            tracing::warn!("{key}: {error:#}");
            let cloned_key = key.clone();
            let _ = tokio::task::spawn_blocking(move || reconciler.handle_failure(&cloned_key, &error)).await;
            None
        }
    };
    (key, next)
}

/// Makes this process the state directory's only controller.
pub fn lock_instance(home: &Home) -> Result<Lock> {
    // A command that asks whether a controller runs holds the lock for an instant, as can a child
    // that a killed controller was just starting.
    for _ in 0..50 {
        if let Some(lock) = Lock::try_acquire(&home.controller_lock())? {
            return Ok(lock);
        }
        std::thread::sleep(Duration::from_millis(10));
    }
    let home = home.root().display();
    bail!("a controller is already running on {home}; one that a command started exits when it has no work left")
}

#[cfg(test)]
mod tests {
    use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};

    use super::*;

    struct PanickingReconciler(UnboundedSender<String>);

    impl Reconciler for PanickingReconciler {
        type Key = &'static str;

        fn reconcile(&self, key: &&'static str) -> Result<Requeue> {
            assert_ne!(*key, "bad", "a bug");
            self.0.send(format!("reconciled {key}"))?;
            Ok(Requeue::Idle)
        }

        fn handle_failure(&self, key: &&'static str, error: &anyhow::Error) {
            self.0.send(format!("{key} failed: {}", error.to_string().contains("a bug"))).unwrap();
        }
    }

    #[tokio::test]
    async fn panic_is_retried_without_affecting_other_keys() {
        let (sender, mut receiver) = unbounded_channel();
        let queue = Queue::default();
        tokio::spawn(run_reconcile_loop(Arc::new(PanickingReconciler(sender)), queue.clone()));
        queue.add("bad");
        for _ in 0..2 {
            assert_eq!(receiver.recv().await.unwrap(), "bad failed: true");
        }
        queue.add("good");
        while receiver.recv().await.unwrap() != "reconciled good" {}
    }
}
