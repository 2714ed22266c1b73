//! JavaScript dependencies: what a repository needs, and getting it into a worktree quickly.

mod build_caches;
mod cache;
mod external;
mod install;
pub mod pnpm;
mod prewarmed;
mod project;
mod registries;
mod relocation;
mod toolchain;
mod user_settings;
pub mod yarn;

pub use build_caches::is_build_cache;
pub use cache::{CacheEntry, PackageCache};
pub use external::ExternalDependencies;
pub use install::{Install, InstallSource};
pub use project::{Project, find_in_node_modules, read_manifest};
pub use registries::RegistrySettings;
pub(crate) use toolchain::fetch_tool;
pub use toolchain::{PackageManager, check_toolchain, resolve_pinned_node};
pub use user_settings::{SandboxSettings, list_registry_credentials};
