//! The inputs of a proof that come from git, and the apps that it runs beside the agent's. The bridge runs the proof.

mod base_build;
mod base_provider;
mod change;
mod worktree_provider;

pub(crate) use self::base_build::test_base_build;
pub(crate) use self::base_provider::TaskBaseProvider;
pub(crate) use self::worktree_provider::TaskWorktreeProvider;
