//! The save methods of real editors, applied to the file of a running Task.

use serde_json::json;

use crate::support::*;

/// Returns after the deletion grace period has elapsed for every file removed before the call.
fn wait_for_deletion_grace_period(env: &TestEnvironment) {
    let file = env.home().resources().join("sentinel.yaml");
    write_file(&file, "apiVersion: execbro.dev/v1alpha1\nkind: Repo\nmetadata: {name: sentinel}\nspec: {path: /}\n");
    env.run_execbro(&["get", "repo/sentinel"]).expect_success();
    std::fs::remove_file(file).unwrap();
    env.run_execbro(&["wait", "repo/sentinel", "--for=delete", "--timeout=10m"]).expect_success();
}

/// Reads the controller's status record, since any command would read the resource files itself.
fn wait_for_label(env: &TestEnvironment, name: &str, value: &str) {
    wait_until(&format!("the controller has seen {value}"), || {
        let record: serde_json::Value =
            serde_json::from_str(&read_file(env.home().status().join(format!("tasks/{name}.json")))).ok()?;
        (record["labels"]["step"] == value).then_some(())
    });
}

#[test]
fn file_saves_and_moves_preserve_task() {
    let env = TestEnvironment::with_running_controller();
    env.create_repo_with(
        &[],
        json!({"agent": TestEnvironment::create_script_agent("reach running; await go; touch a")}),
    );
    let directory = env.home().resources();
    write_file(&directory.join("a.yaml"), &format_task_yaml("a", "step: s0", ""));
    let agent = env.wait_for_marker("running");
    let before = env.client.get_task("a").unwrap().metadata;

    let vim = |options: &str| {
        format!(
            "$(command -v vim || command -v vim.tiny) -u NONE -e -s -c 'set {options}' -c '%s/OLD/NEW/' -c wq a.yaml"
        )
    };
    let save_scripts = [
        // Renames the file away and writes a new one; then overwrites it in place; then as on Windows.
        vim("nocompatible backup backupcopy=no backupskip="),
        vim("nocompatible writebackup backupcopy=yes backupskip="),
        vim("nocompatible fileformat=dos bomb"),
        "sed -i.bak s/OLD/NEW/ a.yaml".into(),
        // VS Code truncates and writes, or with atomic saves renames a sibling over it.
        "text=$(sed s/OLD/NEW/ a.yaml); : >a.yaml; printf '%s\\n' \"$text\" >>a.yaml".into(),
        "sed s/OLD/NEW/ a.yaml >a.yaml.vsctmp; mv a.yaml.vsctmp a.yaml".into(),
        // JetBrains, then Emacs with its lock and auto-save files.
        "sed s/OLD/NEW/ a.yaml >a.yaml___jb_tmp___; mv a.yaml a.yaml___jb_old___; mv a.yaml___jb_tmp___ a.yaml".into(),
        "ln -s me@host.1 .#a.yaml; cp a.yaml '#a.yaml#'; mv a.yaml a.yaml~; sed s/OLD/NEW/ a.yaml~ >a.yaml".into(),
        "mkdir -p x/y; sed s/OLD/NEW/ a.yaml >x/y/Moved.YML; rm a.yaml".into(),
        "mv x z; sed -i.bak s/OLD/NEW/ z/y/Moved.YML".into(),
        "mv z $LAB/elsewhere; ln -s $LAB/elsewhere linked; sed -i.bak s/OLD/NEW/ $LAB/elsewhere/y/Moved.YML".into(),
        "cd $LAB/elsewhere; sed -i.bak s/OLD/NEW/ y/Moved.YML; rm y/*.bak; git init -q; git add -A; git commit -qm one".into(),
        "cd $LAB/elsewhere; git worktree add -q ../other; cd ../other; git mv y/Moved.YML a.json; sed -i.bak s/OLD/NEW/ a.json
         git commit -qam two; cd ../elsewhere; git checkout -q --detach other; mkdir -p y".into(),
    ];
    for (step, save) in save_scripts.iter().enumerate() {
        let new = format!("s{}", step + 1);
        env.run_shell(&directory, &save.replace("OLD", &format!("s{step}")).replace("NEW", &new));
        wait_for_label(&env, "a", &new);
    }
    for ignored_file in [
        "a.sync-conflict-20270101-120000-ABC.yaml",
        "a (conflicted copy 2027-01-01).yaml",
        ".trash/a.yaml",
        "README.md",
    ] {
        write_file(&directory.join(ignored_file), &format_task_yaml("a", "step: dropping", ""));
    }
    wait_for_deletion_grace_period(&env);
    assert_eq!(env.run_execbro(&["get", "tasks"]).stderr, "");

    // A partial write that is never completed.
    let file = env.root.join("elsewhere/a.json");
    let full_content = read_file(&file);
    write_file(&file, &full_content[..full_content.len() - 12]);
    wait_for_deletion_grace_period(&env);
    assert_contains(&env.run_execbro(&["get", "tasks"]).stderr, "linked/a.json:");
    write_file(&file, &full_content);
    write_file(&directory.join("twin.yaml"), &format_task_yaml("a", "step: twin", "suspend: true"));
    assert_contains(&env.run_execbro(&["get", "tasks"]).stderr, "task/a is also in");
    assert_contains(&env.run_execbro(&["suspend", "a"]).expect_failure(), "until its file is fixed");

    let after = env.client.get_task("a").unwrap().metadata;
    assert_eq!((after.uid, after.generation), (before.uid, 1));
    env.create_marker("go");
    assert_eq!(env.wait_for_success("a").warnings, [""; 0]);
    assert_eq!(read_file(env.marker_path("runs-a")).trim(), agent.to_string());
}

#[test]
fn started_task_applies_only_mutable_fields() {
    let env = TestEnvironment::with_running_controller();
    let repo = env.create_repo_with(
        &[],
        json!({"agent": TestEnvironment::create_script_agent("reach running; await go; cat >prompt.txt")}),
    );
    let file = env.home().resources().join("Réparer l'Écran.md");
    write_file(&file, "\u{feff}---\r\nrepo: shop # ours\r\n---\r\nAs given\r\n");
    env.wait_for_marker("running");
    env.run_execbro(&["suspend", "reparer-l-ecran"]).expect_success();
    assert_eq!(env.wait_for_reason("reparer-l-ecran", "Suspended").warnings, [""; 0]);
    assert_contains(&read_file(&file), "repo: shop # ours\r\nsuspend: true\r\n");
    write_file(&file, "---\nrepo: shop\ntimeout: 3h\nlabels: {step: last}\n---\nSomething else\n");
    wait_for_label(&env, "reparer-l-ecran", "last");
    env.create_marker("go");
    assert_contains(&env.wait_for_success("reparer-l-ecran").warnings[0], "edited after it started");
    assert_eq!(env.read_file_at(&repo, "task/reparer-l-ecran", "prompt.txt").unwrap(), "As given");
}
