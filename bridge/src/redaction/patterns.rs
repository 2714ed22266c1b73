//! Locating the credentials in a text, by their format or by their key name.

use std::ops::Range;
use std::sync::LazyLock;

use regex::Regex;

/// How the names of credentials end. The probe uses it too, so it is also valid JavaScript.
pub const SENSITIVE_SUFFIX_PATTERN: &str = "(?:pass(?:word|wd|phrase|code)|secret|token|authorization|cookie|credential|signature|\
     jwt|(?:api|access|private|secret|subscription|functions|auth)[-_]?key|session[-_]?id|\
     (?:\\b|_)(?:auth|pin|pwd|sig|otp|cvv|cvc))";

/// Follows a text that was shortened after it was redacted.
pub const TRUNCATION_MARKER: &str = "… (cut from ";

fn compile_regex(pattern: &str) -> Regex {
    regex::RegexBuilder::new(pattern).unicode(false).build().expect("a valid pattern")
}

static CREDENTIAL_NAME_REGEX: LazyLock<Regex> = LazyLock::new(|| {
    compile_regex(&format!(
        r#"(?i)(?:{SENSITIVE_SUFFIX_PATTERN}\\*["']? ?[:=][ \t]*|[?&](?:key|code)=|<[\w:]*{SENSITIVE_SUFFIX_PATTERN}>)"#
    ))
});

/// Matches probable credentials: the token after a credential name, as in a log line or a pair, and the entire content
/// of an array or object with a credential name.
static ADJACENT_VALUE_REGEXES: LazyLock<[Regex; 2]> = LazyLock::new(|| {
    [
        format!(r#"(?i){SENSITIVE_SUFFIX_PATTERN}s?(?:[ \t"'\\,:=>\[]|->|\b(?:is|value)\b){{1,20}}({TOKEN_PATTERN})"#),
        r#"(?i)(?:token|credential|secret|(?:api|access)[-_]?key)s?\\*["']? ?: ?[{\[]([ -Z\\^-z|~\n]*)"#.to_owned(),
    ]
    .map(|pattern| compile_regex(&pattern))
});

const TOKEN_PATTERN: &str = r"[\w+][\w.~+/-]{7,}=*";
static TOKEN_REGEX: LazyLock<Regex> = LazyLock::new(|| compile_regex(TOKEN_PATTERN));
static DATE_REGEX: LazyLock<Regex> = LazyLock::new(|| compile_regex(r"^\d{4}-\d\d-\d\dT"));

static CREDENTIAL_FORMAT_REGEXES: LazyLock<[(&str, Regex); 4]> = LazyLock::new(|| {
    [
        ("jwt", r"(eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*)"),
        ("auth", r"\b(?:[Bb]earer|Basic|Digest) +([\w.~+/-]{8,}=*)"),
        ("password", r"://[\w.~%-]*:([\w.~%!$&*+,;=-]+)@"),
        (
            "key",
            concat!(
                r"(\b(?:gh[pousr]_|github_pat_|[sr]k_(?:live|test)_|whsec_|xox[abeprs]-|AIza|sk-)[\w-]{16,}",
                r"|\bA[KS]IA[A-Z0-9]{16}|-----BEGIN [A-Z ]*PRIVATE KEY-----[\w\s+/=\\]+)"
            ),
        ),
    ]
    .map(|(kind, pattern)| (kind, compile_regex(pattern)))
});

static REDACTION_MARKER_REGEX: LazyLock<Regex> =
    LazyLock::new(|| compile_regex(r"\[(?:secret:[\w.:#-]+|redacted|hidden[\w, ]*)\]"));

pub struct CredentialMatch {
    pub kind: &'static str,
    pub range: Range<usize>,
}

/// Returns the ranges of existing redaction markers.
pub fn find_markers(text: &str) -> impl Iterator<Item = Range<usize>> {
    REDACTION_MARKER_REGEX.find_iter(text).map(|marker| marker.range())
}

/// Whether `value` is unlikely to be an ordinary word, so that it can be redacted wherever it occurs.
pub fn is_token_like(value: &str) -> bool {
    let has_letters_and_digits = value.contains(|c: char| c.is_ascii_digit()) && value.contains(char::is_alphabetic);
    value.len() >= 8 && (has_letters_and_digits || (value.len() >= 20 && !value.contains(' ')))
}

pub fn find_credentials(text: &str) -> Vec<CredentialMatch> {
    let mut matches: Vec<CredentialMatch> =
        CREDENTIAL_NAME_REGEX.find_iter(text).filter_map(|name| find_value_after_name(text, name)).collect();
    for (kind, regex) in CREDENTIAL_FORMAT_REGEXES.iter() {
        let values = regex.captures_iter(text).filter_map(|groups| groups.get(1));
        // "Basic information" is prose.
        let values = values.filter(|value| *kind != "auth" || is_token_like(value.as_str()));
        matches.extend(values.map(|value| CredentialMatch { kind, range: value.range() }));
    }
    matches.extend(find_adjacent_values(text));
    matches
}

/// Matches only tokens that mix letters and digits, excluding keys, calls and dates.
fn find_adjacent_values(text: &str) -> impl Iterator<Item = CredentialMatch> {
    let is_credential_context = |groups: &regex::Captures<'_>| {
        let matched_text = &groups[0];
        let before = &text[..groups.get_match().start()];
        !is_cursor(before) && !before.ends_with('[') && !matched_text.contains("[secret:")
    };
    let candidates =
        ADJACENT_VALUE_REGEXES.iter().flat_map(|pattern| pattern.captures_iter(text)).filter(is_credential_context);
    let token_ranges = candidates.filter_map(|groups| groups.get(1)).flat_map(|part| {
        TOKEN_REGEX.find_iter(part.as_str()).map(move |word| part.start() + word.start()..part.start() + word.end())
    });
    let is_value = |range: &Range<usize>| {
        let word = &text[range.clone()];
        let after = text[range.end..].trim_start_matches(['\\', '"', '\'']);
        let has_digit = word.contains(|c: char| c.is_ascii_digit());
        has_digit && is_token_like(word) && !DATE_REGEX.is_match(word) && !after.starts_with([':', '('])
    };
    token_ranges.filter(is_value).map(|range| CredentialMatch { kind: "token", range })
}

