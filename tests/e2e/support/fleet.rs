//! A fleet: an API server, a git remote, a client environment, and hosts that have only the example role's permissions.

use std::net::{Shutdown, TcpListener, TcpStream};
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use execbro_client::Client;
use execbro_resources::{HostSpec, HostStatus};
use serde_json::{Value, json};

use super::{Cluster, TestEnvironment, merge_json, wait_until};

pub struct Fleet {
    pub cluster: Cluster,
    /// Its `execbro` and its client authenticate as a developer, and its `kubectl` as an administrator.
    pub client_env: TestEnvironment,
    pub remote: PathBuf,
    host_token: String,
}

/// A host's only route to the API server. The connection list is `None` while disconnected.
pub struct TcpProxy(Arc<Mutex<Option<Vec<TcpStream>>>>, pub u16);

impl TcpProxy {
    pub fn start(port: u16) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let proxy = Self(Arc::new(Mutex::new(Some(Vec::new()))), listener.local_addr().unwrap().port());
        let shared = proxy.0.clone();
        std::thread::spawn(move || {
            for downstream in listener.incoming().flatten() {
                let mut connections = shared.lock().unwrap();
                let (Some(connections), Ok(upstream)) = (connections.as_mut(), TcpStream::connect(("127.0.0.1", port)))
                else {
                    continue;
                };
                for (from, to) in [(&downstream, &upstream), (&upstream, &downstream)] {
                    let mut from = from.try_clone().unwrap();
                    let mut to = to.try_clone().unwrap();
                    to.set_nodelay(true).unwrap();
                    std::thread::spawn(move || (std::io::copy(&mut from, &mut to), to.shutdown(Shutdown::Both)));
                }
                connections.push(downstream);
            }
        });
        proxy
    }

    pub fn disconnect(&self) {
        self.0.lock().unwrap().take().into_iter().flatten().for_each(|stream| drop(stream.shutdown(Shutdown::Both)));
    }

    pub fn reconnect(&self) {
        *self.0.lock().unwrap() = Some(Vec::new());
    }
}

impl Fleet {
    /// Creates the Repo `shop`. Its remote logs each push to the marker file `pushes` of `client_env`.
    pub fn start(repo: Value) -> Self {
        let mut client_env = TestEnvironment::new();
        let cluster = Cluster::start_for_fleet(&client_env);
        let host_token = client_env.run_command_line("kubectl create token execbro-host").expect_success();
        let kubeconfig = cluster.create_kubeconfig(Cluster::DEVELOPER_TOKEN, cluster.port);
        client_env.set_variable("EXECBRO_KUBECONFIG", &kubeconfig);
        let cluster_config = execbro_controller::Cluster { kubeconfig, context: None, namespace: None };
        client_env.client = Client::from_cluster(client_env.home().clone(), &cluster_config).unwrap();

        let checkout = client_env.create_checkout("shop", &[(".gitignore", ".env\n")]);
        let remote = client_env.root.join("shop.git");
        client_env.run_git(&checkout, &format!("clone -q --bare . {0} && git remote add origin {0}", remote.display()));
        client_env.write_script(
            remote.join("hooks/post-receive"),
            &format!("cat >>{}", client_env.marker_path("pushes").display()),
        );
        client_env.apply_resource("Repo", "shop", merge_json(json!({"url": remote}), &repo));
        Self { cluster, client_env, remote, host_token }
    }

    /// Creates a host without starting it. Its agents have `name` in `$HOST`, and the marker directory of `client_env`
    /// in `$SHARED`.
    pub fn create_host(&self, name: &str, port: u16, grace_seconds: u16) -> TestEnvironment {
        let mut host = TestEnvironment::new();
        let kubeconfig = self.cluster.create_kubeconfig(&self.host_token, port);
        host.update_config(json!({"fleet": {"kubeconfig": kubeconfig, "host": name, "graceSeconds": grace_seconds, "checkpointSeconds": 1}}));
        host.set_variable("HOST", name).set_variable("SHARED", self.client_env.marker_path(""));
        host
    }

    /// Starts a host, and waits until it is ready for Tasks.
    pub fn start_host(&self, name: &str, port: u16, grace_seconds: u16) -> TestEnvironment {
        let mut host = self.create_host(name, port, grace_seconds);
        host.start_controller();
        self.wait_for_host(name, |status| {
            status.is_online() && status.repos.get("shop").is_some_and(|it| it == "Ready")
        });
        host
    }

    #[track_caller]
    pub fn wait_for_host(&self, host: &str, condition: impl Fn(&HostStatus) -> bool) {
        wait_until(&format!("host/{host} gets there"), || {
            self.client_env
                .client
                .store
                .find::<HostSpec>(host)
                .ok()?
                .filter(|host_object| condition(&host_object.status))
        });
    }

    pub fn run_git(&self, arguments: &str) -> String {
        self.client_env.run_shell(&self.remote, &format!("git {arguments}"))
    }
}
