//! The variables that a service gets from the shell that installs it.

use std::path::PathBuf;

use execbro_disk::Home;

use crate::secrets::is_credential;

/// The variables that locate tools, logins, forges, certificates and SSH keys, or that select a model provider.
const COPIED_VARIABLES: [&str; 40] = [
    "LANG",
    "LC_ALL",
    "XDG_CONFIG_HOME",
    "XDG_DATA_HOME",
    "GNUPGHOME",
    "CLAUDE_CONFIG_DIR",
    "CODEX_HOME",
    "GH_HOST",
    "GH_CONFIG_DIR",
    "GITLAB_BASE_URL",
    "NVM_DIR",
    "FNM_DIR",
    "VOLTA_HOME",
    "ASDF_DATA_DIR",
    "MISE_DATA_DIR",
    "NODENV_ROOT",
    "GEM_HOME",
    "GEM_PATH",
    "RBENV_ROOT",
    "RBENV_VERSION",
    "ANDROID_HOME",
    "ANDROID_SDK_ROOT",
    "ANDROID_AVD_HOME",
    "DEVELOPER_DIR",
    "IOS_DRIVER",
    "JAVA_HOME",
    "NODE_EXTRA_CA_CERTS",
    "NODE_USE_SYSTEM_CA",
    "SSL_CERT_FILE",
    "SSL_CERT_DIR",
    "CURL_CA_BUNDLE",
    "REQUESTS_CA_BUNDLE",
    "CODEX_CA_CERTIFICATE",
    "SSH_AUTH_SOCK",
    "CLOUD_ML_REGION",
    "GCLOUD_PROJECT",
    "CLOUDSDK_CONFIG",
    "NPM_CONFIG_REGISTRY",
    "NPM_CONFIG_CAFILE",
    "YARN_NPM_REGISTRY_SERVER",
];
const COPIED_PREFIXES: [&str; 16] = [
    "GIT_SSH",
    "GIT_SSL_",
    "ANTHROPIC_",
    "CLAUDE_CODE_USE_",
    "CLAUDE_CODE_SKIP_",
    "CLAUDE_CODE_CLIENT_",
    "CLAUDE_CODE_CERT_",
    "VERTEX_REGION_",
    "AWS_",
    "GOOGLE_",
    "AZURE_",
    "OPENAI_",
    "COPILOT_",
    "GEMINI_",
    "OPENCODE_",
    "QWEN_",
];

/// Returns the variables for a service file. The only credential among them is the password in a proxy's URL.
pub(super) fn list_copied_variables(home: &Home) -> Vec<(String, String)> {
    let inherited_path = std::env::var_os("PATH").unwrap_or_default();
    // fnm's entries are links that last only as long as one shell.
    let resolve_entry = |directory: PathBuf| {
        let is_temporary = directory.iter().any(|part| part == "fnm_multishells");
        if is_temporary { directory.canonicalize().ok() } else { Some(directory) }
    };
    let directories =
        std::env::split_paths(&inherited_path).filter(|path| path.is_absolute()).filter_map(resolve_entry);
    let path = std::env::join_paths(directories).unwrap_or(inherited_path.clone()).to_string_lossy().into_owned();
    let inherited =
        std::env::vars_os().filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()));
    [("PATH".into(), path), (Home::ENV_VARIABLE.into(), home.root().to_string_lossy().into_owned())]
        .into_iter()
        .chain(inherited.filter(|(name, value)| is_copied(name, value)))
        .collect()
}

pub fn is_copied(name: &str, value: &str) -> bool {
    let uppercase_name = name.to_uppercase();
    let is_setting = COPIED_VARIABLES.contains(&uppercase_name.as_str())
        || COPIED_PREFIXES.iter().any(|prefix| name.starts_with(prefix));
    // launchd gives each job the socket of its own SSH agent, whose path changes at each login.
    let is_launchd_socket = value.contains("/com.apple.launchd.");
    uppercase_name.ends_with("_PROXY") || (is_setting && !is_launchd_socket && !is_credential(name, value))
}
