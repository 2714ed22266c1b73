//! The keys of the work queue.

use std::fmt;

use execbro_resources::{Key, Spec};

#[derive(Debug, Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum ReconcileKey {
    Object(Key),
    Allocator,
    Housekeeping,
    PullRequestPolls,
}

impl ReconcileKey {
    pub(crate) fn for_object<S: Spec>(name: &str) -> Self {
        Self::Object(Key::of::<S>(name))
    }
}

impl fmt::Display for ReconcileKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Object(key) => key.fmt(f),
            Self::Allocator => f.write_str("allocator"),
            Self::Housekeeping => f.write_str("housekeeping"),
            Self::PullRequestPolls => f.write_str("pull request polls"),
        }
    }
}
