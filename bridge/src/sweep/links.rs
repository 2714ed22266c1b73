//! The links and screen registrations in the app's source text.

use std::sync::LazyLock;

use regex::Regex;
use serde::{Deserialize, Serialize};

use super::sources::{SourceFiles, is_changed};
use super::{Route, Router};

/// A navigation call, property or attribute; its target expression; and the text after that, up to a closing bracket.
static LINK_REGEX: LazyLock<Regex> = LazyLock::new(|| {
    let pattern = r#"(?x)
        (?: (?<call> (?-u:\b)(?:navigate|dismissTo|linkTo|jumpTo|popTo)
                   | (?:[rR]outer|[nN]avigation|[nN]avigator|nav|StackActions)(?:\(\))?\??\.(?:push|replace) ) \(\s*
          | (?-u:\b)(?:href|pathname|route|screen|to|initialRouteName) (?:\s*:\s*|=\{?\s*|\ =\ ) )
        (?<target> (?: "[^"\n]*" | '[^'\n]*' | `[^`\n]*` | [^\n,;(){}<>="'`] )+ )"#;
    Regex::new(pattern).expect("a valid pattern")
});
/// A string literal, or the member of a constant such as `Screens.Help`.
static TARGET_REGEX: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r#""([^"]*)"|'([^']*)'|`([^`]*)`|[A-Z][A-Za-z_]*\.([A-Za-z0-9_]+)"#).expect("a valid pattern")
});
static COMMENT_REGEX: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"(?m)(?:^|[ \t{])(?://.*|/\*(?s:.*?)\*/)").expect("a valid pattern"));
static REGISTRATION_REGEX: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r#"<[A-Za-z.]*Screen\s[^>]*?name=\{?["']([^"']+)["']"#).expect("a valid pattern"));

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Link {
    /// A URL, which may contain `${…}`, or a screen's name.
    pub target: String,
    /// `file:line`.
    pub location: String,
    pub has_parameters: bool,
}

/// A `<Screen name="…">` element.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Registration {
    pub name: String,
    pub file: String,
    pub is_file_changed: bool,
}

/// Keeps the line numbers.
fn strip_comments(text: &str) -> String {
    COMMENT_REGEX
        .replace_all(text, |comment: &regex::Captures<'_>| "\n".repeat(comment[0].matches('\n').count()))
        .into_owned()
}

pub fn find_links(sources: &SourceFiles) -> Vec<Link> {
    let mut links = Vec::new();
    for (path, text) in &sources.0 {
        let text = strip_comments(text);
        for link in LINK_REGEX.captures_iter(&text) {
            let Some(expression) = link.name("target") else { continue };
            let line_number = text[..expression.start()].matches('\n').count() + 1;
            let rest = &text[expression.end()..];
            let has_argument = if link.name("call").is_some() {
                rest.strip_prefix(',').is_some_and(|arguments| !arguments.trim_start().starts_with(')'))
            } else {
                let siblings = rest.split(['}', '>', ';']).next().unwrap_or_default();
                siblings.contains("params") || expression.as_str().ends_with("params")
            };
            let targets = TARGET_REGEX
                .captures_iter(expression.as_str())
                .filter_map(|target| target.iter().skip(1).flatten().next());
            links.extend(targets.map(|target| Link {
                target: target.as_str().to_owned(),
                location: format!("{path}:{line_number}"),
                has_parameters: has_argument || target.as_str().contains('?'),
            }));
        }
    }
    links
}

pub fn find_registrations(sources: &SourceFiles, changed_files: &[String]) -> Vec<Registration> {
    let mut registrations = Vec::new();
    for (path, text) in &sources.0 {
        registrations.extend(REGISTRATION_REGEX.captures_iter(&strip_comments(text)).map(|registration| {
            Registration {
                name: registration[1].to_owned(),
                file: path.clone(),
                is_file_changed: is_changed(path, changed_files),
            }
        }));
    }
    registrations
}

/// Removes the query, groups and a final `index` from an Expo Router path.
pub fn normalize_url(url: &str) -> String {
    let path = url.split(['?', '#']).next().unwrap_or_default();
    let is_omitted =
        |segment: &str| ["", ".", ".."].contains(&segment) || (segment.starts_with('(') && segment.ends_with(')'));
    let mut segments = Vec::from_iter(path.split('/').filter(|segment| !is_omitted(segment)));
    segments.pop_if(|last| *last == "index");
    format!("/{}", segments.join("/"))
}

impl Link {
    pub(super) fn leads_to(&self, route: &Route) -> bool {
        let name = route.format_name();
        if route.router == Router::ReactNavigation {
            return self.target == name;
        }
        let url = normalize_url(&self.target);
        if self.target.starts_with('/') {
            return matches_pattern(&Vec::from_iter(name.split('/')), &Vec::from_iter(url.split('/')));
        }
        // The base of a relative link is not known.
        self.target.starts_with('.') && url != "/" && name.ends_with(&url)
    }
}

fn matches_pattern(pattern: &[&str], segments: &[&str]) -> bool {
    match (pattern, segments) {
        ([], []) => true,
        ([first, ..], [_, ..]) if first.starts_with("[...") => true,
        ([first, pattern @ ..], [segment, segments @ ..]) => {
            (first == segment || (first.starts_with('[') && !segment.is_empty())) && matches_pattern(pattern, segments)
        }
        _ => false,
    }
}
