//! After any sequence of file operations, the store converges to the files' content.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use execbro_controller::{DirectoryStore, Store, list_resource_files};
use execbro_disk::Home;
use execbro_resources::{Manifest, Spec, TaskSpec};
use fastrand::Rng;

const DIRECTORIES: [&str; 4] = ["", "a", "a/b", "linked"];

fn generate_manifest(rng: &mut Rng) -> Manifest {
    let spec = TaskSpec { repo: "shop".into(), prompt: Some(format!("p{}", rng.u8(..3))), ..TaskSpec::default() };
    Manifest::new(&format!("t{}", rng.u8(..12)), &spec).unwrap()
}

/// An operation on a missing path fails, and the failure is ignored.
fn apply_random_operation(rng: &mut Rng, root: &Path, command_store: &dyn Store) -> Option<()> {
    let mut choose_path = || root.join(DIRECTORIES[rng.usize(..4)]).join(format!("f{}.yaml", rng.u8(..4)));
    let file = choose_path();
    let other = choose_path();
    let text: String = (0..rng.u8(..3)).map(|_| format!("---\n{}\n", generate_manifest(rng).to_document())).collect();
    match rng.u8(..12) {
        0..3 => std::fs::write(file, text).ok(),
        3 => std::fs::write(file.with_extension("tmp"), text)
            .and_then(|()| std::fs::rename(file.with_extension("tmp"), file))
            .ok(),
        4 => std::fs::write(file, &text[..rng.usize(..=text.len())]).ok(),
        5 => std::fs::remove_file(file).ok(),
        6 => std::fs::rename(file, other).ok(),
        7 => std::fs::rename(root.join("a/b"), root.join("c"))
            .or_else(|_| std::fs::rename(root.join("c"), root.join("a/b")))
            .ok(),
        8 => std::fs::remove_dir_all(root.join("a")).or_else(|_| std::fs::create_dir_all(root.join("a/b"))).ok(),
        9 => command_store.apply(&generate_manifest(rng)).ok().map(drop),
        10 => command_store
            .get(&generate_manifest(rng).key)
            .ok()?
            .and_then(|old| command_store.delete(&generate_manifest(rng).key, &old.metadata.uid).ok()),
        _ => command_store.list_summaries(TaskSpec::KIND).ok().map(drop),
    }
}

/// Removes the files that the store would reject, and returns the remaining prompts by Task name.
fn remove_invalid_files(root: &Path) -> BTreeMap<String, String> {
    let mut prompts_by_name = BTreeMap::new();
    ["a/b", "c"].iter().for_each(|directory| std::fs::create_dir_all(root.join(directory)).unwrap());
    for file in list_resource_files(root).collect::<Result<Vec<PathBuf>, _>>().unwrap() {
        match execbro_controller::SourceFile::new(&file).read_manifests() {
            Ok(manifests) if manifests.iter().all(|task| !prompts_by_name.contains_key(&task.key.name)) => {
                prompts_by_name
                    .extend(manifests.into_iter().map(|task| (task.key.name, task.spec["prompt"].to_string())));
            }
            _ => std::fs::remove_file(file).unwrap(),
        }
    }
    prompts_by_name
}

fn assert_convergence(seed: u64) {
    let directory = tempfile::tempdir().unwrap();
    let mut rng = Rng::with_seed(seed);
    let home = Home::open(&directory.path().join("home")).unwrap();
    let root = home.resources();
    [root.join("a/b"), directory.path().join("far")].iter().for_each(|path| std::fs::create_dir_all(path).unwrap());
    std::os::unix::fs::symlink(directory.path().join("far"), root.join("linked")).unwrap();
    let controller = DirectoryStore::new(home.clone());
    let (sender, changes) = std::sync::mpsc::channel();
    let _watch = controller.watch(Box::new(move |_| sender.send(()).unwrap_or_default())).unwrap();
    for _ in 0..2 {
        for _ in 0..60 {
            apply_random_operation(&mut rng, &root, &DirectoryStore::new(home.clone()));
        }
        let expected = remove_invalid_files(&root);
        let deadline = Instant::now() + Duration::from_mins(3);
        let read_stored_prompts = |store: &DirectoryStore| {
            BTreeMap::from_iter(
                store
                    .list(TaskSpec::KIND)
                    .unwrap()
                    .into_iter()
                    .map(|task| (task.metadata.name, task.spec["prompt"].to_string())),
            )
        };
        while read_stored_prompts(&controller) != expected || !controller.list_diagnostics().is_empty() {
            let timed_out = changes.recv_timeout(deadline.saturating_duration_since(Instant::now())).is_err();
            assert!(
                !timed_out,
                "seed {seed}: {:?} is not {expected:?}; {:?}",
                read_stored_prompts(&controller),
                controller.list_diagnostics()
            );
        }
        assert_eq!(read_stored_prompts(&DirectoryStore::new(home.clone())), expected, "seed {seed}");
    }
}

#[test]
fn store_converges_after_random_file_operations() {
    std::thread::scope(|scope| (0..16).for_each(|seed| drop(scope.spawn(move || assert_convergence(seed)))));
}
