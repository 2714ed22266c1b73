//! A real Kubernetes API server on the test environment's ports, with `kubectl` on its `PATH`.

use std::path::PathBuf;
use std::process::Child;

use serde_json::json;

use super::{Output, TestEnvironment, project_path, tool_path, wait_until, write_file};

pub struct Cluster {
    etcd: Child,
    server: Child,
    pub port: u16,
    directory: PathBuf,
}

fn start(env: &TestEnvironment, program: &str, arguments: &str) -> Child {
    let directory = env.root.join("cluster");
    let log = std::fs::File::create(directory.join(format!("{program}.log"))).unwrap();
    let mut command = env.create_command(tool_path("kubernetes/bin").join(program));
    command.args(arguments.split_whitespace()).current_dir(&directory).stdout(log.try_clone().unwrap()).stderr(log);
    command.spawn().unwrap()
}

fn start_server(env: &TestEnvironment) -> Child {
    let port = env.first_port;
    let etcd = env.first_port + 1;
    let arguments = format!(
        "--etcd-servers http://127.0.0.1:{etcd} --bind-address 127.0.0.1 --advertise-address 127.0.0.1 --secure-port {port}
         --cert-dir certs --token-auth-file tokens.csv --service-account-issuer https://127.0.0.1:{port}
         --service-account-key-file sa.key --service-account-signing-key-file sa.key --authorization-mode RBAC"
    );
    let server = start(env, "kube-apiserver", &arguments);
    wait_until("the API server is ready", || {
        (env.run_command_line("kubectl get --raw /readyz").code == Some(0)).then_some(())
    });
    server
}

impl Cluster {
    pub const DEVELOPER_TOKEN: &str = "developer-token";

    fn start(env: &TestEnvironment, namespace: &str) -> Self {
        let directory = env.root.join("cluster");
        let [etcd, peer] = [1, 2].map(|offset| format!("http://127.0.0.1:{}", env.first_port + offset));
        let tokens =
            format!("admin-token,admin,1,system:masters\n{},developer,2,execbro-developers\n", Self::DEVELOPER_TOKEN);
        write_file(&directory.join("tokens.csv"), &tokens);
        env.run_shell(&directory, "openssl genrsa -out sa.key 2048");
        std::os::unix::fs::symlink(tool_path("kubernetes/bin/kubectl"), env.root.join("bin/kubectl")).unwrap();
        write_file(
            &env.root.join("home/.kube/config"),
            &create_kubeconfig(&directory, env.first_port, "admin-token", namespace),
        );
        let url_flags = format!("--listen-client-urls {etcd} --advertise-client-urls {etcd} --listen-peer-urls {peer}");
        let etcd = start(env, "etcd", &format!("--data-dir etcd {url_flags}"));
        Self { etcd, server: start_server(env), port: env.first_port, directory }
    }

    /// Installs execbro's CRDs and roles as the manual describes.
    pub fn start_for_fleet(env: &TestEnvironment) -> Self {
        let cluster = Self::start(env, "execbro");
        env.run_shell(&project_path("examples/fleet"), "kubectl apply -k cluster");
        // `kubectl wait` fails immediately on a CRD that has no conditions yet.
        let wait = "kubectl wait crd --all --for=condition=Established --timeout=5m";
        wait_until("they are established", || (env.run_command_line(wait).code == Some(0)).then_some(()));
        wait_until("they are served", || {
            (env.run_command_line("kubectl get tasks,hosts").code == Some(0)).then_some(())
        });
        cluster
    }

    /// Installs a cluster-scoped, schemaless Task CRD, for comparison with the directory store.
    pub fn with_schemaless_tasks(env: &TestEnvironment) -> Self {
        let cluster = Self::start(env, "default");
        let column = |name: &str, path: &str| json!({"name": name, "type": "string", "jsonPath": path});
        let version = json!({
            "name": "v1alpha1", "served": true, "storage": true,
            "schema": {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}},
            "additionalPrinterColumns": [column("Phase", ".status.phase"), column("Reason", ".status.reason"), column("Branch", ".status.branch")],
        });
        let names = json!({"kind": "Task", "plural": "tasks", "singular": "task", "shortNames": ["tk"]});
        let definition = json!({
            "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "metadata": {"name": "tasks.execbro.dev"},
            "spec": {"group": "execbro.dev", "scope": "Cluster", "names": names, "versions": [version]},
        });
        Output::from_command(env.create_command("kubectl").args(["create", "-f", "-"]), &definition.to_string())
            .expect_success();
        wait_until("Tasks are served", || {
            (env.run_command_line("kubectl get tasks && kubectl explain task").code == Some(0)).then_some(())
        });
        cluster
    }

    /// Writes a kubeconfig for `token` and `port`, which is the server's port or a proxy's.
    pub fn create_kubeconfig(&self, token: &str, port: u16) -> PathBuf {
        let file = self.directory.join(format!("kubeconfig-{port}-{}", token.len()));
        write_file(&file, &create_kubeconfig(&self.directory, port, token, "execbro"));
        file
    }

    /// Existing watches cannot be resumed, since the restarted server has no event history.
    pub fn restart(&mut self, env: &TestEnvironment) {
        self.server.kill().and_then(|()| self.server.wait()).unwrap();
        self.server = start_server(env);
    }
}

fn create_kubeconfig(directory: &std::path::Path, port: u16, token: &str, namespace: &str) -> String {
    let server = json!({"server": format!("https://127.0.0.1:{port}"), "certificate-authority": directory.join("certs/apiserver.crt")});
    let config = json!({
        "current-context": "lab",
        "contexts": [{"name": "lab", "context": {"cluster": "lab", "user": "lab", "namespace": namespace}}],
        "clusters": [{"name": "lab", "cluster": server}],
        "users": [{"name": "lab", "user": {"token": token}}],
    });
    config.to_string()
}

impl Drop for Cluster {
    fn drop(&mut self) {
        [&mut self.server, &mut self.etcd].into_iter().for_each(|it| drop(it.kill().and_then(|()| it.wait())));
    }
}
