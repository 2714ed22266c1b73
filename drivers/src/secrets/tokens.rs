//! Recognizing the tokens of well-known services, and private keys, by their format alone. A match stops a commit, so
//! each format is strict, and keys that are meant to be public, such as Firebase's and Stripe's publishable ones, are absent.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use memchr::memmem;
use regex::bytes::{Regex, RegexBuilder};

/// The most bytes after a prefix that a pattern reads.
const MAX_TOKEN_BYTES: usize = 1000;
/// A generated token has at least this many different characters.
const MIN_DISTINCT_CHARACTERS: usize = 10;
/// In lowercase: the marks of a placeholder, and the distinctive parts of the tokens in GitHub's documentation.
const EXAMPLE_MARKERS: [&str; 9] = [
    "example",
    "xxxxx",
    "000000000",
    "placeholder",
    "dummy",
    "redacted",
    "your",
    "16c7e42f292c6912e7710c838347ae178b4a",
    "1b4a2e77838347a7e420ce178f2e7c6912e1",
];

/// A name, the literal prefixes, and the pattern of what follows them. If it has a group, that is the secret.
const FORMATS: [(&str, &[&str], &str); 22] = [
    ("GITHUB_TOKEN", &["ghp_", "gho_", "ghu_", "ghs_", "ghr_"], r"[[:alnum:]]{36,}"),
    ("GITHUB_TOKEN", &["github_pat_"], r"\w{50,}"),
    ("GITLAB_TOKEN", &["glpat-"], r"[\w-]{20,}"),
    ("AWS_KEY", &["AKIA", "ASIA"], r"[A-Z0-9]{16}(?:$|\b)"),
    (
        "AWS_KEY",
        &["ecret_access_key", "ECRET_ACCESS_KEY", "ecretAccessKey"],
        r#"["' :=]+([[:alnum:]/+]{40})(?:["'\s]|$)"#,
    ),
    ("STRIPE_KEY", &["sk_live_", "rk_live_"], r"[[:alnum:]]{24,}"),
    // The sample keys in Stripe's documentation are shorter.
    ("STRIPE_KEY", &["sk_test_", "rk_test_"], r"[[:alnum:]]{40,}"),
    ("STRIPE_KEY", &["whsec_"], r"[[:alnum:]]{32,}"),
    ("SLACK_TOKEN", &["xoxb-", "xoxp-", "xoxa-", "xoxr-", "xoxs-", "xoxe-", "xapp-"], r"\d+-[[:alnum:]-]{20,}"),
    ("SLACK_TOKEN", &["hooks.slack.com/services/"], r"T\w+/B\w+/[[:alnum:]]{24}"),
    ("ANTHROPIC_KEY", &["sk-ant-"], r"[a-z]+\d\d-[\w-]{32,}"),
    ("OPENAI_KEY", &["sk-proj-", "sk-svcacct-", "sk-admin-"], r"[\w-]{40,}"),
    ("OPENAI_KEY", &["sk-"], r"(?:or-v1-[[:xdigit:]]{64}|[[:alnum:]]{48}(?:$|\b))"),
    ("NPM_TOKEN", &["npm_"], r"[[:alnum:]]{36}(?:$|\b)"),
    ("GOOGLE_SECRET", &["GOCSPX-"], r"[\w-]{28}"),
    ("SENDGRID_KEY", &["SG."], r"[\w-]{22}\.[\w-]{43}"),
    ("SENTRY_TOKEN", &["sntrys_", "sntryu_"], r"[\w+/=]{60,}"),
    ("SUPABASE_KEY", &["sb_secret_", "sbp_"], r"[\w-]{30,}"),
    ("SHOPIFY_TOKEN", &["shpat_", "shpss_"], r"[[:xdigit:]]{32}"),
    ("MAPBOX_TOKEN", &["sk.eyJ"], r"[\w-]{30,}\.[\w-]{20,}"),
    ("HUGGING_FACE_TOKEN", &["hf_"], r"[[:alpha:]]{34}(?:$|\b)"),
    // The secret is the body's second line if it has one, since the first is equal in all Ed25519 keys of OpenSSH.
    (
        "PRIVATE_KEY",
        &[" PRIVATE KEY-----", " PRIVATE KEY BLOCK-----"],
        r#"(?:\\+[nr]|[\s"'`+,])*(?:[[:alnum:]+/]{40,}(?:\\+[nr]|[\s"'`+,])+)?([[:alnum:]+/]{40,})"#,
    ),
];

static FINDERS: LazyLock<Vec<(usize, memmem::Finder<'static>)>> = LazyLock::new(|| {
    let prefixes = FORMATS.iter().enumerate().flat_map(|(index, format)| format.1.iter().map(move |it| (index, *it)));
    prefixes.map(|(index, prefix)| (index, memmem::Finder::new(prefix))).collect()
});
/// Compiled on first use, since most changes contain no prefix.
static PATTERNS: [std::sync::OnceLock<Regex>; FORMATS.len()] = [const { std::sync::OnceLock::new() }; FORMATS.len()];

fn get_pattern(format_index: usize) -> &'static Regex {
    PATTERNS[format_index].get_or_init(|| {
        let pattern = format!("^(?:{})", FORMATS[format_index].2);
        RegexBuilder::new(&pattern).unicode(false).build().expect("the pattern is a constant")
    })
}

