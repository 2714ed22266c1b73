//! Clean and smudge filters, line endings and encodings.

use execbro_drivers::tree;
use execbro_resources::Phase;
use serde_json::json;

use super::{EDIT_README, start_env};
use crate::support::*;

#[test]
fn git_crypt_files_are_committed_encrypted() {
    let env = start_env();
    let repo = env.create_repo_with(&[(".gitattributes", "*.secret filter=git-crypt diff=git-crypt\n")], json!({}));
    let files = "echo plain >a.secret; mkdir many; (cd many; seq 1000 | xargs touch)";
    env.run_shell(&repo.path, &format!("git-crypt init; {files}; git add -A; git commit -qm secret"));
    let wait_for_prewarmed_checkout = || {
        let find_prewarmed_file =
            || Some(tree::list_children(&env.home().checkouts()).pop()?.join("spare/files/a.secret"));
        wait_until("there is a spare checkout", || find_prewarmed_file().filter(|file| file.exists()))
    };
    for name in ["cold", "prewarmed"] {
        env.apply_task(name, "grep -qx plain a.secret; touch a.secret; echo new >b.secret", json!({}));
        env.wait_for_success(name);
        assert_eq!(env.run_git(&repo, &format!("diff --name-only main task/{name}")), "b.secret");
        assert!(env.read_file_at(&repo, &format!("task/{name}"), "b.secret").unwrap().starts_with("\0GITCRYPT"));
        assert_eq!(env.run_git(&repo, &format!("cat-file --filters task/{name}:b.secret")), "new");
        wait_for_prewarmed_checkout();
    }

    env.run_shell(&repo.path, "git-crypt lock");
    env.apply_task("locked", &format!("grep -q GITCRYPT a.secret; {EDIT_README}"), json!({}));
    env.wait_for_success("locked");
    assert_eq!(env.run_git(&repo, "diff --name-only main task/locked"), "README.md");
    env.apply_task(
        "leaking",
        &format!("{EDIT_README}; echo plain >b.secret; git add -A; git commit -qm leak"),
        json!({}),
    );
    assert_contains(
        &env.wait_for_completion("leaking", Phase::Failed).message,
        "b.secret would be committed unencrypted",
    );
    assert_eq!(env.run_git(&repo, "log --format= --name-only main..task/leaking"), "README.md");
}

#[test]
fn unnormalized_files_do_not_count_as_changes() {
    let env = start_env();
    let files = [("gradlew.bat", "a\r\nb\r\n"), ("mixed.bat", "a\r\nb\n"), ("a.upper", "lower\n"), ("a.png", "pixels")];
    let repo = env.create_repo_with(&files, json!({"checks": ["touch *.bat a.*"]}));
    write_file(
        &repo.path.join(".gitattributes"),
        "*.bat text eol=crlf\n*.upper filter=upper\n*.png filter=lfs -text\n",
    );
    env.run_shell(
        &repo.path,
        "git add .gitattributes; git commit -qm attributes; git lfs install --skip-repo; git config filter.upper.clean 'tr a-z A-Z'
         rm *.bat a.*; git checkout -q .; touch -t 200001010000 *.bat a.*",
    );
    assert_eq!(env.run_git(&repo, "status --porcelain").lines().count(), files.len());
    env.apply_task("idle", "test -z \"$(git status --porcelain)\"; touch *.bat a.*", json!({}));
    env.apply_task("direct", &format!("reach started; await go; {EDIT_README}"), json!({"delivery": "direct"}));
    env.wait_for_marker("started");
    env.run_shell(&repo.path, "touch newer; git add newer; git commit -qm newer");
    env.create_marker("go");
    assert_eq!(env.wait_for_success("idle").reason.as_str(), "NoChanges");
    env.wait_for_success("direct");
    assert_eq!(env.run_git(&repo, "log -2 --format=%s --name-only"), "Do the work\n\nREADME.md\nnewer\n\nnewer");

    env.apply_task("edits", "printf 'c\\r\\n' >>gradlew.bat", json!({"delivery": "direct"}));
    env.wait_for_success("edits");
    assert_eq!(env.run_git(&repo, "show --format= --name-only"), "gradlew.bat");
    assert_eq!(read_file(repo.path.join("gradlew.bat")), "a\r\nb\r\nc\r\n");
}

#[test]
fn autocrlf_encodings_and_custom_filters_convert_in_both_directions() {
    let env = start_env();
    let attributes = "*.strings text eol=lf working-tree-encoding=UTF-16LE\n*.rot filter=rot\n*.id ident\n";
    // The filter's script is checked out after the file that needs it.
    let files = [(".gitattributes", attributes), ("a.id", "$Id$\n"), ("tools/rot.sh", "tr a-z n-za-m")];
    let repo = env.create_repo_with(&files, json!({}));
    env.run_shell(
        &repo.path,
        "git config core.autocrlf true; git config filter.rot.required true
         for action in clean smudge; do git config filter.rot.$action 'sh tools/rot.sh'; done
         echo abc >a.rot; printf 'a\\0\\n\\0' >a.strings; git add a.rot a.strings; git commit -qm converted",
    );
    let script = "test $(wc -c <README.md) = 8; grep -q abc a.rot; grep -q 'Id: ' a.id; touch *
                  printf 'b\\r\\n' >>README.md; echo def >>a.rot; printf 'b\\0\\n\\0' >>a.strings";
    env.apply_task("a", script, json!({}));
    env.wait_for_success("a");
    assert_eq!(env.run_git(&repo, "diff --name-only main task/a"), "README.md\na.rot\na.strings");
    assert_eq!(env.run_git(&repo, "show task/a:README.md task/a:a.rot task/a:a.strings"), "A shop\nb\nnop\nqrs\na\nb");
}

#[test]
fn large_lfs_object_is_pushed() {
    let env = start_env();
    let repo = env.create_repo_with(&[(".gitattributes", "*.mov filter=lfs -text\n")], json!({"delivery": "push"}));
    env.run_git(&repo, "clone -q --bare . ../shop.git; git remote add origin file://$PWD/../shop.git; git lfs install");
    env.apply_task("a", "dd if=/dev/null of=intro.mov bs=1 seek=110000000", json!({}));
    env.wait_for_success("a");
    assert_contains(&env.read_file_at(&repo, "task/a", "intro.mov").unwrap(), "size 110000000");
    assert_eq!(env.run_shell(&repo.path, "find ../shop.git/lfs/objects -size 110000000c").lines().count(), 1);
}

#[test]
fn unusable_filter_is_reported_before_agent_start() {
    let env = start_env();
    let repo = env.create_checkout("shop", &[(".gitattributes", "*.json filter=strip\n"), ("a.json", "{}\n")]);
    env.run_git(&repo, "config filter.unused.clean no-such-program; git config filter.strip.clean 'strip-keys --all'");
    env.apply_resource("Repo", "shop", json!({"path": repo.path}));
    env.apply_task("a", EDIT_README, json!({}));
    let message = env.wait_for_reason("a", "RepoUnusable").message;
    assert_contains(&message, "filter.strip.clean runs strip-keys, which is not on");
    assert!(!message.contains("unused"), "{message}");
    env.run_git(&repo, "config filter.strip.clean 'sh .git/strip.sh'");
    let output = env.run_execbro(&["doctor"]);
    assert_contains(&(output.stdout + &output.stderr), "filter.strip.clean names .git/strip.sh");
    assert_eq!(env.count_agent_runs("a"), 0);
    env.run_git(&repo, "config filter.strip.clean cat");
    env.apply_task("b", EDIT_README, json!({}));
    env.wait_for_success("b");
}
