//! Extracts the assertions of a test file, in a form that formatting does not change.

use std::sync::LazyLock;

use regex::Regex;

/// The first identifier of an assertion, in JavaScript, Dart, Swift, Kotlin, Java and Python.
static ASSERTION_START: LazyLock<Regex> = LazyLock::new(|| {
    let pattern = concat!(
        r"(?:^|[^.$[:word:]]|(?:self|Assert|Assertions|t)\.)",
        r"(expect(?:Later)?|assert[[:word:]]*|XCT(?:Assert[[:word:]]*|Unwrap|Fail)|verify)[ (.]"
    );
    Regex::new(pattern).expect("the pattern is a constant")
});

/// Returns the length of the calls and member accesses at the start of `code`.
fn measure_expression(code: &str) -> usize {
    let mut depth = 0_usize;
    let mut quote = None;
    let mut is_escaped = false;
    for (offset, character) in code.char_indices() {
        match (quote, character) {
            (Some(_), _) if is_escaped => is_escaped = false,
            (Some(_), '\\') => is_escaped = true,
            // An apostrophe in JSX or in a regular expression starts no string.
            (Some('"' | '\''), '\n') => quote = None,
            (Some(opening), _) => quote = (character != opening).then_some(opening),
            (None, '"' | '\'' | '`') => quote = Some(character),
            (None, '(' | '[' | '{') => depth += 1,
            (None, ')' | ']' | '}' | ',') if depth == 0 => return offset,
            (None, ')' | ']' | '}') => depth -= 1,
            (None, ';' | '\n') if depth == 0 && !code[offset..].trim_start().starts_with('.') => return offset,
            (None, '/') if depth == 0 && code[offset..].starts_with("//") => return offset,
            (None, _) => {}
        }
    }
    code.len()
}

/// Removes what a formatter changes: white space, the kind of quotes, semicolons and trailing commas.
pub(super) fn normalize_code(code: &str) -> String {
    let characters = code.chars().filter(|character| !character.is_whitespace() && !"\\;".contains(*character));
    let text = String::from_iter(characters).replace(['\'', '`'], "\"");
    text.replace(",)", ")").replace(",]", "]").replace(",}", "}")
}

pub(super) struct Assertion {
    pub source: String,
    pub normalized: String,
}

/// `code` must have no comments.
pub(super) fn list_assertions(code: &str) -> Vec<Assertion> {
    let is_import = |offset: usize| {
        let line = code[..offset].rsplit('\n').next().unwrap_or_default().trim_start();
        ["import ", "const ", "let ", "var ", "from "].iter().any(|keyword| line.starts_with(keyword))
            && !line.contains('=')
    };
    let starts = ASSERTION_START.captures_iter(code).filter_map(|groups| groups.get(1)).map(|group| group.start());
    let is_in_string = |offset: usize| {
        let line = code[..offset].rsplit('\n').next().unwrap_or_default();
        ['"', '\'', '`'].iter().any(|quote| line.matches(*quote).count() % 2 == 1)
    };
    let sources = starts
        .filter(|offset| !is_import(*offset) && !is_in_string(*offset))
        .map(|offset| code[offset..offset + measure_expression(&code[offset..])].trim());
    sources.map(|source| Assertion { source: source.to_owned(), normalized: normalize_code(source) }).collect()
}
