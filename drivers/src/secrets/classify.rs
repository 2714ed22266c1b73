//! Deciding from a variable's name and value whether it is a secret.

use std::sync::LazyLock;

use regex::Regex;
use serde::{Deserialize, Serialize};

/// A shorter value, such as `true` or a port, would match unrelated text.
const MIN_VALUE_LENGTH: usize = 8;
/// The minimum for a credential that mixes letters and digits.
pub(super) const MIN_CREDENTIAL_LENGTH: usize = 6;
/// The minimum for a part of a value to count as generated.
const MIN_RANDOM_TOKEN_LENGTH: usize = 16;

const COMMON_VALUES: [&str; 6] = ["development", "production", "localhost", "127.0.0.1", "disabled", "undefined"];
const DEFAULT_PASSWORDS: [&str; 12] = [
    "password", "postgres", "pass", "secret", "root", "admin", "guest", "test", "user", "mysql", "required", "optional",
];
const PLACEHOLDER_WORDS: [&str; 7] = ["your", "changeme", "change", "replace", "placeholder", "todo", "xxx"];

/// A segment of a credential's name ends with one of these.
const CREDENTIAL_SUFFIXES: [&str; 12] = [
    "KEY",
    "PASSCODE",
    "TOKEN",
    "SECRET",
    "SECRETS",
    "PASSWORD",
    "PASSWD",
    "PASSPHRASE",
    "CREDENTIAL",
    "CREDENTIALS",
    "WEBHOOK",
    "KEYSTORE",
];
/// Or it equals one of these.
const CREDENTIAL_SEGMENTS: [&str; 14] = [
    "PASS",
    "PWD",
    "PW",
    "PAT",
    "PIN",
    "AUTH",
    "AUTHORIZATION",
    "CREDS",
    "DSN",
    "COOKIE",
    "JWT",
    "SALT",
    "MNEMONIC",
    "BEARER",
];
/// The session tokens of password managers and fastlane.
const CREDENTIAL_PREFIXES: [&str; 3] = ["OP_SESSION", "BW_SESSION", "FASTLANE_SESSION"];
/// A name that ends with one of these describes or locates something, as `TOKEN_URL` and `KEY_ALIAS` do.
const DESCRIPTIVE_SEGMENTS: [&str; 30] = [
    "ALIAS",
    "BRANCH",
    "CHANNEL",
    "DIR",
    "DOMAIN",
    "ENABLED",
    "ENDPOINT",
    "ENV",
    "ENVIRONMENT",
    "FILE",
    "HEADER",
    "HELPER",
    "HOST",
    "LEVEL",
    "LOCALE",
    "METHOD",
    "MODE",
    "NAME",
    "PATH",
    "PORT",
    "PROFILE",
    "PROVIDER",
    "REGION",
    "SCHEME",
    "SLUG",
    "SOCK",
    "TIMEZONE",
    "TYPE",
    "URL",
    "VERSION",
];
/// These name an entry of a key-value store.
const LOOKUP_KEY_SUFFIXES: [&str; 6] =
    ["STORAGE_KEY", "CACHE_KEY", "SESSION_KEY", "QUERY_KEY", "SORT_KEY", "PARTITION_KEY"];
/// A name that ends with one of these, and does not name a credential, holds a setting in any format.
const SETTING_SEGMENTS: [&str; 13] = [
    "ID",
    "IDENTIFIER",
    "NAME",
    "TITLE",
    "SLUG",
    "SCHEME",
    "EMAIL",
    "COLOR",
    "MODEL",
    "TZ",
    "TIMEZONE",
    "VERSION",
    "PACKAGE",
];
/// These end in `PASS` and are no passwords.
const NON_PASSWORD_SUFFIXES: [&str; 3] = ["ASKPASS", "BYPASS", "COMPASS"];

