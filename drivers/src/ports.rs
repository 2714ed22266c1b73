use std::ffi::OsString;
use std::io::ErrorKind;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use url::{Host, Url};

use socket2::{Domain, Socket, Type};

/// Whether no process listens on `port`. It only binds, so it never connects to another server.
pub fn is_free(port: u16) -> bool {
    // macOS lets a loopback address be bound beside a wildcard listener, so each is tried.
    let addresses: [IpAddr; 4] = [
        Ipv4Addr::LOCALHOST.into(),
        Ipv4Addr::UNSPECIFIED.into(),
        Ipv6Addr::LOCALHOST.into(),
        Ipv6Addr::UNSPECIFIED.into(),
    ];
    addresses.into_iter().map(|ip| SocketAddr::new(ip, port)).all(|address| {
        let bind = || {
            let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
            socket.set_reuse_address(true)?;
            socket.bind(&address.into())
        };
        !bind().is_err_and(|error| matches!(error.kind(), ErrorKind::AddrInUse | ErrorKind::PermissionDenied))
    })
}

/// Builds an HTTP client for execbro's loopback servers: no proxy, and error statuses are returned as responses.
pub fn build_loopback_client(timeout: std::time::Duration) -> ureq::Agent {
    ureq::Agent::config_builder().proxy(None).http_status_as_error(false).timeout_global(Some(timeout)).build().into()
}

pub fn is_loopback(url: &Url) -> bool {
    match url.host() {
        Some(Host::Domain(name)) => name == "localhost",
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        None => false,
    }
}

/// Returns `node_options` with the flag that makes a Node server on `localhost` bind 127.0.0.1, to which execbro and
/// the devices connect. Expo SDK 55 and 56 otherwise bind only `::1` where the name resolves to that address first.
pub fn add_ipv4_preference(node_options: Option<OsString>) -> OsString {
    let mut node_options = node_options.unwrap_or_default();
    node_options.push(" --dns-result-order=ipv4first");
    node_options
}
