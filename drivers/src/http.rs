//! Outbound HTTP, with the system's certificates and proxy.

use std::sync::Arc;
use std::time::Duration;

use ureq::tls::{RootCerts, TlsConfig};

pub fn build_tls_config() -> TlsConfig {
    #[expect(deprecated, reason = "it lacks only post-quantum key exchange; the other provider is a large C build")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    TlsConfig::builder().root_certs(RootCerts::PlatformVerifier).unversioned_rustls_crypto_provider(provider).build()
}

/// The client follows no redirect, which could leak a token to another host, and returns any status as a response.
pub fn build_client() -> ureq::Agent {
    let config =
        ureq::Agent::config_builder().tls_config(build_tls_config()).timeout_global(Some(Duration::from_secs(30)));
    config.max_redirects(0).http_status_as_error(false).build().into()
}
