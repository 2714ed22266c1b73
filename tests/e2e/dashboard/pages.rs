//! The pages in Chromium. docs/testing.md lists the variables that save screenshots or serve the pages from disk.

use execbro_resources::Phase;
use serde_json::json;

use super::server::{Server, create_browser_command};
use crate::support::*;

fn run_browser_script(env: &TestEnvironment, script: &str, screen: &str) {
    env.write_script("execbro", &format!("exec '{}' \"$@\"", env!("CARGO_BIN_EXE_execbro")));
    let _server = Server::start(env);
    let stdout = env.run_execbro(&["dashboard", "--link"]).expect_success();
    let link = stdout.lines().find_map(|line| line.strip_prefix("Sign in: ")).unwrap();
    let mut node = create_browser_command(env, &format!("tests/e2e/dashboard/{script}.mjs"));
    Output::from_command(node.args([link, screen]), "").expect_success();
}

fn run_first_task(screen: &str) {
    let env = TestEnvironment::with_state_directory("my state");
    let repo = env.create_checkout("shop", &[]);
    env.create_checkout("blog", &[]);
    env.run_shell(&repo.path, "for number in $(seq 30); do git branch task/old-$number; done");
    run_browser_script(&env, "first-run", screen);
    assert_eq!(env.read_file_at(&repo, "release", "work.txt").unwrap(), "Add a footer");
    assert_eq!(env.read_file_at(&repo, "main", "work.txt"), None);
}

fn find_and_clear_old_tasks(screen: &str) {
    let mut env = TestEnvironment::with_running_controller();
    let repo = env.create_repo();
    env.apply_task("base", "echo coupon >base", json!({"prompt": "Add a coupon\n\nThe field goes below the total."}));
    env.apply_task("validate", "exit 1", json!({"title": "Validate the coupon", "prompt": "Check the field."}));
    env.apply_task("banner", "touch banner", json!({"prompt": "Announce the sale"}));
    env.apply_task("footer", "echo footer >base", json!({"prompt": "Fix the footer"}));
    ["base", "banner", "footer"].into_iter().for_each(|name| drop(env.wait_for_success(name)));
    env.wait_for_completion("validate", Phase::Failed);
    env.apply_task("merge", "true", json!({"dependsOn": ["base", "footer"]}));
    env.wait_for_reason("merge", "DependencyConflict");
    env.kill_controller();
    for index in 0..55 {
        let spec = json!({"repo": "shop", "prompt": format!("Queued {index}"), "dependsOn": ["base"]});
        let spec: execbro_resources::TaskSpec = serde_json::from_value(spec).unwrap();
        env.client.create(&format!("queued-{index:02}"), &spec).unwrap();
    }
    run_browser_script(&env, "old-tasks", screen);
    assert!(env.read_file_at(&repo, "task/banner", "banner").is_some());
}

fn review_second_round(screen: &str) {
    let mut env = TestEnvironment::with_running_controller();
    let cart = "import { Text } from \"react-native\";\n\nexport const limit = 10;\n\n\
                // Shown above the list.\nexport function CartTitle({ count }: { count: number }) {\n  \
                return <Text style={styles.title}>{`${count} of ${limit} items`}</Text>;\n}\n";
    let check = "test ! -e broken || { echo 'FAIL Cart.test.tsx'; exit 1; }";
    let files = [("src/Cart.tsx", cart), ("check.sh", check), ("package-lock.json", "{}\n")];
    let repo = env.create_repo_with(&files, json!({"checks": ["sh check.sh"]}));
    let icon = |size: u32| project_path(&format!("dashboard/web/icon-{size}.png")).display().to_string();
    env.run_shell(
        &repo.path,
        &format!("mkdir assets; cp {} assets/logo.png; git add -A; git commit -qm Logo", icon(192)),
    );
    let script = format!(
        "cat >$LAB/marks/prompt
        case $(wc -l <$runs | tr -d ' ') in
        1) echo first turn; touch broken; sed -i.old s/10/25/ src/Cart.tsx; rm src/Cart.tsx.old; seq 1100 >package-lock.json
           cp {} assets/logo.png; mkdir -p .github/workflows; echo 'on: push' >.github/workflows/ci.yml
           echo 'export type Item = {{ id: string }};' >src/types.ts;;
        2) printf 'first fix'; rm broken; execbro finish --outcome done --summary 'Raises the limit.' >/dev/null;;
        *) echo second turn; sed -i.old s/25/20/ src/Cart.tsx; rm src/Cart.tsx.old; echo 'track();' >src/analytics.ts;;
        esac",
        icon(512)
    );
    let spec = json!({"prompt": "Raise the cart's limit to 25 items", "review": ["delivery"], "delivery": "direct"});
    env.apply_task("cart", &script, spec);
    env.wait_for_reason("cart", "WorkReady");
    let controller_pid = env.wait_for_process("execbro controller").pid;
    env.set_variable("CONTROLLER_PID", controller_pid.to_string());
    run_browser_script(&env, "second-round", screen);
    let prompt = read_file(env.marker_path("prompt"));
    for expected in ["Nearly there.", "## src/Cart.tsx:3\n", "> 3 | export const limit = 25;\n", "Make it 20."] {
        assert_contains(&prompt, expected);
    }
    assert_contains(&env.read_file_at(&repo, "main", "src/Cart.tsx").unwrap(), "limit = 20");
    // The withdrawn approval had no effect.
    let events = env.client.store.list_events(&env.client.get_task("cart").unwrap().key()).unwrap();
    assert_eq!(events.iter().filter(|event| event.reason == "Approved").count(), 2);
}

