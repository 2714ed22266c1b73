//! A temporary environment for each test, with its own home, state directory, ports and environment variables.

mod cluster;
mod crash_points;
mod example;
mod fleet;
mod forge;
mod hardware;
mod locks;
mod mcp;
mod model;
mod processes;
mod registry;
mod repo;
mod terminal;
mod test_environment;
mod wait;

use std::path::{Path, PathBuf};

pub use self::cluster::Cluster;
pub use self::crash_points::{assert_point_is_reached, discover_points};
pub use self::example::{get_verified_color, set_accent_color_script};
pub use self::fleet::{Fleet, TcpProxy};
pub use self::forge::{Forge, RecordingServer};
pub use self::hardware::{AVD, AVDS, FormFactor, Hardware, IPHONE, IPHONE_2};
pub use self::locks::acquire_lock;
pub use self::mcp::{Mcp, SECRET_MARKER};
pub use self::model::Model;
pub use self::registry::Registry;
pub use self::repo::Repo;
pub use self::terminal::format_task_yaml;
pub use self::test_environment::{Output, TestEnvironment};
pub use self::wait::{poll_with_timeout, record_observation, wait_until};

pub fn project_path(relative: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap().join(relative)
}

/// Returns the path of a file that `tests/install` has installed under target/tools.
pub fn tool_path(relative: &str) -> PathBuf {
    let path = project_path("target/tools").join(relative);
    assert!(path.exists(), "{} is missing; run the tests with tests/run", path.display());
    path
}

/// Whether the tests were started with `tests/run --long`.
pub fn is_long() -> bool {
    std::env::var_os("EXECBRO_TEST_LONG").is_some()
}

pub fn write_file(path: &Path, content: &str) {
    std::fs::create_dir_all(path.parent().unwrap()).unwrap();
    std::fs::write(path, content).unwrap();
}

pub fn read_file(path: impl AsRef<Path>) -> String {
    let content = std::fs::read_to_string(&path).unwrap_or_default();
    record_observation(path.as_ref().display(), &content);
    content
}

#[track_caller]
pub fn assert_contains(text: &str, expected: &str) {
    assert!(text.contains(expected), "expected {expected:?} in:\n{text}");
}

/// Copies `extra`'s fields over `base`'s.
pub fn merge_json(mut base: serde_json::Value, extra: &serde_json::Value) -> serde_json::Value {
    base.as_object_mut().unwrap().extend(extra.as_object().unwrap().clone());
    base
}
