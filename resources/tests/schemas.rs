use std::path::Path;

use execbro_resources::KINDS;
use execbro_resources::files::to_yaml;

/// `UPDATE_SCHEMAS=1 cargo test -p execbro-resources` rewrites the files.
#[test]
fn checked_in_schemas_match_types() {
    let directory = Path::new(env!("CARGO_MANIFEST_DIR")).join("../crd-schemas");
    let definitions = KINDS.map(|kind| to_yaml(&kind.to_crd()).unwrap()).join("---\n");
    let schemas = KINDS.map(|kind| (format!("{}.json", kind.singular), format!("{:#}\n", kind.schema().as_value())));
    for (name, generated) in schemas.into_iter().chain([("kubernetes/crds.yaml".to_owned(), definitions)]) {
        let path = directory.join(name);
        if std::env::var_os("UPDATE_SCHEMAS").is_some() {
            std::fs::write(&path, &generated).unwrap();
        }
        let stored = std::fs::read_to_string(&path).unwrap();
        assert!(
            stored == generated,
            "{} is stale: run UPDATE_SCHEMAS=1 cargo test -p execbro-resources",
            path.display()
        );
    }
    assert_eq!(std::fs::read_dir(directory).unwrap().count(), KINDS.len() + 1);
}

#[test]
fn every_field_has_description() {
    fn find_undescribed_fields(path: &str, schema: &serde_json::Value) -> Vec<String> {
        let fields = schema.get("items").unwrap_or(schema)["properties"].as_object().into_iter().flatten();
        let check_field = |(name, field): (&String, &serde_json::Value)| {
            let path = format!("{path}.{name}");
            find_undescribed_fields(&path, field).into_iter().chain(field["description"].is_null().then_some(path))
        };
        fields.flat_map(check_field).collect()
    }
    assert_eq!(
        KINDS.map(|kind| find_undescribed_fields(kind.singular, kind.schema().as_value())).concat(),
        Vec::<String>::new()
    );
}
