//! Syntax highlighting, as token classes that the page's style sheet colors.

use std::ops::Range;
use std::sync::LazyLock;

use schemars::JsonSchema;
use serde::Serialize;
use syntect::easy::ScopeRangeIterator;
use syntect::parsing::{ParseState, Scope, ScopeStack, SyntaxReference, SyntaxSet};

/// The grammars' regular expressions can take quadratic time on minified code.
const MAX_LINE_BYTES: usize = 1_000;

#[derive(Debug, Clone, Copy, PartialEq, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum TokenClass {
    Comment,
    Constant,
    Function,
    Keyword,
    Property,
    String,
    Type,
}

static SYNTAXES: LazyLock<SyntaxSet> = LazyLock::new(two_face::syntax::extra_no_newlines);

/// By TextMate scope prefix; the first match applies. `None` resets the class of an enclosing scope.
static SCOPE_CLASSES: LazyLock<Vec<(Scope, Option<TokenClass>)>> = LazyLock::new(|| {
    let rules = [
        ("comment", Some(TokenClass::Comment)),
        ("string", Some(TokenClass::String)),
        ("constant", Some(TokenClass::Constant)),
        ("variable.language", Some(TokenClass::Constant)),
        ("keyword.operator", None),
        ("meta.template.expression", None),
        ("keyword", Some(TokenClass::Keyword)),
        ("storage", Some(TokenClass::Keyword)),
        ("markup.heading", Some(TokenClass::Keyword)),
        ("entity.name.function", Some(TokenClass::Function)),
        ("support.function", Some(TokenClass::Function)),
        ("variable.function", Some(TokenClass::Function)),
        ("entity.other.attribute-name", Some(TokenClass::Property)),
        ("support.type.property-name", Some(TokenClass::Property)),
        ("entity.name", Some(TokenClass::Type)),
        ("support.class", Some(TokenClass::Type)),
        ("support.type", Some(TokenClass::Type)),
    ];
    rules.into_iter().map(|(prefix, class)| (Scope::new(prefix).expect("a valid scope"), class)).collect()
});

fn find_syntax(path: &str) -> Option<&'static SyntaxReference> {
    let file_name = path.rsplit('/').next()?;
    let extension = match file_name.rsplit('.').next()? {
        // React Native allows JSX in each of these.
        "js" | "jsx" | "cjs" | "mjs" => "tsx",
        other => other,
    };
    SYNTAXES.find_syntax_by_extension(file_name).or_else(|| SYNTAXES.find_syntax_by_extension(extension))
}

/// Parses consecutive lines of one file.
pub struct Highlighter {
    parse_state: Option<ParseState>,
    scope_stack: ScopeStack,
}

impl Highlighter {
    pub fn for_path(path: &str) -> Self {
        Self { parse_state: find_syntax(path).map(ParseState::new), scope_stack: ScopeStack::new() }
    }

    /// Returns the classified byte ranges of `line`, which has no line terminator.
    pub fn highlight_line(&mut self, line: &str) -> Vec<(Range<usize>, TokenClass)> {
        let parse_state = self.parse_state.as_mut().filter(|_| line.len() <= MAX_LINE_BYTES);
        let operations = parse_state.and_then(|state| state.parse_line(line, &SYNTAXES).ok()).unwrap_or_default();
        let classify_scope = |scope: &Scope| SCOPE_CLASSES.iter().find(|(prefix, _)| prefix.is_prefix_of(*scope));
        let classify_range = |(range, operation): (Range<usize>, _)| {
            self.scope_stack.apply(operation).ok()?;
            let (_, class) = self.scope_stack.as_slice().iter().rev().find_map(classify_scope)?;
            class.filter(|_| !range.is_empty()).map(|class| (range, class))
        };
        ScopeRangeIterator::new(&operations, line).filter_map(classify_range).collect()
    }
}