/// Adds at least one Task to each section of the queue.
fn fill_queue(env: &mut TestEnvironment) {
    env.update_config(json!({"maxDeviceFreeTasks": 1, "maxFixRounds": 0}));
    env.create_repo_with(
        &[("src/Cart.tsx", "export const limit = 10;\n")],
        json!({"featured": true, "checks": ["true"]}),
    );
    let check = "seq -f 'PASS %g' 100; test ! -e maps || { echo FAIL maps.test.ts; exit 1; }";
    let courier = env.create_checkout("courier", &[("check.sh", check)]);
    env.apply_resource("Repo", "courier", json!({"path": courier.path, "checks": ["sh check.sh"]}));
    env.start_controller();
    let apply_task = |name: &str, prompt: &str, script: &str, extra| {
        env.apply_task(name, script, merge_json(json!({"prompt": prompt}), &extra))
    };
    let decisions = "## Which currency?\n- Euros\n- Dollars\nWhy nothing settles it: no price in the repo has one.\n\
                     ## Round up or down?\n- Up\n- Down\nWhy nothing settles it: the ticket does not say.\n\n\
                     | Function | Callers | File |\n|-|-|-|\n\
                     | formatPriceWithCurrencySymbol | OrderSummaryScreen | src/checkout/prices.ts |";
    let verdict_script =
        format!("grep -q 'In euros' || echo '{decisions}' | execbro verdict --needs-decisions --file -");
    apply_task("prices", "Show prices with their currency", &verdict_script, json!({}));
    let markup =
        "echo '<img src=x onerror=\"document.title=1\">' | tee '<b>.txt'; echo ignored >.gitignore; touch ignored";
    apply_task("markup", "Allow <b> and <img> in notes", markup, json!({}));
    apply_task("maps", "Upgrade the maps library", "touch maps", json!({"repo": "courier"}));
    let edit = "echo 'export const limit = 25;' >src/Cart.tsx";
    apply_task("cart", "Raise the cart's limit to 25 items", edit, json!({"review": ["delivery"]}));
    let progress = "printf 'Reading 10%%\\rReading 90%%'; reach up; await never";
    apply_task("refresh", "Add pull-to-refresh to the orders screen", progress, json!({}));
    env.wait_for_marker("up");
    apply_task("dark", "Give the settings screen a dark mode", "true", json!({}));
    apply_task("eta", "Show the time of arrival on the map", "true", json!({"repo": "courier"}));
}

fn manage_queue_and_devices(screen: &str) {
    let mut env = TestEnvironment::new();
    let _hardware = env.install_fake_hardware();
    fill_queue(&mut env);
    write_file(&env.home().resources().join("typo.md"), "---\nrepo: shop\nreveiw: [plan]\n---\nAdd a tab\n");
    run_browser_script(&env, "management", screen);
    assert_eq!(env.wait_for_success("prices").turns[0].reply, "In euros, rounded up.");
    assert_eq!(env.wait_for_success("cart").reason.as_str(), "Unverified");
    assert!(env.wait_for_success("eta").started_at < env.wait_for_success("dark").started_at);
}

