use std::path::PathBuf;
use std::sync::mpsc::{Receiver, channel};
use std::time::Duration;

use execbro_controller::{ApplyOutcome, Conflict, DirectoryStore, Store, Update, Watch};
use execbro_disk::Home;
use execbro_resources::{Key, Manifest, Object, TaskSpec};
use serde_json::json;

struct Fixture {
    home: Home,
    store: Box<dyn Store>,
    _directory: tempfile::TempDir,
}

fn create_key(name: &str) -> Key {
    Key::of::<TaskSpec>(name)
}

fn create_manifest(name: &str, prompt: &str) -> Manifest {
    Manifest::new(name, &TaskSpec { repo: "shop".into(), prompt: Some(prompt.into()), ..TaskSpec::default() }).unwrap()
}

impl Fixture {
    fn new() -> Self {
        let directory = tempfile::tempdir().unwrap();
        let home = Home::open(directory.path()).unwrap();
        Self { store: Box::new(DirectoryStore::new(home.clone())), home, _directory: directory }
    }

    fn write_task_file(&self, file: &str, name: &str, prompt: &str) -> PathBuf {
        let path = self.home.resources().join(file);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(&path, create_manifest(name, prompt).to_document().to_string()).unwrap();
        path
    }

    fn get_task(&self, name: &str) -> Option<Object> {
        self.store.get(&create_key(name)).unwrap()
    }

    fn set_status(&self, name: &str, finalizers: &[&str]) {
        let expected_version = self.get_task(name).unwrap().metadata.resource_version;
        let finalizers = finalizers.iter().map(ToString::to_string).collect();
        self.store
            .update(&create_key(name), Update { expected_version, status: json!("done"), finalizers, events: vec![] })
            .unwrap();
    }

    fn start_watch(&self) -> (Watch, Receiver<Vec<Key>>) {
        let (sender, changes) = channel();
        (self.store.watch(Box::new(move |keys| drop(sender.send(keys)))).unwrap(), changes)
    }
}

fn wait_until(changes: &Receiver<Vec<Key>>, condition: impl Fn() -> bool) {
    while !condition() {
        changes.recv_timeout(Duration::from_secs(20)).expect("no further change was reported");
    }
}

#[test]
fn only_spec_change_increments_generation() {
    let fixture = Fixture::new();
    let apply = |prompt| {
        (
            fixture.store.apply(&create_manifest("a", prompt)).unwrap(),
            fixture.get_task("a").unwrap().metadata.generation,
        )
    };
    assert_eq!(apply("one"), (ApplyOutcome::Created, 1));
    assert_eq!(apply("one"), (ApplyOutcome::Unchanged, 1));
    assert_eq!(apply("two"), (ApplyOutcome::Configured, 2));
    let before = fixture.get_task("a").unwrap().metadata;
    std::fs::remove_file(fixture.home.resources().join("tasks/a.yaml")).unwrap();
    fixture.write_task_file("elsewhere/moved.json", "a", "two");
    let after = fixture.get_task("a").unwrap().metadata;
    assert_eq!((after.uid, after.generation), (before.uid, 2));
}

#[test]
fn stale_version_write_conflicts() {
    let fixture = Fixture::new();
    fixture.store.apply(&create_manifest("a", "one")).unwrap();
    let expected_version = fixture.get_task("a").unwrap().metadata.resource_version;
    fixture.store.apply(&create_manifest("a", "two")).unwrap();
    let stale = Update { expected_version, status: json!("x"), finalizers: vec![], events: vec![] };
    assert!(fixture.store.update(&create_key("a"), stale).unwrap_err().is::<Conflict>());
}

#[test]
fn finalizer_delays_deletion_and_recreation() {
    let fixture = Fixture::new();
    fixture.store.apply(&create_manifest("a", "one")).unwrap();
    fixture.set_status("a", &["cleanup"]);
    let uid = fixture.get_task("a").unwrap().metadata.uid;
    fixture.store.delete(&create_key("a"), &uid).unwrap();
    fixture.store.apply(&create_manifest("a", "one")).unwrap();
    assert!(fixture.get_task("a").unwrap().is_deleting());
    fixture.set_status("a", &[]);
    let successor = fixture.get_task("a").unwrap();
    assert!(successor.metadata.uid != uid && successor.status.is_null() && !successor.is_deleting());
}