/// Matches a credential by its format. The capture group that participates holds the secret.
pub(super) static CREDENTIAL_FORMAT: LazyLock<Regex> = LazyLock::new(|| {
    let formats = [
        r"(?-u:\b)((?:gh[pousr]_|github_pat_|glpat-|npm_|[sr]k_(?:live|test)_|whsec_|xox[abeprs]-|sntry[su]_|AIza|sk-)[[:word:]-]{16,})",
        r"(?-u:\b)(A[KS]IA[A-Z0-9]{16})",
        r"(?-u:\b)(eyJ[[:word:]-]{8,}\.[[:word:]-]{8,}\.[[:word:]-]*)",
        r"-----BEGIN [A-Z ]*PRIVATE KEY-----([[:word:]\s+/=\\]+)",
        r"(?-u:\b)(?i:bearer|authorization: *basic) +([[:word:].~+/-]{8,}=*)",
        r"://[^\s:/@]*:([^\s/]+)@",
        r"(?i:[;?&](?:password|pwd|accountkey|token|access_token|api_?key|secret|sig)=)([^\s;&]+)",
        r"(?:hooks\.slack\.com/[[:word:]]+|discord(?:app)?\.com/api/webhooks)/([[:word:]/-]+)",
    ];
    Regex::new(&formats.join("|")).expect("the pattern is valid")
});

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Sensitivity {
    /// Too short or too common to identify the variable.
    Plain,
    /// Redacted from output, but source code may contain it.
    Private,
    /// Redacted, and never committed.
    Secret,
}

/// Whether an env file's value is unlikely to occur in unrelated text.
pub fn is_worth_masking(value: &str) -> bool {
    value.len() >= MIN_VALUE_LENGTH && !COMMON_VALUES.contains(&value)
}

/// Whether an inherited variable looks like a credential, by its `name` or by its `value`.
pub fn is_credential(name: &str, value: &str) -> bool {
    let is_flag = ["", "0", "1", "true", "false", "yes", "no", "on", "off"].contains(&value.to_lowercase().as_str());
    let is_named = is_credential_name(name) && !is_flag && !is_path(value);
    let has_generated_key = !is_setting_name(name) && !is_path(value) && split_tokens(value).any(is_generated_key);
    !is_public_name(name) && (is_named || has_generated_key || find_formatted_credentials(value).next().is_some())
}

/// Classifies one line of the value of an env file's variable, or of an inherited credential.
pub fn classify_value(name: &str, value: &str) -> Sensitivity {
    let is_named = is_credential_name(name) && !is_public_name(name);
    let is_long_enough = if is_named { is_distinctive_credential(value) } else { is_worth_masking(value) };
    if !is_long_enough || (!is_named && is_display_text(value)) {
        return Sensitivity::Plain;
    }
    let is_lookup_key = LOOKUP_KEY_SUFFIXES.iter().any(|suffix| name.ends_with(suffix)) && has_only_words(value);
    let is_committable = is_public_name(name)
        || is_placeholder(value)
        || is_path(value)
        || if is_named { is_lookup_key } else { is_configuration(name, value) };
    if is_committable { Sensitivity::Private } else { Sensitivity::Secret }
}

/// Whether `label`, the testID, placeholder or label of a text field, asks for a credential.
pub fn is_password_field(label: &str) -> bool {
    let lowercase_label = label.to_lowercase();
    ["password", "passcode", "passphrase", "passwd", "secret", "token"]
        .iter()
        .any(|word| lowercase_label.contains(word))
        || split_tokens(&lowercase_label).any(|token| ["pass", "pwd", "pin", "otp", "cvv", "cvc"].contains(&token))
}

/// Returns the parts of a secret `value` that are secrets by themselves, such as the password of a URL.
pub(super) fn list_secret_parts(value: &str) -> impl Iterator<Item = &str> {
    let url_tokens = value.split(['/', '?', '&', '=', ':', '@']).filter(|_| value.contains("://"));
    let random_tokens = url_tokens.filter(|token| !token.contains('.') && is_random_token(token));
    find_formatted_credentials(value).chain(random_tokens).filter(|part| is_distinctive_credential(part))
}