fn follow_task_to_its_proof(screen: &str) {
    let mut env = TestEnvironment::new();
    let plan = "The header takes its colour from `accent` in `src/theme.ts`, as do the buttons.\n\n\
                1. Change `accent` to **#b4441f**.\n2. Launch the app, and look at the Orders screen.\n\n\
                No `<View>` changes, and the tab bar follows by itself.";
    let _model = env.start_model(json!([
        {"text": plan},
        Model::call_bash(&set_accent_color_script("#b4441f")),
        Model::call_mcp_tool("claude", "execbro", "provision", json!({})),
        Model::call_mcp_tool("claude", "execbro", "screenshot", json!({})),
        Model::call_mcp_tool("claude", "execbro", "submit_flow", json!({"name": "orders", "steps": [{"tap": "Orders"}, {"expect": "Tulips"}]})),
        Model::call_bash("until [ -e $LAB/marks/watched-$EXECBRO_TASK ]; do sleep 0.1; done"),
        {"text": "The header and the buttons are now rust red."},
    ]));
    let repo = env.create_example_repo(json!({"checks": ["grep -q b4441f src/theme.ts"]}));
    env.enable_recordings();
    env.start_controller();
    run_browser_script(&env, "task-lifecycle", screen);
    let stdout = env.run_execbro(&["get", "tasks", "-o", "jsonpath={.items[*].metadata.name}"]).expect_success();
    assert_eq!(get_verified_color(&env.wait_for_success(&stdout)), "#b4441f");
    assert_contains(&env.read_file_at(&repo, &format!("task/{stdout}"), "src/theme.ts").unwrap(), "#b4441f");
}

#[test]
fn first_task_is_queued_from_empty_state_on_desktop() {
    run_first_task("desktop");
}

#[test]
fn old_tasks_are_found_and_cleared_on_desktop() {
    find_and_clear_old_tasks("desktop");
}

#[test]
fn second_round_is_reviewed_on_phone() {
    review_second_round("phone");
}

mod long {
    use super::*;

    #[test]
    fn every_kind_of_proof_result_is_shown() {
        let env = TestEnvironment::with_running_controller();
        env.create_repo();
        let script = "printf 'export const limit = 25;\\nexport const onFull = () => alert();\\n' >cart.ts";
        env.apply_task("cart", script, json!({}));
        let commit = env.wait_for_success("cart").commit.unwrap();
        let directory = env.home().report("cart");
        for name in ["before.png", "after.png", "difference.png"] {
            std::fs::copy(project_path("dashboard/web/icon-192.png"), directory.join(name)).unwrap();
        }
        let images = json!({"before": "before.png", "after": "after.png", "difference": "difference.png"});
        let failure = json!({"stepIndex": 1, "isCrash": false, "message": "not on screen"});
        let steps = ["tap Cart", "expect 25 items"];
        let details = json!({
            "commit": commit,
            "regressions": [{"subject": "route /help", "device": "browser", "commit": commit, "images": {},
                             "message": "TypeError: <b>topics</b> is undefined"}],
            "flows": [
                {"name": "checkout", "origin": "Repo", "device": "browser", "verdict": "AlreadyFailing", "steps": steps,
                 "explanation": "It fails on both commits.", "baseFailure": failure, "finalFailure": failure, "images": {}},
                {"name": "limit-notice", "origin": "Agent", "device": "browser", "verdict": "ShowsChange", "steps": steps,
                 "explanation": "It fails on the base commit.", "baseFailure": failure, "images": images},
            ],
            "routes": [
                {"route": "/", "device": "browser", "verdict": "Unchanged", "explanation": "", "newConsoleErrors": [], "images": {}},
                {"route": "/orders", "device": "browser", "verdict": "Changed", "explanation": "",
                 "newConsoleErrors": ["Each child needs a key"], "images": {"after": "after.png"}},
            ],
            "exceptions": [{"device": "browser", "message": "RangeError: invalid count"}],
            "retiredFlows": [{"name": "full-cart", "retirement": "Withdrawn", "steps": steps, "verdict": "Failed", "explanation": ""}],
            "writes": [{"method": "POST", "url": "https://api.example.test/cart", "count": 2}],
            "limitations": ["The route /order/[id] needs a parameter."],
            "coverage": {"measured": [{"path": "cart.ts", "executedLines": [1], "unexecutedLines": [2]}]},
        });
        write_file(&directory.join("proof.json"), &details.to_string());
        ["phone", "desktop"].into_iter().for_each(|screen| run_browser_script(&env, "proof-details", screen));
    }

    #[test]
    fn first_task_is_queued_from_empty_state_on_phone() {
        run_first_task("phone");
    }

    #[test]
    fn old_tasks_are_found_and_cleared_on_phone() {
        find_and_clear_old_tasks("phone");
    }

    #[test]
    fn second_round_is_reviewed_on_desktop() {
        review_second_round("desktop");
    }

    #[test]
    fn queue_and_devices_are_managed_on_desktop() {
        manage_queue_and_devices("desktop");
    }

    #[test]
    fn task_is_followed_to_its_proof_on_desktop() {
        follow_task_to_its_proof("desktop");
    }

    #[test]
    fn task_is_followed_to_its_proof_on_phone() {
        follow_task_to_its_proof("phone");
    }

    #[test]
    fn queue_and_devices_are_managed_on_phone() {
        manage_queue_and_devices("phone");
    }
}
