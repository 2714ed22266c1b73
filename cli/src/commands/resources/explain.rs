//! A kind's schema, in kubectl's layout.

use std::fmt::Write;
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::Args;
use execbro_client::find_kind;
use execbro_resources::find_closest_match;
use serde_json::Value;

use crate::output::print;

#[derive(Args)]
pub struct ExplainArgs {
    /// A type or one of its fields, such as task.spec.agent
    #[arg(value_name = "TYPE[.FIELD...]")]
    path: String,
    /// Show the fields of fields, without their descriptions
    #[arg(long)]
    recursive: bool,
}

pub fn run_explain(arguments: &ExplainArgs) -> Result<ExitCode> {
    let path = arguments.path.replacen(".execbro.dev", "", 1);
    let mut names = path.split('.').filter(|name| !name.is_empty());
    let kind = find_kind(names.next().unwrap_or_default())?;
    let root = kind.schema().to_value();
    let mut schema = &root;
    let mut field = None;
    for name in names {
        let candidates = get_sorted_fields(schema);
        let suggestion = find_closest_match(name, candidates.iter().map(|(candidates, _)| candidates.as_str()));
        let hint = suggestion.map_or_default(|suggestion| format!("; did you mean {suggestion:?}?"));
        schema = candidates
            .iter()
            .find(|(candidates, _)| *candidates == name)
            .with_context(|| format!("field {name:?} does not exist{hint}"))?
            .1;
        field = Some(name);
    }
    let mut output = format!("GROUP:      execbro.dev\nKIND:       {}\nVERSION:    v1alpha1\n\n", kind.name);
    if let Some(name) = field {
        writeln!(output, "FIELD: {name} <{}>", format_type(schema))?;
        let enum_values = list_enum_values(schema);
        output.extend((!enum_values.is_empty()).then(|| format!("ENUM:\n    {}\n", enum_values.join("\n    "))));
        output.push('\n');
    }
    writeln!(output, "DESCRIPTION:\n{}", format_description(schema))?;
    if !get_sorted_fields(schema).is_empty() {
        output += "FIELDS:\n";
        list_fields(&mut output, schema, 1, arguments.recursive)?;
    }
    print(output.trim_end())?;
    Ok(ExitCode::SUCCESS)
}

fn list_fields(output: &mut String, schema: &Value, depth: usize, recursive: bool) -> Result<()> {
    for (name, field) in get_sorted_fields(schema) {
        let is_required = get_element_schema(schema)["required"]
            .as_array()
            .is_some_and(|required| required.contains(&name.as_str().into()));
        let indent = "  ".repeat(depth);
        writeln!(output, "{indent}{name}\t<{}>{}", format_type(field), if is_required { " -required-" } else { "" })?;
        let enum_values = list_enum_values(field);
        output.extend((!enum_values.is_empty()).then(|| format!("{indent}enum: {}\n", enum_values.join(", "))));
        if recursive {
            list_fields(output, field, depth + 1, true)?;
        } else {
            writeln!(output, "{}", format_description(field))?;
        }
    }
    Ok(())
}

fn format_description(schema: &Value) -> String {
    schema["description"].as_str().unwrap_or_default().lines().map(|line| format!("    {line}\n")).collect()
}

/// Returns `schema` without its `null` alternative.
fn unwrap_nullable(schema: &Value) -> &Value {
    schema.pointer("/anyOf/0").unwrap_or(schema)
}

/// Returns the item schema of an array, and otherwise `schema`.
fn get_element_schema(schema: &Value) -> &Value {
    unwrap_nullable(schema).get("items").map_or(unwrap_nullable(schema), unwrap_nullable)
}

fn get_sorted_fields(schema: &Value) -> Vec<(&String, &Value)> {
    let mut fields = Vec::from_iter(get_element_schema(schema)["properties"].as_object().into_iter().flatten());
    fields.sort_by_key(|(name, _)| *name);
    fields
}

fn list_enum_values(schema: &Value) -> Vec<&str> {
    let schema = get_element_schema(schema);
    let direct_values =
        schema["enum"].as_array().into_iter().flatten().chain(schema.get("const")).filter_map(Value::as_str);
    direct_values.chain(schema["oneOf"].as_array().into_iter().flatten().flat_map(list_enum_values)).collect()
}

fn format_type(schema: &Value) -> String {
    let schema = unwrap_nullable(schema);
    let name = schema["type"].as_str().or(schema["type"][0].as_str());
    match (name, &schema["additionalProperties"]) {
        (Some("array"), _) => format!("[]{}", format_type(&schema["items"])),
        (Some("object"), values @ Value::Object(_)) => format!("map[string]{}", format_type(values)),
        (Some("object"), _) => "Object".to_owned(),
        (other, _) => other.unwrap_or("string").to_owned(),
    }
}
