//! The store behavior that reconcilers and verbs rely on, tested on both stores.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};

use execbro_controller::{ApplyOutcome, Change, Conflict, DirectoryStore, KubernetesStore, Store};
use execbro_resources::{Event, EventType, Key, Manifest, Spec, Task, TaskSpec, TaskStatus};

use crate::support::*;

fn create_manifest(name: &str, prompt: &str) -> Manifest {
    Manifest::new(name, &TaskSpec { repo: "shop".into(), prompt: Some(prompt.into()), ..TaskSpec::default() }).unwrap()
}

fn read_task(store: &dyn Store, name: &str) -> Task {
    store.find::<TaskSpec>(name).unwrap().unwrap()
}

fn create_status(message: &str) -> TaskStatus {
    let mut status = TaskStatus { message: message.into(), work_seconds: 1.5, ..TaskStatus::default() };
    status.progress.generations.stage = 3;
    status
}

fn check_independent_spec_and_status(store: &dyn Store) {
    assert!(store.get(&Key::of::<TaskSpec>("a")).unwrap().is_none());
    assert!(store.get(&Key::of::<TaskSpec>("../a")).unwrap().is_none());
    let outcomes = ["one", "one", "two"].map(|prompt| store.apply(&create_manifest("a", prompt)).unwrap());
    assert_eq!(outcomes, [ApplyOutcome::Created, ApplyOutcome::Unchanged, ApplyOutcome::Configured]);
    assert!(!store.create(&create_manifest("a", "three")).unwrap());

    let before = read_task(store, "a");
    let event = |reason: &str| Event {
        time: "2026-01-01T00:00:00.5Z".parse().unwrap(),
        r#type: EventType::Warning,
        reason: reason.into(),
        message: "é\n".into(),
    };
    let events = vec![event("Second"), event("First")];
    store.record_status(&before, &create_status("x"), false, events.clone()).unwrap();
    assert!(
        store
            .record_status(&before, &create_status("stale"), false, vec![event("Stale")])
            .unwrap_err()
            .is::<Conflict>()
    );
    assert_eq!(store.list_events(&before.key()).unwrap(), events);

    store
        .apply(&Manifest { labels: [("team".into(), "orders".into())].into(), ..create_manifest("a", "two") })
        .unwrap();
    let after = read_task(store, "a");
    assert_eq!(
        (after.metadata.generation, &after.metadata.uid, &after.status),
        (2, &before.metadata.uid, &create_status("x"))
    );
    store.apply(&create_manifest("0", "first by name")).unwrap();
    let summaries = store.list_summaries(TaskSpec::KIND).unwrap();
    assert_eq!(Vec::from_iter(summaries.iter().map(|it| (it.name.as_str(), it.labels.len()))), [("0", 0), ("a", 1)]);
    assert_eq!(summaries[0].digest, create_manifest("0", "first by name").digest());
    assert_eq!(store.list_typed::<TaskSpec>().unwrap()[1], after);
}

fn check_finalizer_blocks_deletion(store: &dyn Store) {
    store.apply(&create_manifest("b", "one")).unwrap();
    let first = read_task(store, "b");
    store.record_status(&first, &create_status("busy"), true, Vec::new()).unwrap();
    store.delete(&first.key(), "another-uid").unwrap();
    assert!(!read_task(store, "b").is_deleting());
    store.delete(&first.key(), &first.metadata.uid).unwrap();
    let terminating = read_task(store, "b");
    assert!(terminating.is_deleting());
    store.record_status(&terminating, &create_status("tidy"), false, Vec::new()).unwrap();
    wait_until("it is gone", || store.get(&first.key()).unwrap().is_none().then_some(()));
    assert!(store.record_status(&terminating, &create_status("late"), false, Vec::new()).unwrap_err().is::<Conflict>());
    store.apply(&create_manifest("b", "one")).unwrap();
    let second = wait_until("the new one is there", || {
        store.find::<TaskSpec>("b").unwrap().filter(|it| it.metadata.uid != first.metadata.uid)
    });
    assert_eq!(second.status, TaskStatus::default());
}

fn check_concurrent_updates(open: &(dyn Fn() -> Arc<dyn Store> + Sync)) {
    open().apply(&create_manifest("c", "one")).unwrap();
    std::thread::scope(|scope| {
        for writer in 0..6 {
            scope.spawn(move || {
                let add = |old: Option<&execbro_controller::ExistingObject>| {
                    let mut manifest = old.unwrap().manifest.clone();
                    manifest.labels.insert(format!("by-{writer}"), "yes".into());
                    Ok(Change::Put(manifest))
                };
                open().change_object(&Key::of::<TaskSpec>("c"), add).unwrap();
            });
        }
    });
    assert_eq!(read_task(&*open(), "c").metadata.labels.len(), 6);
}

fn check_store_contract(open: &(dyn Fn() -> Arc<dyn Store> + Sync), mut inject_fault: impl FnMut()) {
    let store = open();
    let other = open();
    check_independent_spec_and_status(&*store);
    check_concurrent_updates(open);

    let [watched, followed] = [(); 2].map(|()| Arc::new(Mutex::new(BTreeSet::new())));
    let collect_into = |names: &Arc<Mutex<BTreeSet<String>>>| {
        let names = names.clone();
        Box::new(move |keys: Vec<Key>| names.lock().unwrap().extend(keys.into_iter().map(|key| key.name)))
    };
    let follower = open();
    let _watches = [store.watch(collect_into(&watched)).unwrap(), follower.subscribe(collect_into(&followed)).unwrap()];
    assert_eq!(Vec::from_iter(std::mem::take(&mut *watched.lock().unwrap())), ["0", "a", "c"]);
    check_finalizer_blocks_deletion(&*store);

    inject_fault();
    other.apply(&create_manifest("d", "new")).unwrap();
    other.delete(&Key::of::<TaskSpec>("a"), &read_task(&*other, "a").metadata.uid).unwrap();
    for (store, names) in [(&store, &watched), (&follower, &followed)] {
        wait_until("both changes are told", || {
            ["a", "d"].iter().all(|name| names.lock().unwrap().contains(*name)).then_some(())
        });
        wait_until("both can be read", || {
            let names = Vec::from_iter(store.list_summaries(TaskSpec::KIND).unwrap().into_iter().map(|it| it.name));
            (names == ["0", "b", "c", "d"]).then_some(())
        });
    }
}

#[test]
fn directory_store_satisfies_contract() {
    let env = TestEnvironment::new();
    check_store_contract(&|| Arc::new(DirectoryStore::new(env.home().clone())), || ());
}

#[test]
fn kubernetes_store_satisfies_contract_across_restart() {
    let env = TestEnvironment::new();
    let mut cluster = Cluster::start_for_fleet(&env);
    let cluster_config =
        execbro_controller::Cluster { kubeconfig: env.root.join("home/.kube/config"), context: None, namespace: None };
    check_store_contract(&|| Arc::new(KubernetesStore::open(&cluster_config).unwrap()), || cluster.restart(&env));
}
