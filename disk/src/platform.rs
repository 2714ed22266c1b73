//! Which operating system's limits apply.

/// Whether to behave as on macOS. With the `failpoints` feature, which only tests turn on, `EXECBRO_SIMULATE_MACOS`
/// selects that behaviour on Linux too.
pub fn has_macos_limits() -> bool {
    cfg!(target_os = "macos") || (cfg!(feature = "failpoints") && std::env::var_os("EXECBRO_SIMULATE_MACOS").is_some())
}
