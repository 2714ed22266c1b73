//! Finding credentials in text that a user wrote, such as a reply.

use std::sync::LazyLock;

use regex::Regex;

use super::classify::{
    find_formatted_credentials, has_letter_and_digit, has_only_words, is_credential, is_distinctive_credential,
    is_generated_key, is_placeholder, is_random_token,
};

const VALUE_PATTERN: &str = r#"("[^"\n]+"|'[^'\n]+'|`[^`\n]+`|\S+)"#;

fn compile_pattern(prefix: &str) -> Regex {
    Regex::new(&format!("{prefix}{VALUE_PATTERN}")).expect("the pattern is valid")
}

/// `NAME=value`, with an uppercase name.
static ASSIGNMENT: LazyLock<Regex> = LazyLock::new(|| compile_pattern(r"(?-u:\b)([A-Z][A-Z0-9_]+)="));
/// A value that follows the word for a credential.
static LABELED_VALUE: LazyLock<Regex> = LazyLock::new(|| {
    let label = r"pass(?:word|wd|phrase|code)?|pwd?|secret|credentials?|token|(?:api|access|secret|private|license)[ _-]?key|key";
    compile_pattern(&format!(r#"(?i)(?-u:\b)({label})(?: for \S+)?("?\s*[:=]\s*|(?:\s+(?:is|was|now|to))*:?\s+)"#))
});
/// The value that follows an account, as in `sign in as ann with …` or `ann@example.com / …`.
static LOGIN_VALUE: LazyLock<Regex> = LazyLock::new(|| {
    let account = r"(?-u:\b)(?:sign|log)(?:ged|ed)?[ -]?in(?: as| with| using)?(?: \S+)??|\S+@\S+|(?-u:\b)(?:account|login|credentials|user): \S+";
    compile_pattern(&format!(r"(?i)(?:{account})\s+(?:with|and|using|/)\s+"))
});

/// Removes the quotes around `value`, or the punctuation that ends its sentence.
fn trim_value(value: &str) -> &str {
    let unquoted = ['"', '\'', '`'].iter().find_map(|quote| value.strip_circumfix(*quote, *quote));
    unquoted.unwrap_or_else(|| value.trim_end_matches(['.', ',', ';', ':', ')', '?']))
}

/// Whether `raw_value`, which follows the word "password" and `separator`, is a password that consists of words.
fn is_word_password(separator: &str, raw_value: &str) -> bool {
    // As in "the password is required", "… incorrect" and "… optional".
    const ADJECTIVE_SUFFIXES: [&str; 16] =
        ["ed", "ing", "ble", "ive", "ory", "ary", "ect", "ent", "al", "ly", "id", "ure", "ten", "case", "text", "lete"];
    let value = trim_value(raw_value);
    if raw_value.starts_with(['"', '\'']) {
        // A capitalized phrase is text for the screen.
        return value.starts_with(char::is_lowercase);
    }
    separator.trim() == "is" && !value.contains('-') && !ADJECTIVE_SUFFIXES.iter().any(|suffix| value.ends_with(suffix))
}

/// Returns the credentials in `text`, in no particular order. One that spans lines is returned line by line.
pub(super) fn find_credentials(text: &str) -> Vec<&str> {
    let mut values = Vec::from_iter(find_formatted_credentials(text).flat_map(str::lines).map(str::trim));
    for groups in ASSIGNMENT.captures_iter(text) {
        let value = groups.get(2).map_or("", |group| trim_value(group.as_str()));
        values.extend(is_credential(&groups[1], value).then_some(value));
    }
    for groups in LABELED_VALUE.captures_iter(text) {
        let raw_value = groups.get(3).map_or("", |group| group.as_str());
        let value = trim_value(raw_value);
        let label = groups[1].to_lowercase();
        let is_explicit = groups[2].contains([':', '=']) || raw_value.starts_with(['"', '\'']);
        let is_secret = match label.as_str() {
            // These are also ordinary words, as in "the token gray-500" and "pass 2 props".
            "token" | "pass" => is_random_token(value) || (!groups[2].trim().is_empty() && has_letter_and_digit(value)),
            "key" => is_random_token(value) && value.chars().all(char::is_alphanumeric),
            "password" | "passphrase" if is_word_password(&groups[2], raw_value) => true,
            _ => has_letter_and_digit(value) || !has_only_words(value) || (is_explicit && !value.contains(' ')),
        };
        values.extend(is_secret.then_some(value));
    }
    let login_values = LOGIN_VALUE.captures_iter(text).filter_map(|groups| groups.get(1));
    let is_account = |value: &str| value.split_once('@').is_some_and(|(_, domain)| domain.contains('.'));
    let login_values = login_values.map(|group| trim_value(group.as_str()));
    let is_method = |value: &str| ["oauth2", "auth0"].contains(&value.to_lowercase().as_str());
    values.extend(login_values.filter(|value| has_letter_and_digit(value) && !is_account(value) && !is_method(value)));
    values.extend(
        text.split(|character: char| !character.is_ascii_alphanumeric()).filter(|token| is_generated_key(token)),
    );
    let is_reference = |value: &str| value.starts_with(['$', '[']) || value.contains("process.env");
    values.retain(|value| is_distinctive_credential(value) && !is_placeholder(value) && !is_reference(value));
    values
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn finds_credentials_in_prose() {
        for template in [
            "Sign in as ann@example.com with VALUE, and fix the cart",
            "Log in with VALUE.",
            "Use ann@example.com / VALUE",
            "The password is VALUE.",
            "The password for staging is now 'VALUE'",
            r#"Send {"password": "VALUE"}"#,
            "API key: VALUE",
            "Test account: bob / VALUE",
            "The token is VALUE",
            "Run with DB_PASS=VALUE npm test",
            "Connect to postgres://app:VALUE@db.example/app",
            "Send Authorization: Bearer VALUE",
        ] {
            let text = template.replace("VALUE", "made-up-99");
            assert_eq!(std::collections::BTreeSet::from_iter(find_credentials(&text)), ["made-up-99"].into(), "{text}");
        }
        assert_eq!(find_credentials("The password is sunflowerfield"), ["sunflowerfield"]);
        assert_eq!(find_credentials("Use password 'blue horse staple' there"), ["blue horse staple"]);
        assert_eq!(find_credentials("Use this key 9c1f07be44d2483aa0c5 for it"), ["9c1f07be44d2483aa0c5"]);
        assert_eq!(find_credentials("Try x7Kq92LmZp4TbW8sNc3RvY instead"), ["x7Kq92LmZp4TbW8sNc3RvY"]);
    }

    #[test]
    fn ordinary_instructions_contain_no_credential() {
        for text in [
            "Make the password field 16px high; the password is required.",
            "Use the token gray-500, and pass item-12 as the key",
            "Revert 998557d3f1c2b4a5968778695a4b3c2d1e0f9a8b in useCheckoutScreenV2Layout",
            "Sign in with Google, or log in with OAuth2, or sign in with ann2@example.com",
            "Read API_KEY=$API_KEY, with secret: process.env.SECRET",
            "When the password is incorrect, or the password is case-sensitive, label the password 'Try again'",
            "Set the testID to password-input2",
        ] {
            assert_eq!(find_credentials(text), [""; 0], "{text}");
        }
    }
}
