//! kubectl's JSONPath templates, as a thin layer over standard JSONPath.

use std::str::FromStr;

use anyhow::{Context, Error, Result, anyhow, ensure};
use serde_json::Value;
use serde_json_path::JsonPath;

/// Text with `{.a.b}` lookups, `{"\n"}` literals and `{range .items[*]}…{end}` loops in it.
#[derive(Debug, Clone)]
pub struct Template(Vec<Part>);

#[derive(Debug, Clone)]
enum Part {
    Text(String),
    Lookup(JsonPath),
    Range(JsonPath, Template),
}

impl FromStr for Template {
    type Err = Error;

    fn from_str(template: &str) -> Result<Self> {
        let mut parts = Vec::new();
        let mut open_ranges = Vec::new();
        let mut rest = template;
        while let Some((text, after)) = rest.split_once('{') {
            let mut is_quoted = false;
            let is_closing_brace = |c: char| {
                is_quoted ^= c == '"';
                c == '}' && !is_quoted
            };
            let (expression, after) =
                after.split_once(is_closing_brace).with_context(|| format!("{template} lacks a closing brace"))?;
            parts.push(Part::Text(text.to_owned()));
            let expression = expression.trim();
            if let Some(range_path) = expression.strip_prefix("range ") {
                open_ranges.push((parse_path(range_path)?, std::mem::take(&mut parts)));
            } else if expression == "end" {
                let (range_path, outer) = open_ranges.pop().context("{end} has no {range}")?;
                let body = Self(std::mem::replace(&mut parts, outer));
                parts.push(Part::Range(range_path, body));
            } else {
                let literal =
                    serde_json::from_str(&expression.replace('\'', "\"")).or(serde_json::from_str(expression));
                parts.push(literal.map(Part::Text).or_else(|_| parse_path(expression).map(Part::Lookup))?);
            }
            rest = after;
        }
        ensure!(open_ranges.is_empty(), "{{range}} has no {{end}}");
        parts.push(Part::Text(rest.to_owned()));
        Ok(Self(parts))
    }
}

/// kubectl allows any character in a name, and `\.` for a dot; standard JSONPath requires brackets for those.
fn parse_path(expression: &str) -> Result<JsonPath> {
    let mut standard_path = "$".to_owned();
    let mut rest = expression.trim().trim_start_matches(['$', '@']);
    while !rest.is_empty() {
        let (dots, after) = rest.split_at(rest.len() - rest.trim_start_matches('.').len());
        standard_path += if dots.len() > 1 { ".." } else { "" };
        let mut depth = 0;
        let mut is_escaped = false;
        let is_segment_end = |c: char| {
            let is_end = depth == 0 && !is_escaped && ".[".contains(c);
            depth = depth + i32::from(c == '[') - i32::from(c == ']');
            is_escaped = c == '\\';
            is_end
        };
        let end = after.match_indices(is_segment_end).map(|(index, _)| index).find(|index| *index > 0);
        let segment;
        (segment, rest) = after.split_at(end.unwrap_or(after.len()));
        standard_path += &match segment {
            "" => String::new(),
            "*" => "[*]".to_owned(),
            _ if segment.starts_with('[') => segment.replace("\\.", "."),
            name => format!("[{}]", Value::from(name.replace("\\.", "."))),
        };
    }
    JsonPath::parse(&standard_path).map_err(|_| anyhow!("{{{expression}}} is not a path such as {{.status.phase}}"))
}

impl Template {
    /// One lookup, with or without its braces and first dot.
    pub fn from_field(text: &str) -> Result<Self> {
        Ok(Self(vec![Part::Lookup(parse_path(text.trim_start_matches('{').trim_end_matches('}'))?)]))
    }

    /// Returns the values that the template's lookups match in `document`, as text.
    pub fn query_strings(&self, document: &Value) -> Vec<String> {
        self.query_values(document).map(format_value).collect()
    }

    pub(crate) fn query_first(&self, document: &Value) -> Value {
        self.query_values(document).next().cloned().unwrap_or_default()
    }

    fn query_values<'a>(&'a self, document: &'a Value) -> impl Iterator<Item = &'a Value> {
        self.0
            .iter()
            .flat_map(move |part| if let Part::Lookup(path) = part { path.query(document).all() } else { Vec::new() })
    }

    pub fn render(&self, document: &Value) -> String {
        let render = |part: &Part| match part {
            Part::Text(text) => text.clone(),
            Part::Lookup(path) => path.query(document).into_iter().map(format_value).collect::<Vec<_>>().join(" "),
            Part::Range(range_path, body) => {
                range_path.query(document).into_iter().map(|item| body.render(item)).collect()
            }
        };
        self.0.iter().map(render).collect()
    }
}

fn format_value(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), String::from)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn templates_match_kubectl_behavior() {
        let document =
            serde_json::json!({"items": [{"n": "a", "m": {"x.y/z-1": 1}}, {"n": "b", "c": [{"t": "T.x", "s": true}]}]});
        for (template, expected) in [
            ("{.items[*].n}", "a b"),
            ("{..n}!", "a b!"),
            (r#"{range .items[*]}{.n}{"}\n"}{end}"#, "a}\nb}\n"),
            (r"{range .items[*]}{range .c[*]}{@.s}{end}{'\t'}{end}", "\ttrue\t"),
            (r"{.items[0].m.x\.y/z-1} {$.items[0].m['x\.y/z-1']}", "1 1"),
            (r#"{.items[-1:].c[?(@.t=="T.x")].s}"#, "true"),
            ("{.missing}", ""),
        ] {
            assert_eq!(template.parse::<Template>().unwrap().render(&document), expected, "{template}");
        }
        for invalid_template in ["{.a", "{range .a}", "{end}", "{.a[}"] {
            assert!(invalid_template.parse::<Template>().is_err(), "{invalid_template}");
        }
    }
}
