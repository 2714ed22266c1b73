//! The credentials in settings files of any syntax: shell profiles, Gradle properties, JSON and git's configuration.

use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use execbro_disk::expand_tilde;
use regex::Regex;

use super::classify::{find_formatted_credentials, has_only_words, is_credential, is_password_field};
use crate::environment::dotenv::is_dotenv_path;

/// A larger file holds data, and no settings.
const MAX_FILE_BYTES: u64 = 1 << 20;
const CREDENTIAL_FILE_NAMES: [&str; 8] = [
    ".dev.vars",
    "credentials.json",
    "key.properties",
    "keystore.properties",
    "local.properties",
    "secrets.json",
    "secrets.properties",
    "sentry.properties",
];
const SHELL_PROFILES: [&str; 7] =
    [".bash_profile", ".bashrc", ".config/fish/config.fish", ".profile", ".zprofile", ".zshenv", ".zshrc"];
/// Names a credential that is known only by its format, such as the password of a URL.
const UNNAMED_CREDENTIAL: &str = "CREDENTIAL";

/// `name=value`, `"name": "value"`, or fish's `set -x name value`. The value is in the one group that matches.
static ASSIGNMENT: LazyLock<Regex> = LazyLock::new(|| {
    let name = r#"(?:set(?: -[a-zA-Z]+)+ ([[:word:]]+) |([[:word:].-]+)["']?[ \t]*[=:])[ \t]*"#;
    Regex::new(&format!(r#"{name}(?:"([^"\n]+)"|'([^'\n]+)'|([^[:space:]"'{{\[,;]+))"#))
        .expect("the pattern is a constant")
});

/// Whether a file with this name usually holds credentials.
pub fn is_credential_file(path: &Path) -> bool {
    is_dotenv_path(path) || CREDENTIAL_FILE_NAMES.iter().any(|name| path.ends_with(name))
}

/// They need not exist.
pub fn list_shell_profiles() -> [PathBuf; SHELL_PROFILES.len()] {
    SHELL_PROFILES.map(|name| expand_tilde(Path::new("~")).join(name))
}

/// Returns the name and value of each literal credential in the file at `path`; none if it is missing or a pipe.
pub fn read_credentials(path: &Path) -> Vec<(String, String)> {
    let is_settings_file = path.metadata().is_ok_and(|metadata| metadata.is_file() && metadata.len() <= MAX_FILE_BYTES);
    let bytes = is_settings_file.then(|| std::fs::read(path).ok()).flatten();
    bytes.map_or_default(|bytes| find_credentials(&encoding_rs::UTF_8.decode(&bytes).0))
}

fn find_credentials(text: &str) -> Vec<(String, String)> {
    let assignments = Vec::from_iter(ASSIGNMENT.captures_iter(text).filter_map(|groups| {
        let mut parts = groups.iter().skip(1).flatten().map(|group| group.as_str());
        parts.next().zip(parts.next())
    }));
    let is_literal_credential = |(name, value): &(&str, &str)| {
        // In `"key": "settings"`, the name alone does not make a credential.
        let is_distinctive =
            is_password_field(name) || !has_only_words(value) || find_formatted_credentials(value).next().is_some();
        is_credential(name, value) && is_distinctive && !value.starts_with(['$', '`', '('])
    };
    // An assignment's name may declare its value public.
    let is_unnamed = |value: &&str| !assignments.iter().any(|(_, assigned_value)| assigned_value.contains(value));
    let unnamed = find_formatted_credentials(text).filter(is_unnamed).map(|value| (UNNAMED_CREDENTIAL, value));
    let named = assignments.iter().copied().filter(is_literal_credential);
    named.chain(unnamed).map(|(name, value)| (name.to_owned(), value.to_owned())).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn credentials_are_found_in_each_syntax() {
        for template in [
            "export PATH=$HOME/bin:$PATH\nexport EXPO_TOKEN='VALUE' # Expo",
            "set -gx EXPO_TOKEN VALUE",
            "keyAlias=upload\r\nstorePassword=VALUE\r\n",
            r#"{"key": "settings", "service": {"apiSecret": "VALUE"}}"#,
            "auth.token = VALUE",
            "extraheader = AUTHORIZATION: bearer VALUE",
            "[remote \"mirror\"]\n\turl = https://dev:VALUE@git.example.test/shop",
        ] {
            let credentials = find_credentials(&template.replace("VALUE", "Made9up8Val7"));
            assert!(
                matches!(&credentials[..], [(_, value)] if value.contains("Made9up8Val7")),
                "{template}: {credentials:?}"
            );
        }
        let text = "export GH_TOKEN=$(gh auth token)\nsdk.dir=/opt/android\nsigningkey = ~/.ssh/id.pub\nEXPO_PUBLIC_MAPS=AIzaMade9up8Val7Made9up8";
        assert_eq!(find_credentials(text), []);
    }
}
