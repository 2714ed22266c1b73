//! What a confined agent may read, write and connect to, whichever CLI's sandbox enforces it.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::Result;
use execbro_disk::{Home, expand_tilde};
use serde::{Deserialize, Serialize};

use crate::packages::{pnpm, yarn};
use crate::shell::Environment;

/// `expo install` queries it for the package versions that match the SDK.
const EXPO_API_HOST: &str = "api.expo.dev";

/// A symbolic link in the state directory to the kubeconfig that the controller uses.
const KUBECONFIG_LINK: &str = "runs/kubeconfig";

const PACKAGE_CACHES: [&str; 10] = [
    "~/.npm",
    "~/.cache/yarn",
    "~/.yarn/berry",
    "~/.cache/pnpm",
    "~/.local/share/pnpm/store",
    "~/.bun/install/cache",
    "~/.cache/node/corepack",
    "~/Library/Caches/Yarn",
    "~/Library/Caches/pnpm",
    "~/Library/pnpm/store",
];

/// Relative to the user's home directory. `.npmrc` and its equivalents depend on the project's package manager.
const HOME_CREDENTIAL_STORES: &[&str] = &[
    ".android/adbkey",
    ".app-store",
    ".appstoreconnect",
    ".aws",
    ".azure",
    ".cargo/credentials.toml",
    ".claude.json",
    ".docker/config.json",
    ".expo/state.json",
    ".fastlane/spaceship",
    ".gem/credentials",
    ".git-credentials",
    ".gnupg",
    ".gradle/gradle.properties",
    ".kube",
    ".netrc",
    ".pgpass",
    ".pypirc",
    ".sentryclirc",
    ".ssh",
    ".supabase/access-token",
    ".terraform.d/credentials.tfrc.json",
    ".vault-token",
    "Library/Application Support/glab-cli",
];

/// Relative to `~/.config` and to `XDG_CONFIG_HOME`.
const XDG_CREDENTIAL_STORES: &[&str] = &[
    "configstore/firebase-tools.json",
    "containers/auth.json",
    "gcloud",
    "gh",
    "git/credentials",
    "glab-cli",
    "hub",
    "op",
];

/// An agent CLI's variable, its default directory, and the entries there that hold logins or MCP servers' keys.
const AGENT_CREDENTIAL_STORES: [(&str, &str, &[&str]); 6] = [
    ("CLAUDE_CONFIG_DIR", ".claude", &[".credentials.json", ".claude.json", "backups", "settings.json"]),
    ("CODEX_HOME", ".codex", &["auth.json", ".credentials.json", "config.toml"]),
    ("COPILOT_HOME", ".copilot", &["config.json", "mcp-config.json"]),
    (
        "GEMINI_CLI_HOME",
        "",
        &[".gemini/.env", ".gemini/mcp-oauth-tokens.json", ".gemini/oauth_creds.json", ".gemini/settings.json"],
    ),
    ("QWEN_HOME", ".qwen", &[".env", "mcp-oauth-tokens.json", "oauth_creds.json", "settings.json"]),
    ("XDG_DATA_HOME", ".local/share", &["opencode/auth.json", "opencode/mcp-auth.json"]),
];

/// Variables that relocate a store, each with the store's path relative to the variable's value.
const RELOCATION_VARIABLES: [(&str, Option<&str>); 12] = [
    ("AWS_CONFIG_FILE", None),
    ("AWS_SHARED_CREDENTIALS_FILE", None),
    ("AZURE_CONFIG_DIR", None),
    ("CLOUDSDK_CONFIG", None),
    ("DOCKER_CONFIG", Some("config.json")),
    ("EXECBRO_KUBECONFIG", None),
    ("GH_CONFIG_DIR", None),
    ("GLAB_CONFIG_DIR", None),
    ("GNUPGHOME", None),
    ("GOOGLE_APPLICATION_CREDENTIALS", None),
    ("KUBECONFIG", None),
    ("NETRC", None),
];

/// Jest crawls the file system itself if this fails. The real server's socket is unreachable from a sandbox.
const WATCHMAN_SHIM: &str = "#!/bin/sh\necho 'watchman is not available to a confined agent' >&2\nexit 127\n";

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Confinement {
    /// The hosts that commands may connect to, each with an optional port.
    pub hosts: BTreeSet<String>,
    /// Files and directories that the agent cannot read. They need not exist.
    pub secret_paths: BTreeSet<PathBuf>,
    /// Existing files and directories that the agent cannot change, although a sandbox grants the git directory.
    pub read_only_paths: Vec<PathBuf>,
    /// Whether commands may listen on local ports, which only macOS's sandbox forbids.
    pub allow_local_binding: bool,
}

