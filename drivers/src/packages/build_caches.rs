//! The caches that build systems and linters keep inside a project.

use std::path::Path;

const CACHE_NAMES: [&str; 4] = [".turbo", ".wireit", ".eslintcache", ".stylelintcache"];
const CACHE_PATHS: [&str; 3] = [".nx/cache", ".nx/workspace-data", ".moon/cache"];

/// Whether the ignored `path` holds cached results, which are no part of an agent's work.
pub fn is_build_cache(path: &Path) -> bool {
    let is_cache_root = |ancestor: &Path| CACHE_NAMES.iter().chain(&CACHE_PATHS).any(|name| ancestor.ends_with(name));
    path.file_name().is_some_and(|name| name == ".nx")
        || path.extension().is_some_and(|extension| extension == "tsbuildinfo")
        || path.ancestors().any(is_cache_root)
}