/// Returns each credential in `text` that has a known format.
pub(super) fn find_formatted_credentials(text: &str) -> impl Iterator<Item = &str> {
    let captured = CREDENTIAL_FORMAT.captures_iter(text).filter_map(|groups| groups.iter().skip(1).flatten().next());
    // Identifiers such as `npm_config_registry` have the prefix of a token.
    let is_identifier = |value: &str| (value.starts_with("npm_") || value.starts_with("sk-")) && has_only_words(value);
    captured.map(|group| group.as_str()).filter(move |value| !is_identifier(value) && !value.starts_with('$'))
}

/// Whether the credential `value` is unlikely to occur in unrelated text.
pub(super) fn is_distinctive_credential(value: &str) -> bool {
    let is_long_enough =
        is_worth_masking(value) || (value.len() >= MIN_CREDENTIAL_LENGTH && has_letter_and_digit(value));
    is_long_enough && !COMMON_VALUES.contains(&value) && !is_default_password(value)
}

pub(super) fn is_random_token(token: &str) -> bool {
    token.len() >= MIN_RANDOM_TOKEN_LENGTH && !has_only_words(token)
}

/// Whether `token` has the mix of cases and digits of a generated key, unlike a commit id or an identifier.
pub(super) fn is_generated_key(token: &str) -> bool {
    let digit_runs = token.split(|character: char| !character.is_ascii_digit()).filter(|run| !run.is_empty());
    token.len() >= 20
        && token.contains(char::is_uppercase)
        && token.contains(char::is_lowercase)
        && digit_runs.count() >= 3
}

pub(super) fn has_letter_and_digit(value: &str) -> bool {
    value.contains(char::is_alphabetic) && value.contains(|character: char| character.is_ascii_digit())
}

/// Whether `value` consists of words, short numbers and punctuation, as opposed to generated characters.
pub(super) fn has_only_words(value: &str) -> bool {
    split_tokens(value).all(is_word)
}

pub(super) fn is_placeholder(value: &str) -> bool {
    let lowercase_value = value.to_lowercase();
    let is_marker = |token: &str| PLACEHOLDER_WORDS.contains(&token) || token.bytes().all(|byte| byte == b'x');
    let is_marked = split_tokens(&lowercase_value).any(|token| token.len() > 2 && is_marker(token));
    let has_digit = value.contains(|character: char| character.is_ascii_digit());
    !has_digit && ((is_marked && !value.contains("://")) || (value.starts_with('<') && value.ends_with('>')))
}

fn is_default_password(value: &str) -> bool {
    DEFAULT_PASSWORDS.contains(&value.to_lowercase().as_str())
}

fn split_tokens(text: &str) -> impl DoubleEndedIterator<Item = &str> {
    text.split(|character: char| !character.is_alphanumeric()).filter(|token| !token.is_empty())
}

fn is_public_name(name: &str) -> bool {
    let name = name.to_uppercase();
    let has_segment = |segments: &[&str]| split_tokens(&name).any(|segment| segments.contains(&segment));
    has_segment(&["PUBLIC", "PUBLISHABLE"]) && !has_segment(&["SECRET", "PASSWORD", "PRIVATE"])
}

fn is_setting_name(name: &str) -> bool {
    let name = name.to_uppercase();
    !name.contains("SESSION")
        && split_tokens(&name).next_back().is_some_and(|segment| SETTING_SEGMENTS.contains(&segment))
}

fn is_descriptive_name(name: &str) -> bool {
    split_tokens(&name.to_uppercase()).next_back().is_some_and(|segment| DESCRIPTIVE_SEGMENTS.contains(&segment))
}