impl Confinement {
    /// Returns the default confinement plus `hosts`. Reads the environment, and no file.
    pub fn new(home: &Home, mut hosts: BTreeSet<String>) -> Self {
        hosts.insert(EXPO_API_HOST.to_owned());
        let mut secret_paths = list_credential_stores(&expand_tilde(Path::new("~")), |name| std::env::var_os(name));
        // The settings hold the Slack webhook.
        secret_paths.extend([home.dashboard_token(), home.config(), home.last_good_config()]);
        secret_paths.insert(crate::api::ResponseCache::get_directory(home));
        secret_paths.extend(["runs/environments", "runs/secrets", KUBECONFIG_LINK].map(|path| home.root().join(path)));
        // These hold temporary checkouts, with copies of every Repo's env files.
        secret_paths.extend([home.runs(), home.trash()]);
        Self { hosts, secret_paths, ..Self::default() }
    }

    /// Makes the logins of agent CLIs under `state_directories` readable, for an agent that is confined as a whole.
    pub(super) fn allow_agent_logins(&mut self, state_directories: &[PathBuf]) {
        let user_home = expand_tilde(Path::new("~"));
        for login in list_relocatable_stores(AGENT_CREDENTIAL_STORES, &user_home, &|name| std::env::var_os(name)) {
            if state_directories.iter().any(|directory| login.starts_with(directory)) {
                self.secret_paths.remove(&login);
            }
        }
    }

    /// Returns the allowed hosts without their ports.
    pub(super) fn list_host_names(&self) -> BTreeSet<&str> {
        self.hosts.iter().filter_map(|host| host.split(':').next()).collect()
    }

    /// Returns `secret_paths` with symbolic links resolved. A missing path under one of `writable_directories` is
    /// omitted, because a sandbox would create it as a mount point.
    pub(super) fn resolve_secret_paths(&self, worktree: &Path, writable_directories: &[PathBuf]) -> BTreeSet<PathBuf> {
        let is_writable = |path: &Path| {
            path.starts_with(worktree) || writable_directories.iter().any(|directory| path.starts_with(directory))
        };
        let resolve_path =
            |path: &PathBuf| path.canonicalize().ok().or_else(|| (!is_writable(path)).then(|| path.clone()));
        // `KUBECONFIG=/dev/null` or `GNUPGHOME=$HOME` must not hide what every command needs.
        let user_home = expand_tilde(Path::new("~"));
        let is_required =
            |path: &PathBuf| path.starts_with("/dev") || worktree.starts_with(path) || user_home.starts_with(path);
        self.secret_paths.iter().filter_map(resolve_path).filter(|path| !is_required(path)).collect()
    }
}

/// Denies `kubeconfig` to the agents that start from now on, wherever it is.
pub fn register_kubeconfig(home: &Home, kubeconfig: &Path) -> Result<()> {
    let link = home.root().join(KUBECONFIG_LINK);
    execbro_disk::ignore_missing(fs_err::remove_file(&link))?;
    Ok(fs_err::os::unix::fs::symlink(std::path::absolute(kubeconfig)?, link)?)
}

/// Returns the paths of `stores`, which are as in [`AGENT_CREDENTIAL_STORES`], in the default and the relocated directory.
fn list_relocatable_stores<'a>(
    stores: impl IntoIterator<Item = (&'a str, &'a str, &'a [&'a str])>,
    user_home: &Path,
    get_variable: &impl Fn(&str) -> Option<OsString>,
) -> Vec<PathBuf> {
    let mut paths = Vec::new();
    for (variable, default, entries) in stores {
        for directory in get_variable(variable).map(PathBuf::from).into_iter().chain([user_home.join(default)]) {
            paths.extend(entries.iter().map(|entry| directory.join(entry)));
        }
    }
    paths
}

fn list_credential_stores(user_home: &Path, get_variable: impl Fn(&str) -> Option<OsString>) -> BTreeSet<PathBuf> {
    let mut paths: BTreeSet<PathBuf> = HOME_CREDENTIAL_STORES.iter().map(|store| user_home.join(store)).collect();
    let xdg_stores = ("XDG_CONFIG_HOME", ".config", XDG_CREDENTIAL_STORES);
    paths.extend(list_relocatable_stores(
        AGENT_CREDENTIAL_STORES.into_iter().chain([xdg_stores]),
        user_home,
        &get_variable,
    ));
    for (variable, store) in RELOCATION_VARIABLES {
        let value = get_variable(variable).unwrap_or_default();
        paths.extend(
            std::env::split_paths(&value).map(|path| store.map_or_else(|| path.clone(), |store| path.join(store))),
        );
    }
    paths.retain(|path| path.is_absolute() && path.to_str().is_some());
    paths
}

/// Returns `path` as a glob that matches it. Neither sandbox can escape a metacharacter, so each becomes `?`.
pub(super) fn convert_to_glob(path: &Path, metacharacters: &[char]) -> String {
    let text = path.to_string_lossy();
    let suffix = if text.contains(metacharacters) && path.is_dir() { "/**" } else { "" };
    text.replace(metacharacters, "?") + suffix
}

