//! Input schemas, with nothing in them that a model does not need: it reads all of them on every turn.

use schemars::generate::SchemaSettings;
use schemars::transform::RecursiveTransform;
use schemars::{JsonSchema, Schema};
use serde_json::{Map, Value, json};

pub fn generate_schema<Input: JsonSchema>() -> Map<String, Value> {
    let settings = SchemaSettings::draft2020_12().with(|settings| settings.inline_subschemas = true);
    let schema =
        settings.with_transform(RecursiveTransform(simplify_schema)).into_generator().into_root_schema_for::<Input>();
    let mut schema = schema.as_object().cloned().unwrap_or_default();
    schema.entry("properties").or_insert(json!({}));
    schema
}

fn simplify_schema(schema: &mut Schema) {
    let Some(fields) = schema.as_object_mut() else { return };
    fields.retain(|name, _| !["$schema", "title", "format", "minimum", "maximum", "default"].contains(&name.as_str()));
    // Omitting a parameter is equivalent to null.
    if let Some(Value::Array(choices)) = fields.get_mut("enum") {
        choices.retain(|choice| !choice.is_null());
    }
    if let Some(kind) = fields.get("type").and_then(|kinds| kinds.get(0)).cloned() {
        fields["type"] = kind;
    }
    // Some clients reject `true` as a schema.
    let properties = fields.get_mut("properties").and_then(Value::as_object_mut).into_iter().flat_map(Map::values_mut);
    properties.filter(|property| property.is_boolean()).for_each(|property| *property = json!({}));
}