#[test]
fn only_removed_file_creates_restorable_tombstone() {
    let fixture = Fixture::new();
    let invalid_file = fixture.write_task_file("broken.yaml", "broken", "x");
    let nested_file = fixture.write_task_file("folder/x.yaml", "in-folder", "x");
    let checkout_file = fixture.write_task_file("checkout/x.yaml", "in-checkout", "x");
    let removed =
        [fixture.write_task_file("same.yaml", "same", "x"), fixture.write_task_file("other.yaml", "other", "x")];
    let (_watch, changes) = fixture.start_watch();
    fixture.set_status("same", &[]);
    fixture.set_status("other", &[]);

    std::fs::write(&invalid_file, "kind: [").unwrap();
    std::fs::remove_dir_all(nested_file.parent().unwrap()).unwrap();
    fixture.write_task_file("checkout/.git/index.lock", "ignored", "x");
    std::fs::remove_file(checkout_file).unwrap();
    removed.iter().for_each(|path| std::fs::remove_file(path).unwrap());
    wait_until(&changes, || fixture.get_task("same").is_none() && fixture.get_task("other").is_none());
    for name in ["broken", "in-folder", "in-checkout"] {
        assert!(fixture.get_task(name).is_some_and(|object| !object.is_deleting()), "{name}");
    }
    let diagnostics: Vec<PathBuf> =
        fixture.store.list_diagnostics().into_iter().map(|diagnostic| diagnostic.path).collect();
    assert_eq!(diagnostics, [invalid_file, nested_file.parent().unwrap().to_owned()]);

    fixture.write_task_file("back.yaml", "same", "x");
    fixture.write_task_file("new.yaml", "other", "another prompt");
    wait_until(&changes, || fixture.get_task("same").is_some() && fixture.get_task("other").is_some());
    assert_eq!(fixture.get_task("same").unwrap().status, json!("done"));
    assert!(fixture.get_task("other").unwrap().status.is_null());
}

#[test]
fn duplicate_name_leaves_object_unchanged() {
    let fixture = Fixture::new();
    fixture.write_task_file("one.yaml", "a", "first");
    assert!(fixture.get_task("a").is_some());
    fixture.write_task_file("two.yaml", "a", "second");
    assert!(fixture.store.list_diagnostics()[0].message.contains("task/a is also in"));
    assert_eq!(fixture.get_task("a").unwrap().spec["prompt"], "first");
}

#[test]
fn truncated_status_file_is_read_from_backup() {
    let fixture = Fixture::new();
    fixture.store.apply(&create_manifest("a", "one")).unwrap();
    fixture.set_status("a", &[]);
    let before = fixture.get_task("a");
    std::fs::write(fixture.home.status().join("tasks/a.json"), "{\"form").unwrap();
    assert_eq!(fixture.get_task("a"), before);

    std::fs::write(fixture.home.status().join("tasks/.a.json"), "").unwrap();
    fixture.store.apply(&create_manifest("b", "one")).unwrap();
    assert_eq!(fixture.store.list(create_key("a").kind).unwrap().len(), 1);
    assert!(fixture.store.list_diagnostics()[0].message.starts_with("task/a is on hold"));
}

#[test]
fn apply_never_overwrites_unrelated_file() {
    let fixture = Fixture::new();
    fixture.write_task_file("tasks/a.yaml", "b", "mine");
    fixture.store.apply(&create_manifest("a", "one")).unwrap();
    assert_eq!(fixture.store.list(create_key("a").kind).unwrap().len(), 2);
}

#[test]
fn large_file_is_admitted_in_order_and_announced_once_complete() {
    const TASK_COUNT: usize = 1000;
    let fixture = Fixture::new();
    let (_watch, changes) = fixture.start_watch();
    let names = Vec::from_iter((0..TASK_COUNT).rev().map(|number| format!("t{number}")));
    let text =
        String::from_iter(names.iter().map(|name| format!("---\n{}\n", create_manifest(name, "Do").to_document())));
    let partial_file = fixture.home.resources().join(".many");
    std::fs::write(&partial_file, text).unwrap();
    std::fs::rename(partial_file, fixture.home.resources().join("many.yaml")).unwrap();
    let has_record = |name: &String| fixture.home.status().join(format!("tasks/{name}.json")).exists();
    wait_until(&changes, || has_record(&names[0]));
    assert!(names.iter().all(has_record));
    assert!(names.iter().map(|name| fixture.get_task(name).unwrap().metadata.creation_timestamp).is_sorted());
}
