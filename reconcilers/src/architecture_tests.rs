//! Rules on what this crate's modules may import.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use regex::Regex;

/// Returns the source of each top-level module, with its submodules. `lib` is the crate root.
fn read_modules() -> BTreeMap<String, String> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let mut modules = BTreeMap::<String, String>::new();
    for entry in walkdir::WalkDir::new(&root).into_iter().map(Result::unwrap).filter(|it| it.file_type().is_file()) {
        let top_level = entry.path().strip_prefix(&root).unwrap().iter().next().unwrap().to_str().unwrap();
        let source = std::fs::read_to_string(entry.path()).unwrap();
        modules.entry(top_level.trim_end_matches(".rs").to_owned()).or_default().push_str(&source);
    }
    modules.remove("architecture_tests");
    modules
}

/// Returns the first segment of each `crate::` path in `source`.
fn list_imported_names(source: &str) -> Vec<&str> {
    let paths = Regex::new(r"\bcrate::(\{[^;]*\};|\w+)").unwrap();
    let items = paths.captures_iter(source).flat_map(|groups| groups.get(1).unwrap().as_str().split(','));
    items.filter_map(|item| item.split("::").next()).map(|name| name.trim_matches(['{', '}', ';', ' ', '\n'])).collect()
}

#[test]
fn modules_have_no_import_cycle() {
    let mut modules = read_modules();
    let crate_root = modules.remove("lib").unwrap();
    let reexport = Regex::new(r"use (\w+)::\{?([\w, ]+)").unwrap();
    let mut module_by_name = BTreeMap::from_iter(modules.keys().map(|module| (module.as_str(), module.as_str())));
    for (_, [module, names]) in reexport.captures_iter(&crate_root).map(|groups| groups.extract()) {
        module_by_name.extend(names.split(", ").map(|name| (name, module)));
    }
    let mut imports = BTreeMap::from_iter(modules.iter().map(|(module, source)| {
        let imported = list_imported_names(source).into_iter().filter_map(|name| module_by_name.get(name).copied());
        (module.as_str(), BTreeSet::from_iter(imported.filter(|other| other != module)))
    }));
    assert!(imports["converge"].contains("context"), "imports through the crate root are not found: {imports:?}");
    // A module that imports none of the remaining modules is in no cycle.
    while let Some((&leaf, _)) = imports.iter().find(|(_, imported)| imported.is_empty()) {
        imports.remove(leaf);
        imports.values_mut().for_each(|imported| imported.retain(|module| *module != leaf));
    }
    assert!(imports.is_empty(), "these modules are in an import cycle, or import one: {imports:#?}");
}

#[test]
fn no_module_imports_blocking_functions() {
    let blocking_import = Regex::new(r"\bblocking::|jobs::blocking\b").unwrap();
    for (module, source) in read_modules() {
        assert!(!blocking_import.is_match(&source), "{module} uses execbro_jobs::blocking");
    }
}
