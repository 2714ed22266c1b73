//! `execbro dashboard`: where it listens, and how to sign in.

use std::net::{IpAddr, Ipv4Addr, SocketAddr, TcpListener, ToSocketAddrs};
use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::Args;
use execbro_client::Client;
use execbro_dashboard::{Addresses, Dashboard, Token};
use execbro_disk::{Home, Lock};
use execbro_drivers::tree;
use execbro_jobs::read_config;
use jiff::Timestamp;
use qrcode::render::unicode::Dense1x2;
use qrcode::{EcLevel, QrCode};

use super::machine::LocalMachine;
use crate::output::{print, print_notice};
use crate::runner;

/// A running dashboard holds the lock whose name is this prefix and its address.
const ADDRESS_LOCK_PREFIX: &str = "dashboard@";

#[derive(Args)]
pub struct Options {
    /// The address to listen on [default: dashboard.bind, else 127.0.0.1]
    #[arg(long, value_name = "ADDRESS")]
    bind: Option<String>,
    /// The port to listen on; 0 takes a free one [default: dashboard.port, else 8770]
    #[arg(long)]
    port: Option<u16>,
    /// Only print a new sign-in link, for a dashboard that is running
    #[arg(long)]
    link: bool,
    /// Print no sign-in link, as when the output goes to a log
    #[arg(long, conflicts_with = "link")]
    no_link: bool,
}

pub fn run_dashboard(client: Client, options: Options) -> Result<()> {
    crate::output::init_logging();
    let settings = read_config(&client.home)?.dashboard;
    let matches_options =
        |address: &SocketAddr| options.bind.is_none() && options.port.is_none_or(|port| port == address.port());
    let running_addresses = list_running_addresses(&client.home).into_iter().filter(matches_options);
    let running_address = running_addresses.min_by_key(|address| address.port() != settings.port);
    let bind = options.bind.unwrap_or(settings.bind);
    let port = options.port.unwrap_or(settings.port);
    let address = (bind.as_str(), port)
        .to_socket_addrs()
        .ok()
        .and_then(|resolved_addresses| resolved_addresses.min_by_key(SocketAddr::is_ipv6));
    let address =
        address.with_context(|| format!("cannot listen on {bind:?}: that is no address, such as 127.0.0.1"))?;
    let addresses = Addresses::new(&bind, settings.public_url.as_deref())?;
    let token = Token::load(&client.home)?;
    if options.link {
        return Ok(print(format_sign_in_links(&token, &addresses, running_address.unwrap_or(address))?)?);
    }
    let listener = TcpListener::bind(address).with_context(|| {
        format!("cannot listen on {address} (if a dashboard is there, `execbro dashboard --link` signs you in to it)")
    })?;
    let address = listener.local_addr()?;
    let _address_lock = Lock::acquire(&client.home.lock(&format!("{ADDRESS_LOCK_PREFIX}{address}")))?;
    if !address.ip().is_loopback() {
        print_notice(format_args!(
            "warning: {address} is plain HTTP, and its token runs code here; keep it to a network that you trust"
        ));
    }
    if !client.is_fleet_client()
        && !client.is_controller_running()
        && runner::ensure_legacy_worker_stopped(&client.home).is_ok()
    {
        runner::import_runner_state(&client).iter().for_each(|error| print_notice(format_args!("warning: {error:#}")));
    }
    let sign_in_text = match options.no_link {
        true => "`execbro dashboard --link` prints a sign-in link.".to_owned(),
        false => format_sign_in_links(&token, &addresses, address)?,
    };
    let dashboard = Dashboard::open(client.clone(), LocalMachine(client), token, addresses)?;
    print(format_args!("The dashboard is at http://{address}/\n{sign_in_text}"))?;
    dashboard.serve(listener)
}

fn list_running_addresses(home: &Home) -> Vec<SocketAddr> {
    let lock_paths = tree::list_children(&home.lock(""));
    let parse_address = |path: &PathBuf| {
        let address = path.file_name()?.to_str()?.strip_prefix(ADDRESS_LOCK_PREFIX)?.parse().ok()?;
        Lock::is_held(path).ok()?.then_some(address)
    };
    lock_paths.iter().filter_map(parse_address).collect()
}

/// Returns the address at which other devices can reach a listener on `address`, if any.
fn find_external_address(address: SocketAddr) -> Option<SocketAddr> {
    let is_usable = |ip: &IpAddr| !ip.is_loopback() && !ip.is_unspecified();
    let interfaces = if address.ip().is_unspecified() { if_addrs::get_if_addrs().ok()? } else { Vec::new() };
    let interface_ips = interfaces.iter().filter(|interface| !interface.is_link_local()).map(if_addrs::Interface::ip);
    interface_ips
        .filter(IpAddr::is_ipv4)
        .chain([address.ip()])
        .find(is_usable)
        .map(|ip| SocketAddr::new(ip, address.port()))
}

fn format_sign_in_links(token: &Token, addresses: &Addresses, address: SocketAddr) -> Result<String> {
    let link =
        |base_url: String| anyhow::Ok(format!("{base_url}#/sign-in/{}", token.create_sign_in_code(Timestamp::now())?));
    let local = if address.ip().is_unspecified() { (Ipv4Addr::LOCALHOST, address.port()).into() } else { address };
    let mut text = format!("Sign in: {}\n", link(format!("http://{local}/"))?);
    let public_url = addresses.public_url.as_ref().map(ToString::to_string);
    if let Some(base_url) = public_url
        .or_else(|| find_external_address(address).map(|external_address| format!("http://{external_address}/")))
    {
        let link = link(base_url)?;
        let code = QrCode::with_error_correction_level(&link, EcLevel::L).map_err(anyhow::Error::msg)?;
        // Most terminals draw light on dark, and phones also scan inverted QR codes.
        let qr_text = code.render().dark_color(Dense1x2::Light).light_color(Dense1x2::Dark).build();
        text += &format!("On your phone: {link}\n{qr_text}\n");
    }
    let minutes = Token::SIGN_IN_MINUTES;
    Ok(format!("{text}A link works once, within {minutes} minutes; `execbro dashboard --link` prints another."))
}