fn is_credential_name(name: &str) -> bool {
    let name = name.to_uppercase();
    if name == "PWD" || name.starts_with("GIT_CONFIG_KEY_") {
        return false;
    }
    let is_credential_segment = |segment: &str| {
        let segment = segment.trim_end_matches(|character: char| character.is_ascii_digit());
        let is_password =
            segment.ends_with("PASS") && !NON_PASSWORD_SUFFIXES.iter().any(|suffix| segment.ends_with(suffix));
        is_password
            || CREDENTIAL_SEGMENTS.contains(&segment)
            || CREDENTIAL_SUFFIXES.iter().any(|suffix| segment.ends_with(suffix))
    };
    CREDENTIAL_PREFIXES.iter().any(|prefix| name.starts_with(prefix))
        || name.ends_with("HOOK_URL")
        || (split_tokens(&name).any(is_credential_segment) && !is_descriptive_name(&name))
}

/// Whether `token` is a number of at most five digits, or a pronounceable word with at most two digits after it.
fn is_word(token: &str) -> bool {
    let letters = token.trim_end_matches(|character: char| character.is_ascii_digit());
    let digit_count = token.len() - letters.len();
    if letters.is_empty() {
        return digit_count <= 5;
    }
    let uppercase_count = letters.chars().skip(1).filter(|character| character.is_uppercase()).count();
    let has_regular_case = uppercase_count * 4 < letters.len() || !letters.contains(char::is_lowercase);
    let is_vowel = |character: char| "aeiouyAEIOUY".contains(character) || !character.is_ascii();
    digit_count <= 2
        && letters.chars().count() < MIN_RANDOM_TOKEN_LENGTH
        && letters.chars().all(char::is_alphabetic)
        && has_regular_case
        && letters.split(is_vowel).all(|consonants| consonants.len() <= 5)
}

/// Whether `value` is one word or a capitalized phrase, such as an app's name.
fn is_display_text(value: &str) -> bool {
    let is_text = value.chars().all(|character| character.is_alphabetic() || character == ' ');
    is_text && has_only_words(value) && (!value.contains(' ') || value.starts_with(char::is_uppercase))
}

fn is_path(value: &str) -> bool {
    let has_path_prefix = ["/", "./", "../", "~/"].iter().any(|prefix| value.starts_with(prefix));
    // Base64 can start with a slash, but contains no dot.
    has_path_prefix && (value.contains('.') || has_only_words(value))
}

