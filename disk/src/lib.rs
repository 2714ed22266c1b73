//! The state directory's layout, and crash-safe file operations.

pub mod failpoint;
mod home;
mod lock;
mod platform;
mod write;

pub use home::{Home, expand_tilde};
pub use lock::Lock;
pub use platform::has_macos_limits;
pub use write::{Durability, ignore_missing, read_json, write_atomic, write_json};
