use execbro_drivers::diagnostic::DiagnosticKind;
use execbro_drivers::runs::Exit;
use serde_json::{Value, json};

use super::*;

fn create_repo(spec: Value, status: Value) -> Repo {
    let metadata = json!({"name": "shop", "generation": 1});
    serde_json::from_value(json!({"apiVersion": "", "kind": "", "metadata": metadata, "spec": spec, "status": status}))
        .unwrap()
}

fn observe_checkout(checkout: CheckoutState) -> Observed {
    Observed {
        now: Timestamp::UNIX_EPOCH,
        runs: BTreeMap::new(),
        needs_clone: matches!(checkout, CheckoutState::Missing),
        sync_result: None,
        time_since_sync: None,
        usable_spec: None,
        preflight: None,
        diagnostics: Vec::new(),
        checkout,
    }
}

fn observe_usable_checkout() -> Observed {
    observe_checkout(CheckoutState::Versioned { root: "/shop".into(), base_branch: "main".into() })
}

fn add_sync_run(observed: Observed, run_state: RunState, sync_result: Option<SyncResult>) -> Observed {
    Observed { runs: BTreeMap::from([("1-sync".to_owned(), run_state)]), sync_result, ..observed }
}

/// Returns the next conditions, the steps and the requeue delay.
fn describe_decision(repo: &Repo, observed: &Observed) -> String {
    let Decision { status, steps, next, .. } = decide(repo, observed);
    let conditions = Vec::from_iter(status.conditions.iter().map(|it| format!("{}/{}", it.status, it.reason)));
    format!("{} {steps:?} {next:?}", conditions.join(" "))
}

#[test]
fn readiness_matches_the_table() {
    let repo = create_repo(json!({"path": "/shop"}), json!({}));
    let diagnostic = Diagnostic::new(DiagnosticKind::Unusable, "cause");
    let schedule = Schedule { desired_run: Some("1-preflight".into()), reconcile_after: None, has_new_result: false };
    for (observed, expected) in [
        (
            Observed { preflight: Some(schedule), ..observe_checkout(CheckoutState::NotInspected) },
            r#" [Start("1-preflight", Preflight)] After(10s)"#,
        ),
        (observe_usable_checkout(), "True/Found [] Idle"),
        (observe_checkout(CheckoutState::Unversioned { root: "/shop".into() }), "True/PlainFolder [] Idle"),
        (observe_checkout(CheckoutState::Unusable(diagnostic.clone())), "False/Unusable [] After(10s)"),
        (Observed { diagnostics: vec![diagnostic], ..observe_usable_checkout() }, "False/Unusable [] After(10s)"),
    ] {
        assert_eq!(describe_decision(&repo, &observed), expected);
    }
}

#[test]
fn clone_decisions_match_the_table() {
    let missing = || observe_checkout(CheckoutState::Missing);
    let failure = || Some(SyncResult::Failed("cause".into()));
    let failed = || add_sync_run(missing(), RunState::Ended(Exit::Code(1)), failure());
    let new_repo = create_repo(json!({"url": "https://example.com/shop.git"}), json!({}));
    let failed_repo = Repo { status: decide(&new_repo, &failed()).status, ..new_repo.clone() };
    let mut edited_repo = failed_repo.clone();
    edited_repo.metadata.generation = 2;
    let after_seconds = |seconds| Observed { time_since_sync: Some(Duration::from_secs(seconds)), ..missing() };
    for (repo, observed, expected) in [
        (&new_repo, missing(), r#"False/Cloning [Start("1-sync", Sync)] After(10s)"#),
        (&new_repo, add_sync_run(missing(), RunState::Alive, None), r#"False/Cloning [Await("1-sync")] After(10s)"#),
        (
            &new_repo,
            add_sync_run(missing(), RunState::Alive, failure()),
            r#"False/CloneFailed [Stop("1-sync")] After(10s)"#,
        ),
        (
            &new_repo,
            add_sync_run(missing(), RunState::Ended(Exit::Lost), None),
            r#"False/Cloning [Forget("1-sync")] After(0ns)"#,
        ),
        (&new_repo, failed(), r#"False/CloneFailed [Forget("1-sync")] After(10s)"#),
        (&failed_repo, after_seconds(4), "False/CloneFailed [] After(6s)"),
        (&failed_repo, after_seconds(10), r#"False/CloneFailed [Start("1-sync", Sync)] After(10s)"#),
        (&edited_repo, missing(), r#"False/Cloning [Start("2-sync", Sync)] After(10s)"#),
    ] {
        assert_eq!(describe_decision(repo, &observed), expected);
    }
}

#[test]
fn sync_decisions_match_the_table() {
    let new_repo = create_repo(json!({"path": "/shop", "tasksFrom": {"interval": "1m"}}), json!({}));
    let repo = Repo { status: decide(&new_repo, &observe_usable_checkout()).status, ..new_repo.clone() };
    let mut repo_without_source = repo.clone();
    repo_without_source.spec.tasks_from = None;
    let end_with = |result| add_sync_run(observe_usable_checkout(), RunState::Ended(Exit::Code(0)), Some(result));
    let apply = |tasks, directory_exists| {
        let status = SyncStatus { tasks, ..SyncStatus::default() };
        end_with(SyncResult::Applied { status, location: "main:tasks".into(), directory_exists })
    };
    for (repo, observed, expected) in [
        (&new_repo, observe_usable_checkout(), "Unknown/Fetching [] After(0ns)"),
        (&repo, observe_usable_checkout(), r#"True/Found Unknown/Fetching [Start("1-sync", Sync)] Idle"#),
        (&repo, apply(1, true), r#"True/Found True/Synced [Forget("1-sync")] After(60s)"#),
        (&repo, apply(0, false), r#"True/Found True/NoFolder [Forget("1-sync")] After(60s)"#),
        (&repo, apply(1, false), r#"True/Found False/NoFolder [Forget("1-sync")] After(60s)"#),
        (
            &repo,
            end_with(SyncResult::Failed("cause".into())),
            r#"True/Found False/FetchFailed [Forget("1-sync")] After(60s)"#,
        ),
        (
            &repo_without_source,
            add_sync_run(observe_usable_checkout(), RunState::Alive, None),
            r#"True/Found [Stop("1-sync")] Idle"#,
        ),
    ] {
        assert_eq!(describe_decision(repo, &observed), expected);
    }
}