/// Whether `value`, of a variable that is not named as a credential, is an address, a number or a setting.
fn is_configuration(name: &str, value: &str) -> bool {
    if value.len() <= 10 && value.bytes().all(|byte| byte.is_ascii_digit()) {
        return true;
    }
    let Some((_, location)) = value.split_once("://") else {
        let is_host = value.contains('.') && !value.contains(['@', ' ', '=']);
        let is_setting = is_setting_name(name) && find_formatted_credentials(value).next().is_none();
        return is_setting || ((is_host || is_descriptive_name(name)) && has_only_words(value));
    };
    let (authority, path) = location.split_once('/').unwrap_or((location, ""));
    let has_password = find_formatted_credentials(value).any(|password| !is_default_password(password));
    let user_info = authority.rsplit_once('@').map_or("", |(user_info, _)| user_info);
    let is_app_store_id = |token: &str| token.strip_prefix("id").is_some_and(|digits| digits.parse::<u64>().is_ok());
    !has_password
        && has_only_words(user_info)
        && split_tokens(path).all(|token| is_word(token) || is_app_store_id(token))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn assert_classified(assignments: &[&str], expected: Sensitivity) {
        for assignment in assignments {
            let (name, value) = assignment.split_once('=').unwrap();
            assert_eq!(classify_value(name, value), expected, "{assignment}");
        }
    }

    #[test]
    fn an_env_value_is_a_secret_unless_it_is_public_or_a_setting() {
        let secrets = [
            "DATABASE_URL=postgres://app:made-up-123@db.example/app",
            "MONGO_URI=mongodb+srv://app:sunflower@db.example/app",
            "SQL=Server=db.example;User Id=app;Password=sunflower",
            "DB_PASS=hunter2",
            "DB_PASS=sunflower",
            "API_KEY=planted-secret",
            "SLACK_WEBHOOK_URL=https://chat.example/services/alerts",
            "ALERTS=https://chat.example/T0A1B2C3/x7Kq92LmZp",
            "ERRORS=https://3fa85f64571745@errors.example/1",
            "GITHUB_PAT=made-up-1234",
            "SOMETHING=made-up-1234",
            "SEED=abandon ability able about",
            "LOGIN=ann@example.com",
            "PUBLIC_API_SECRET=made-up-1234",
            "SESSION_ID=x7Kq92LmZp",
            "AWS_ACCESS_KEY_ID=x7Kq92LmZp",
            "BLOB=/9j4AAQSkZJRgABAQ+",
        ];
        assert_classified(&secrets, Sensitivity::Secret);
        let committable_values = [
            "EXPO_PUBLIC_MAPS_KEY=a1b2c3d4e5",
            "STRIPE_PUBLISHABLE_KEY=pk_test_a1b2c3d4",
            "API_HOST=api.example.test",
            "API_URL=https://api.example.test:8443/v1/orders",
            "DATABASE_URL=postgres://postgres:postgres@localhost:5432/shop_dev",
            "BUNDLE_ID=com.example.shop",
            "AWS_REGION=eu-west-1",
            "APP_NAME=Shop2Go Mobile",
            "BUNDLE_ID=com.acme.shop2024",
            "SUPPORT_EMAIL=support@example.com",
            "TZ=America/New_York",
            "THEME_COLOR=#FF5733AA",
            "DEFAULT_MODEL=gpt-4o-mini-2024-07-18",
            "STORE_URL=https://apps.apple.com/us/app/acme/id1234567890",
            "EAS_PROJECT_ID=3fa85f64-5717-4562-b3fc-2c963f66afa6",
            "SORT_KEY=createdAt",
            "TIMEOUT_MS=86400000",
            "KEY_FILE=./keys/upload.jks",
            "STORAGE_KEY=user_session",
            "API_KEY=your-api-key-here",
        ];
        assert_classified(&committable_values, Sensitivity::Private);
        let plain_values =
            ["APP_NAME=Checkout", "TITLE=Corner Shop", "PORT=8080", "DB_PASSWORD=password", "A=production"];
        assert_classified(&plain_values, Sensitivity::Plain);
    }

    #[test]
    fn an_inherited_credential_is_recognized_by_name_or_by_value() {
        let is_match =
            |assignment: &str| assignment.split_once('=').is_some_and(|(name, value)| is_credential(name, value));
        for assignment in [
            "EXPO_TOKEN=abc",
            "AWS_ACCESS_KEY_ID=abc",
            "PGPASSWORD=abc",
            "SSHPASS=abc",
            "NODE_URL=https://eth.example/v2/k9Xw2LmQ7vTz4RbN8cYp1HsD",
            "CODEPUSH_DEPLOYMENT=Q7vTz4RbN8cYp1HsDk9Xw2Lm",
            "MYSQL_PWD=abc",
            "npm_config__auth=abc",
            "OP_SESSION_me=abc",
            "DEPLOY_HOOK_URL=https://deploy.example/abc",
            "CACHE=redis://:abc@cache.example",
            "MINE=ghp_a1b2c3d4e5f6g7h8i9j0",
        ] {
            assert!(is_match(assignment), "{assignment}");
        }
        for assignment in [
            "PWD=/tmp/x7Kq92",
            "SSH_AUTH_SOCK=/tmp/ssh-x7Kq92/agent",
            "GIT_ASKPASS=askpass",
            "GIT_CONFIG_KEY_0=safe.directory",
            "XDG_SESSION_ID=c2",
            "MAX_THINKING_TOKENS=8000",
            "CLAUDE_CODE_SKIP_BEDROCK_AUTH=1",
            "GOOGLE_APPLICATION_CREDENTIALS=/home/ann/key.json",
            "EXPO_PUBLIC_KEY=abc",
            "HTTPS_PROXY=http://proxy.example:3128",
            "npm_lifecycle_script=echo $npm_package_config_port",
        ] {
            assert!(!is_match(assignment), "{assignment}");
        }
    }
}
