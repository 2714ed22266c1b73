//! Each kind as a Kubernetes CustomResourceDefinition.

use serde_json::{Value, json};

use crate::name::MAX_LENGTH;
use crate::table::PrinterColumn;
use crate::{API_VERSION, Kind, KindId};

impl Kind {
    pub fn to_crd(&self) -> Value {
        let (group, version) = API_VERSION.split_once('/').unwrap_or_default();
        let mut schema = to_structural_schema(self.schema().as_value());
        schema["properties"]["metadata"] =
            json!({"type": "object", "properties": {"name": {"type": "string", "maxLength": MAX_LENGTH}}});
        schema["x-kubernetes-validations"] = json!([{"rule": "!self.metadata.name.endsWith('.lock')", "message": "git allows no name that ends in .lock"}]);
        schema["required"] = json!(["spec"]);
        if self.id == KindId::Task {
            let message = "kubectl cannot read promptFile; write the prompt in, or use `execbro apply`";
            schema["properties"]["spec"]["x-kubernetes-validations"] =
                json!([{"rule": "!has(self.promptFile)", "message": message}]);
        }
        let build_column = |column: &PrinterColumn| {
            let (name, path) = column.to_header_and_path();
            let kind = if name == "Age" { "date" } else { "string" };
            json!({"name": name, "type": kind, "jsonPath": path, "priority": u8::from(name == "Message")})
        };
        let age = PrinterColumn::Field("Age", ".metadata.creationTimestamp");
        let columns = Vec::from_iter(self.printer_columns.iter().chain([&age]).map(build_column));
        let categories = Vec::from_iter((!self.generated).then_some("execbro"));
        json!({
            "apiVersion": "apiextensions.k8s.io/v1",
            "kind": "CustomResourceDefinition",
            "metadata": {"name": format!("{}.{group}", self.plural)},
            "spec": {
                "group": group,
                "scope": "Namespaced",
                "names": {
                    "kind": self.name, "singular": self.singular, "plural": self.plural,
                    "shortNames": [self.short_name], "categories": categories,
                },
                "versions": [{
                    "name": version, "served": true, "storage": true,
                    "subresources": {"status": {}},
                    "additionalPrinterColumns": columns,
                    "schema": {"openAPIV3Schema": schema},
                }],
            },
        })
    }
}

/// Converts `schema` to a structural schema: one type per value and no alternatives. A `null` is treated as an omitted
/// field.
fn to_structural_schema(schema: &Value) -> Value {
    let alternatives = list_alternatives(schema);
    let mut types = alternatives.iter().flat_map(|alternative| iter_values(&alternative["type"]));
    let enum_values =
        alternatives.iter().flat_map(|alternative| iter_values(&alternative["enum"]).chain(alternative.get("const")));
    let enum_values = Vec::from_iter(enum_values.filter(|enum_value| !enum_value.is_null()));
    let mut result = json!({"type": types.find(|kind| kind.as_str().is_some_and(|kind| kind != "null"))});
    if !enum_values.is_empty() {
        result["enum"] = json!(enum_values);
    }
    for (keyword, value) in schema.as_object().into_iter().flatten() {
        match (keyword.as_str(), value) {
            ("description" | "required" | "minimum" | "maximum" | "maxLength" | "pattern", _) => {
                result[keyword] = value.clone()
            }
            ("format", _) if value == "uint32" => result["maximum"] = u32::MAX.into(),
            ("format", _) if value == "int32" => {
                (result["minimum"], result["maximum"]) = (i32::MIN.into(), i32::MAX.into())
            }
            ("properties", Value::Object(fields)) => {
                result[keyword] =
                    fields.iter().map(|(name, field)| (name.clone(), to_structural_schema(field))).collect();
            }
            ("items" | "additionalProperties", Value::Object(_)) => result[keyword] = to_structural_schema(value),
            ("additionalProperties", Value::Bool(true)) => result["x-kubernetes-preserve-unknown-fields"] = true.into(),
            _ => {}
        }
    }
    result
}

fn iter_values(value: &Value) -> std::slice::Iter<'_, Value> {
    value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice).iter()
}

fn list_alternatives(schema: &Value) -> Vec<&Value> {
    let alternatives = schema.get("anyOf").or(schema.get("oneOf"));
    alternatives
        .map_or_else(|| vec![schema], |alternatives| iter_values(alternatives).flat_map(list_alternatives).collect())
}