/// Whether the name after `before` is that of a pagination token.
fn is_cursor(before: &str) -> bool {
    ["page", "Page", "page_"].iter().any(|prefix| before.ends_with(prefix))
}

/// The value that follows a credential's name.
fn find_value_after_name(text: &str, name: regex::Match<'_>) -> Option<CredentialMatch> {
    let word = name.as_str().to_ascii_lowercase();
    let before = &text[..name.start()];
    let is_arrow = word.ends_with('=') && text[name.end()..].starts_with('>');
    if is_cursor(before) || is_arrow || (word == "secret:" && before.ends_with('[')) {
        return None;
    }
    let kinds = [("authorization", "auth"), ("cookie", "cookie"), ("pass", "password"), ("key", "key")];
    let kind = kinds.iter().find(|(part, _)| word.contains(part)).map_or("token", |(_, kind)| kind);
    let line = text[name.end()..].split('\n').next()?.split(TRUNCATION_MARKER).next()?;
    let content = find_quoted_range(line).or_else(|| {
        // `token = read()` is source code.
        let terminators: &[char] = match kind {
            _ if word.ends_with("= ") || line.starts_with(['{', '[']) => return None,
            "auth" | "cookie" if word.contains(':') => &['"', '\\', '}'],
            _ => &[' ', '\t', '&', '"', '\'', ',', ';', ')', '}', ']', '<', '\\'],
        };
        Some(0..line.find(terminators).unwrap_or(line.len()))
    })?;
    let value = line[content.clone()].trim_end();
    let secret = ["Bearer ", "bearer ", "Basic ", "Token "].iter().find_map(|scheme| value.strip_prefix(scheme));
    let secret = secret.unwrap_or(value);
    let end = name.end() + content.start + value.len();
    let is_placeholder = ["", "null", "undefined", "true", "false", "Bearer"].contains(&secret);
    (!is_placeholder).then(|| CredentialMatch { kind, range: end - secret.len()..end })
}

/// The inside of the string that `line` starts with, at any depth of JSON within JSON.
fn find_quoted_range(line: &str) -> Option<Range<usize>> {
    let without_bracket = line.strip_prefix('[').unwrap_or(line);
    let escape_count = without_bracket.len() - without_bracket.trim_start_matches('\\').len();
    let quote = without_bracket[escape_count..].chars().next().filter(|c| ['"', '\''].contains(c))?;
    let start = line.len() - without_bracket.len() + escape_count + 1;
    let is_closing_quote = |offset: &usize| {
        let content = &line[start..*offset];
        (content.len() - content.trim_end_matches('\\').len()) % (2 * escape_count + 2) == escape_count
    };
    let end = line[start..].match_indices(quote).map(|(offset, _)| start + offset).find(is_closing_quote);
    Some(start..end.map_or(line.len(), |end| end - escape_count))
}