/// What a sandbox grants besides the worktree and the temporary directories, and the variables that go with it.
pub(super) struct SandboxResources {
    pub writable_directories: Vec<PathBuf>,
    pub variables: Vec<(&'static str, OsString)>,
}

impl SandboxResources {
    /// Creates the directories, since a sandbox cannot grant a missing one.
    pub fn create(home: &Home) -> Result<Self> {
        let environment = Environment::default();
        // The user's own Expo directory holds their login.
        let expo_home = home.cache().join("agents/expo");
        fs_err::create_dir_all(&expo_home)?;
        let mut variables = vec![
            ("__UNSAFE_EXPO_HOME_DIRECTORY", expo_home.clone().into()),
            // Node's `fetch`, which Expo CLI uses, otherwise ignores the sandbox's proxy.
            ("NODE_USE_ENV_PROXY", "1".into()),
        ];
        if environment.find_program("watchman").is_some() {
            let tool_dirs = vec![create_watchman_shim(home)?];
            variables.push(("PATH", Environment { tool_dirs, ..Environment::default() }.build_search_path()));
        }
        let mut writable_directories = list_package_caches(&environment);
        writable_directories.push(expo_home);
        Ok(Self { writable_directories, variables })
    }
}

/// Returns the directory that contains the shim.
fn create_watchman_shim(home: &Home) -> Result<PathBuf> {
    let directory = home.cache().join("agents/bin");
    fs_err::create_dir_all(&directory)?;
    // Renamed into position, since another agent may be executing it.
    let shim = tempfile::NamedTempFile::new_in(&directory)?.into_temp_path();
    fs_err::write(&shim, WATCHMAN_SHIM)?;
    fs_err::set_permissions(&shim, std::fs::Permissions::from_mode(0o755))?;
    shim.persist(directory.join("watchman"))?;
    Ok(directory)
}

fn list_package_caches(environment: &Environment) -> Vec<PathBuf> {
    let mut caches: Vec<PathBuf> = PACKAGE_CACHES.iter().map(|path| expand_tilde(Path::new(path))).collect();
    let _ = std::fs::create_dir_all(&caches[0]);
    let variables = ["npm_config_cache", "NPM_CONFIG_CACHE", "YARN_CACHE_FOLDER"].iter();
    caches.extend(variables.filter_map(|name| environment.get(name)).map(PathBuf::from));
    caches.extend(yarn::list_relocated_caches(environment));
    caches.retain(|path| path.is_absolute() && path.exists());
    let runtime_directory = environment.get("XDG_RUNTIME_DIR");
    caches.extend(
        runtime_directory.map_or_default(|directory| pnpm::create_lock_directories(directory.as_ref(), environment)),
    );
    caches
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn relocated_stores_are_listed_with_the_default_ones() {
        let variables = [
            ("KUBECONFIG", "/a/one:/a/two:relative"),
            ("DOCKER_CONFIG", "/docker"),
            ("CODEX_HOME", "/codex"),
            ("XDG_CONFIG_HOME", "/xdg"),
        ];
        let get_variable = |name: &str| variables.iter().find(|(key, _)| *key == name).map(|(_, value)| value.into());
        let paths = list_credential_stores(Path::new("/home/ann"), get_variable);
        let expected_paths =
            ["/a/one", "/a/two", "/docker/config.json", "/codex/auth.json", "/xdg/gh", "/home/ann/.config/gh"];
        for path in expected_paths {
            assert!(paths.contains(Path::new(path)), "{path}");
        }
        assert!(paths.iter().all(|path| path.is_absolute()));
    }

    #[test]
    fn resolution_omits_required_paths_and_missing_paths_in_writable_directories() {
        let secret_paths = ["/dev/null", "/missing", "/missing/worktree/.env", "/missing/cache/key", "/missing/key"];
        let confinement =
            Confinement { secret_paths: secret_paths.map(PathBuf::from).into(), ..Confinement::default() };
        let paths = confinement.resolve_secret_paths(Path::new("/missing/worktree"), &["/missing/cache".into()]);
        assert_eq!(Vec::from_iter(paths), [Path::new("/missing/key")]);
    }

    #[test]
    fn the_registered_kubeconfig_is_a_secret_path() {
        let directory = tempfile::tempdir().unwrap();
        let home = Home::open(directory.path()).unwrap();
        let kubeconfig = home.root().join("fleet.yaml");
        std::fs::write(&kubeconfig, "").unwrap();
        register_kubeconfig(&home, Path::new("/previous.yaml")).unwrap();
        register_kubeconfig(&home, &kubeconfig).unwrap();
        let paths = Confinement::new(&home, BTreeSet::new()).resolve_secret_paths(&home.worktree("a"), &[]);
        assert!(paths.contains(&kubeconfig), "{paths:?}");
    }

    #[test]
    fn the_expo_api_is_allowed_by_default() {
        let directory = tempfile::tempdir().unwrap();
        let confinement = Confinement::new(&Home::open(directory.path()).unwrap(), ["a.test:81".to_owned()].into());
        assert_eq!(confinement.list_host_names(), ["a.test", "api.expo.dev"].into());
    }
}
