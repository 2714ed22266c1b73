//! Handles `--kubeconfig` for commands and for the controller.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use execbro_client::Client;
use execbro_controller::{Cluster, KubernetesStore, Queue};
use execbro_disk::{Home, expand_tilde};
use execbro_drivers::git::Checkout;
use execbro_jobs::get_current_config;
use execbro_reconcilers::{Member, ReconcileContext};
use execbro_resources::{RepoSpec, slugify_name};

use crate::arguments::FleetOptions;

pub const NO_HOST_MESSAGE: &str =
    "no host is online, so nothing changes until one is: `execbro controller --kubeconfig FILE`";

fn resolve_cluster(options: &FleetOptions) -> Option<Cluster> {
    let kubeconfig = expand_tilde(options.kubeconfig.as_ref().filter(|file| !file.is_empty())?);
    Some(Cluster { kubeconfig, context: options.context.clone(), namespace: options.namespace.clone() })
}

/// An agent talks only to its own host.
pub fn create_client(options: &FleetOptions) -> Result<Client> {
    match resolve_cluster(options).filter(|_| !execbro_client::is_inside_task()) {
        Some(cluster) => Client::from_cluster(Home::from_env()?, &cluster),
        None if options.context.is_some() => anyhow::bail!("--context needs --kubeconfig"),
        None => super::create_local_client(),
    }
}

pub struct Membership {
    host: String,
    store: Arc<KubernetesStore>,
}

pub fn resolve_membership(home: &Home, mut options: FleetOptions, host: Option<String>) -> Result<Option<Membership>> {
    let settings = get_current_config(home).fleet;
    options.kubeconfig = options.kubeconfig.or(settings.kubeconfig.map(|file| home.root().join(expand_tilde(&file))));
    let Some(cluster) = resolve_cluster(&options) else {
        ensure!(host.is_none(), "--host needs --kubeconfig");
        return Ok(None);
    };
    execbro_drivers::agents::register_kubeconfig(home, &cluster.kubeconfig)?;
    // A Mac's domain changes with the network.
    let machine_name =
        rustix::system::uname().nodename().to_string_lossy().split('.').next().map(|name| slugify_name(name, 63));
    let host = host.or(settings.host).or(machine_name).unwrap_or_default();
    Ok(Some(Membership { host, store: Arc::new(KubernetesStore::open(&cluster)?) }))
}

impl Membership {
    /// Must be called inside the controller's runtime.
    pub fn join_fleet(self, context: Arc<ReconcileContext>) -> Result<()> {
        let queue = Queue::default();
        let member = Member::new(
            &self.host,
            context,
            [self.store.clone(), Arc::new(self.store.without_cache())],
            self.store.clone(),
            self.store,
            queue.clone(),
        )?;
        member.join_fleet()?;
        tokio::spawn(execbro_controller::run_reconcile_loop(member, queue));
        Ok(())
    }
}

/// The fleet's Repo that has the same remote as this checkout.
pub fn find_fleet_repo(client: &Client, checkout: &Checkout) -> Result<String> {
    let normalize_url = |url: &str| url.trim_end_matches('/').trim_end_matches(".git").to_owned();
    let origin_url = checkout.get_origin_url().as_deref().map(normalize_url);
    let repos = client.store.list_typed::<RepoSpec>()?;
    let repo = repos
        .into_iter()
        .find(|repo| origin_url.is_some() && repo.spec.url.as_deref().map(normalize_url) == origin_url);
    repo.map(|repo| repo.metadata.name).with_context(|| {
        format!(
            "no Repo of the fleet has the URL of {}'s origin; name one with `repo:` in a file",
            checkout.root().display()
        )
    })
}
