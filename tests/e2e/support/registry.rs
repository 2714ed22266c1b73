//! A private npm registry on loopback, for the real package managers.

use std::collections::HashMap;
use std::path::Path;
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};
use tiny_http::{Header, Response, Server};

use super::{TestEnvironment, read_file, write_file};

pub struct Registry {
    pub host: String,
    server: Arc<Server>,
    files: Arc<Mutex<HashMap<String, Vec<u8>>>>,
}

impl TestEnvironment {
    /// Creates a checkout at `code/shop` with the lockfile that the command `lock` writes, and without node_modules.
    pub fn create_package_checkout(&self, files: &[(&str, &str)], lock: &str) -> super::Repo {
        let repo = self.create_checkout("shop", &[&[(".gitignore", "node_modules/\n.env*\n")], files].concat());
        self.run_shell(&repo.path, &format!("{lock} >&2; git clean -qfdX; git add -A; git commit -qm lock"));
        repo
    }

    /// Configures every package manager to use `registry`.
    pub fn use_registry(&mut self, registry: &Registry) {
        for variable in ["npm_config_registry", "pnpm_config_registry", "YARN_REGISTRY"] {
            self.set_variable(variable, registry.url());
        }
        self.set_variable("YARN_CACHE_FOLDER", self.root.join("home/.cache/yarn"));
        self.set_variable("npm_config_audit", "false").set_variable("npm_config_fund", "false");
    }
}

impl Registry {
    pub const GREETING_MANIFEST: &str =
        r#"{"name": "shop", "version": "1.0.0", "dependencies": {"greeting": "1.0.0"}}"#;

    /// Serves the package `greeting`. If `token` is set, requests must include it.
    pub fn start(env: &TestEnvironment, token: Option<&'static str>) -> Self {
        let server = Arc::new(Server::http("127.0.0.1:0").unwrap());
        let registry = Self { host: server.server_addr().to_string(), server: server.clone(), files: Arc::default() };
        let files = registry.files.clone();
        std::thread::spawn(move || {
            for request in server.incoming_requests() {
                let is_authorized = token.is_none_or(|token| {
                    request.headers().iter().any(|header| header.value == *format!("Bearer {token}"))
                });
                let response = match files.lock().unwrap().get(&request.url().replace("%2f", "/")) {
                    Some(content) if is_authorized => Response::from_data(content.clone()),
                    _ => Response::from_data("{}").with_status_code(if is_authorized { 404 } else { 401 }),
                };
                let _ = request
                    .respond(response.with_header(Header::from_bytes("content-type", "application/json").unwrap()));
            }
        });
        registry.publish_module(env, "greeting");
        registry
    }

    pub fn url(&self) -> String {
        format!("http://{}/", self.host)
    }

    /// Version 1.0.0 of a package that exports its own name.
    pub fn publish_module(&self, env: &TestEnvironment, name: &str) {
        let directory = env.root.join("packages").join(name);
        write_file(&directory.join("package.json"), &json!({"name": name, "version": "1.0.0"}).to_string());
        write_file(&directory.join("index.js"), &format!("module.exports = '{name}';\n"));
        self.publish_package(env, &directory);
    }

    /// Returns the package's version.
    pub fn publish_package(&self, env: &TestEnvironment, directory: &Path) -> String {
        let mut manifest: Value = serde_json::from_str(&read_file(directory.join("package.json"))).unwrap();
        let name = manifest["name"].as_str().unwrap().to_owned();
        let version = manifest["version"].as_str().unwrap().to_owned();
        let pack = "rm -rf \"$TMPDIR/package\"; cp -R . \"$TMPDIR/package\"; cd \"$TMPDIR\"; tar -czf package.tgz package; \
                    node -p \"require('crypto').createHash('sha512').update(fs.readFileSync('package.tgz')).digest('base64')\"";
        let digest = env.run_shell(directory, pack);
        let tarball = format!("/{name}/-/{name}-{version}.tgz");
        manifest["dist"] =
            json!({"tarball": format!("http://{}{tarball}", self.host), "integrity": format!("sha512-{digest}")});
        let listing = json!({"name": name, "dist-tags": {"latest": version}, "versions": {&version: manifest}});
        let mut files = self.files.lock().unwrap();
        files.insert(format!("/{name}"), listing.to_string().into_bytes());
        files.insert(tarball, std::fs::read(env.root.join("tmp/package.tgz")).unwrap());
        version
    }
}

impl Drop for Registry {
    fn drop(&mut self) {
        self.server.unblock();
    }
}