fn is_example(token: &str, generated_part: &str) -> bool {
    let lowercase_token = token.to_lowercase();
    EXAMPLE_MARKERS.iter().any(|marker| lowercase_token.contains(marker))
        || BTreeSet::from_iter(generated_part.bytes()).len() < MIN_DISTINCT_CHARACTERS
}

/// Whether the token whose prefix follows `before` starts there, and not inside a word or inside Base64.
fn is_token_start(before: &[u8], prefix: &[u8]) -> bool {
    let is_keyword = prefix.eq_ignore_ascii_case(b"ecret_access_key") || prefix == b"ecretAccessKey";
    match before {
        _ if prefix.starts_with(b" ") => !before.ends_with(b"ENCRYPTED"),
        [] | [.., b'\\', b'n' | b't'] => true,
        [.., previous] => is_keyword || !(previous.is_ascii_alphanumeric() || b"_-+".contains(previous)),
    }
}

/// Returns the name and the value of each token in `bytes`. A name is `DETECTED_` and the kind of the token.
pub fn find_tokens(bytes: &[u8]) -> Vec<(String, String)> {
    let mut tokens = Vec::new();
    for (format_index, finder) in FINDERS.iter() {
        for offset in finder.find_iter(bytes).filter(|offset| is_token_start(&bytes[..*offset], finder.needle())) {
            let body_offset = offset + finder.needle().len();
            let remainder = &bytes[body_offset..bytes.len().min(body_offset + MAX_TOKEN_BYTES)];
            let Some(groups) = get_pattern(*format_index).captures(remainder) else { continue };
            let generated_part = String::from_utf8_lossy(groups.get(1).map_or(&groups[0], |group| group.as_bytes()));
            let prefix = if groups.len() > 1 { "".into() } else { String::from_utf8_lossy(finder.needle()) };
            let token = format!("{prefix}{generated_part}");
            if !is_example(&token, &generated_part) {
                tokens.push((format!("DETECTED_{}", FORMATS[*format_index].0), token));
            }
        }
    }
    tokens
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Replaces each `{N}` in `template` with N made-up characters.
    fn expand_template(template: &str) -> String {
        let generate_text = |groups: &regex::Captures<'_>| {
            let length = groups[1].parse().unwrap();
            String::from_iter("K9XW2LMQ7VTZ4RBNc8yp1hsd".chars().cycle().take(length))
        };
        regex::Regex::new(r"\{(\d+)\}").unwrap().replace_all(template, generate_text).into_owned()
    }

    #[test]
    fn well_known_formats_are_detected() {
        for (template, expected) in [
            ("token: 'ghp_{36}'", "GITHUB_TOKEN"),
            ("https://x:github_pat_{22}_{59}@github.com", "GITHUB_TOKEN"),
            ("AKIA{16}", "AWS_KEY"),
            ("aws_secret_access_key = {40}\n", "AWS_KEY"),
            ("Stripe(\"sk_live_{24}\")", "STRIPE_KEY"),
            ("sk_test_51{97}", "STRIPE_KEY"),
            ("xoxb-1234567890-1234567890123-{24}", "SLACK_TOKEN"),
            ("https://hooks.slack.com/services/T0A1B2/B0A1B2/{24}", "SLACK_TOKEN"),
            ("KEY=sk-ant-api03-{93}AA", "ANTHROPIC_KEY"),
            ("Bearer sk-proj-{120}", "OPENAI_KEY"),
            ("sk-{48}", "OPENAI_KEY"),
            (":_authToken=npm_{36}\n", "NPM_TOKEN"),
            ("-----BEGIN OPENSSH PRIVATE KEY-----\r\n{70}\r\n{70}\r\n", "PRIVATE_KEY"),
            (r#"{"private_key": "-----BEGIN PRIVATE KEY-----\n{64}\n-----END PRIVATE KEY-----\n"}"#, "PRIVATE_KEY"),
        ] {
            let text = expand_template(template);
            let tokens = find_tokens(text.as_bytes());
            assert_eq!(Vec::from_iter(tokens.iter().map(|(name, _)| &name[9..])), [expected], "{text}");
            assert!(text.contains(&tokens[0].1), "{tokens:?}");
        }
    }

    #[test]
    fn examples_public_keys_and_identifiers_are_not_detected() {
        for template in [
            "AKIAIOSFODNN7EXAMPLE aws_secret_access_key=wJalrXUtnFEMI/K7MDENG/bPxRfiCYEXAMPLEKEY",
            "ghp_xxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxx gho_16C7e42F292c6912E7710c838347Ae178B4a",
            "sk_test_{24} pk_live_{99} AIza{35} pk.eyJ{60}.{22}",
            "https://hooks.slack.com/services/T00000000/B00000000/XXXXXXXXXXXXXXXXXXXXXXXX",
            "sk-ant-api03-your-key-goes-here-your-key-goes-here xoxb-your-bot-token-goes-here",
            "npm_config_registry task-{48} sha512-{10}AKIA{16}{10} sk-fading-circle-with-a-very-long-class-name-for-css",
            "-----BEGIN PUBLIC KEY-----\n{64}\n-----BEGIN CERTIFICATE-----\n{64}\n",
            "-----BEGIN ENCRYPTED PRIVATE KEY-----\n{64}\n",
            "pem.replace('-----BEGIN PRIVATE KEY-----', '')",
        ] {
            let text = expand_template(template);
            assert_eq!(find_tokens(text.as_bytes()), [], "{text}");
        }
    }
}
