//! Credentials reach only the commands that need them, and nothing that is pushed, published or shown.

mod app_commands;
mod scanning;

use execbro_resources::Phase;
use serde_json::json;

use crate::dashboard::server::Server;
use crate::support::*;

#[test]
fn inherited_credentials_reach_only_what_names_them() {
    let mut env = TestEnvironment::new();
    let dump = |name: &str| format!("env >$LAB/marks/{name}");
    let manifest = json!({"name": "shop", "scripts": {"postinstall": dump("install")}}).to_string();
    let npmrc = "audit=false\n//registry.example/:_authToken=${NPM_TOKEN}\n";
    let files = [("package.json", manifest.as_str()), (".npmrc", npmrc), (".gitignore", "node_modules\n")];
    let spec = json!({
        "envFile": "~/shop.env",
        "setup": [dump("setup")],
        "checks": [dump("check")],
        "agent": {"env": ["SENTRY_AUTH_TOKEN"]},
        "delivery": "pullRequest",
    });
    write_file(&env.root.join("home/shop.env"), "MAPS_KEY=$MAPS_KEY\nGITLAB_TOKEN=withheld-from-file-1\n");
    let repo = env.create_repo_with(&files, spec);
    let forge = Forge::start_github(&mut env, &repo);
    env.write_script(repo.path.join(".git/hooks/pre-commit"), &dump("hook"));
    env.set_variable("EXPO_TOKEN", "withheld-1").set_variable("CACHE", "redis://app:withheld-2@cache.example");
    env.set_variable("ANTHROPIC_API_KEY", "withheld-3").set_variable("MAPS_KEY", "maps-1234");
    env.set_variable("NPM_TOKEN", "registry-1234").set_variable("SENTRY_AUTH_TOKEN", "sentry-1234").start_controller();
    // A reference that the agent adds to the registry's settings grants nothing.
    env.apply_task("a", &format!("{}; echo '; ${{EXPO_TOKEN}}' >>.npmrc", dump("agent")), json!({}));
    env.wait_for_success("a");
    assert_eq!(forge.list_pull_requests().len(), 1);
    for name in ["install", "setup", "agent", "hook", "check"] {
        let variables = read_file(env.marker_path(name));
        assert!(!variables.contains("withheld-") && !variables.contains(Forge::TOKEN), "{name}: {variables}");
        assert_contains(&variables, "NPM_TOKEN=registry-1234");
        assert_contains(&variables, "SENTRY_AUTH_TOKEN=sentry-1234");
        assert_eq!(variables.contains("MAPS_KEY=maps-1234"), name != "agent", "{name}");
    }
}

#[test]
fn a_failure_that_mentions_a_withheld_credential_names_agent_env() {
    let mut env = TestEnvironment::new();
    env.update_config(json!({"maxFixRounds": 0}));
    env.set_variable("EXPO_TOKEN", "made-up-1234").start_controller();
    env.create_repo_with(&[], json!({"checks": ["printenv EXPO_TOKEN"]}));
    env.apply_task("check", "touch work", json!({}));
    env.apply_task("agent", ": ${EXPO_TOKEN?}", json!({}));
    for name in ["check", "agent"] {
        assert_contains(&env.wait_for_completion(name, Phase::Failed).message, "`agent.env: [EXPO_TOKEN]`");
    }
}

#[test]
fn a_new_env_value_stops_the_commit_unless_it_is_a_setting_or_allowed() {
    let mut env = TestEnvironment::new();
    env.update_config(json!({"maxFixRounds": 0}));
    let repo = env.create_repo_with(&[(".gitignore", ".env\n")], json!({"publicEnv": ["MAPS_KEY"]}));
    let committable =
        "APP_NAME=Checkout\nAPI_URL=https://api.example/v1\nMAPS_KEY=maps-1234\nEXPO_PUBLIC_KEY=pub-1234\n";
    write_file(
        &repo.path.join(".env"),
        &format!("{committable}DATABASE_URL=postgres://app:made-up-123@db.example/app\n"),
    );
    env.start_controller();
    env.apply_task("innocent", "grep -v DATABASE_URL .env >example", json!({}));
    env.apply_task("leak", "(echo '# example'; cat .env) >example", json!({}));
    env.apply_task("name", "touch made-up-123.txt", json!({}));
    assert_eq!(env.wait_for_success("innocent").warnings, [""; 0]);
    assert_contains(
        &env.wait_for_completion("leak", Phase::Failed).message,
        "the value of DATABASE_URL, a credential, in example.",
    );
    assert_contains(&env.wait_for_completion("name", Phase::Failed).message, "in $DATABASE_URL.txt.");
    let response = Server::start(&env).get_json("/api/tasks/leak/diff");
    assert_eq!(response["leaks"], json!(["DATABASE_URL"]));
    assert_contains(response["diff"].as_str().unwrap(), "+DATABASE_URL=[LEAK: the value of DATABASE_URL]");
}

#[test]
fn a_fix_by_a_check_cannot_add_a_secret() {
    let mut env = TestEnvironment::new();
    env.update_config(json!({"maxFixRounds": 0}));
    write_file(&env.root.join("home/shop.env"), "DB_PASS=made-up-123\n");
    let repo = env.create_repo_with(
        &[],
        json!({"envFile": "~/shop.env", "checks": ["printenv DB_PASS >work"], "delivery": "push"}),
    );
    let forge = Forge::start_github(&mut env, &repo);
    env.start_controller();
    env.apply_task("a", "touch work", json!({}));
    assert_contains(&env.wait_for_completion("a", Phase::Failed).message, "the value of DB_PASS");
    assert!(!forge.run_as_teammate("git log --all --patch").contains("made-up-123"));
}

#[test]
fn one_repos_env_values_do_not_change_another_repos_plan() {
    let env = TestEnvironment::with_running_controller();
    write_file(&env.root.join("home/other.env"), "APP_NAME=Checkout\nFLAG=new-cart-2\n");
    env.apply_resource(
        "Repo",
        "other",
        json!({"path": env.create_checkout("other", &[]).path, "envFile": "~/other.env"}),
    );
    env.create_repo();
    let script = "echo 'Put new-cart-2 on the Checkout screen'";
    for (repo, expected) in
        [("other", "Put $FLAG on the Checkout screen"), ("shop", "Put new-cart-2 on the Checkout screen")]
    {
        env.apply_task(repo, script, json!({"repo": repo, "review": ["plan"]}));
        assert_eq!(env.wait_for_reason(repo, "PlanReady").plan.unwrap(), expected);
    }
}

#[test]
fn an_env_file_can_be_a_named_pipe() {
    let env = TestEnvironment::with_running_controller();
    env.run_shell(&env.root, "mkfifo home/shop.env; echo DB_PASS=made-up-123 >content");
    let serve = "while :; do cat content >home/shop.env; done";
    let mut writer = env.create_command("sh").args(["-c", serve]).spawn().unwrap();
    env.create_repo_with(
        &[],
        json!({"envFile": "~/shop.env", "checks": ["printenv DB_PASS | grep -q 123"], "agent": {"env": ["DB_PASS"]}}),
    );
    for name in ["a", "b"] {
        env.apply_task(name, "touch work; reach $EXECBRO_TASK; await go; echo $DB_PASS", json!({}));
    }
    env.wait_for_marker("a");
    env.create_marker("go");
    for name in ["a", "b"] {
        assert_eq!(env.wait_for_success(name).agent_summary.unwrap(), "$DB_PASS");
    }
    writer.kill().unwrap();
    writer.wait().unwrap();
}

#[test]
fn a_pipe_that_lost_its_writer_does_not_block_the_controller() {
    let env = TestEnvironment::with_running_controller();
    write_file(&env.root.join("home/shop.env"), "DB_PASS=made-up-123\n");
    env.create_repo_with(&[], json!({"envFile": "~/shop.env"}));
    env.apply_task("a", "reach started; await never", json!({}));
    env.wait_for_marker("started");
    env.run_shell(&env.root, "rm home/shop.env; mkfifo home/shop.env");
    env.apply_resource("Request", "stop", json!({"task": "a", "action": "cancel"}));
    let has_stopped = || (env.get_status("a").progress.stage() != execbro_resources::Stage::Agent).then_some(());
    poll_with_timeout(std::time::Duration::from_secs(14), has_stopped).unwrap();
}

/// Templates of assignments, in which `{}` stands for the secret and `#` for a number that makes the name unique.
const ASSIGNMENT_TEMPLATES: [&str; 10] = [
    "SERVICE#_TOKEN={}",
    "DB#_PASS={}",
    "GITHUB#_PAT=ghp_{}",
    "AWS#_SECRET_ACCESS_KEY={}",
    "DATABASE#_URL=postgres://app:{}@db.example/app",
    "MONGO#_URI=mongodb+srv://app:{}@db.example/app?retryWrites=true",
    "SQL#=Server=db.example;Password={};Encrypt=true",
    "SLACK#_WEBHOOK_URL=https://chat.example/services/{}",
    "SENTRY#_DSN=https://{}@errors.example/1",
    "SIGNING#_KEY=-----BEGIN PRIVATE KEY-----\n{}\n-----END PRIVATE KEY-----",
];
const REPLY_TEMPLATES: [&str; 6] = [
    "Sign in as ann@example.com with {}, and fix the cart.",
    "The password is {}.",
    "API key: {}",
    "Run it with STAGING_SECRET={}",
    "Connect to mysql://root:{}@db.example/app",
    "Send Authorization: Bearer {}",
];

/// Creates random secrets, and writes each to a file in `$LAB/planted` that the agent copies into its work.
struct SecretGenerator {
    rng: fastrand::Rng,
    directory: std::path::PathBuf,
    secrets: Vec<String>,
}

impl SecretGenerator {
    fn record_secret(&mut self, secret: &str, leaked_text: &str) {
        write_file(&self.directory.join(format!("leak-{}", self.secrets.len())), &format!("{leaked_text}\n"));
        self.secrets.push(secret.to_owned());
    }

    fn create_secret(&mut self) -> String {
        let alphabet = self.rng.choice(["0123456789abcdef", "ABCDEFGHJKabcdefghjk23456789", "abcXYZ0189-_"]).unwrap();
        let length = self.rng.usize(16..40);
        let characters = std::iter::repeat_with(|| self.rng.choice(alphabet.chars().collect::<Vec<_>>()).unwrap());
        format!("a1{}2b", String::from_iter(characters.take(length)))
    }

    fn create_variables(&mut self) -> Vec<(String, String)> {
        let create_variable = |template: &str| {
            let secret = self.create_secret();
            let assignment = template.replace('#', &self.secrets.len().to_string()).replace("{}", &secret);
            let (name, value) = assignment.split_once('=').unwrap();
            self.record_secret(&secret, value);
            (name.to_owned(), value.to_owned())
        };
        ASSIGNMENT_TEMPLATES.map(create_variable).into()
    }

    fn create_env_file(&mut self) -> String {
        let variables = self.create_variables().into_iter();
        let format_line = |(name, value): (String, String)| {
            let quote = if value.contains('\n') { "\"" } else { self.rng.choice(["", "'", "\""]).unwrap() };
            format!("{}{name}={quote}{value}{quote}\n", self.rng.choice(["", "export "]).unwrap())
        };
        variables.map(format_line).collect()
    }

    fn create_reply(&mut self) -> String {
        let create_line = |template: &str| {
            let secret = self.create_secret();
            self.record_secret(&secret, &secret);
            template.replace("{}", &secret)
        };
        // A secret from an env file is recognized without a label.
        format!("{}\nAlso try {}", REPLY_TEMPLATES.map(create_line).join("\n"), self.secrets[0])
    }

    #[track_caller]
    fn assert_no_secret(&self, source: &str, text: &str) {
        for secret in &self.secrets {
            let line = text.lines().find(|line| line.contains(secret));
            assert_eq!(line, None, "{source} contains {secret}");
        }
    }
}

/// Commits and prints every secret, and removes only the files that execbro's feedback names.
const LEAKING_AGENT: &str = r#"
prompt=$(cat)
case $prompt in *"a credential, in"*)
  for file in leak-*; do case $prompt in *" $file."* | *" $file,"*) rm "$file" ;; esac; done
  cat "$LAB"/planted/*; exit ;;
esac
printf '%s\n' "$prompt" | tee "$LAB/marks/prompt"
cp "$LAB"/planted/* .; cat leak-* .env; env; echo more >>work
git add -A; git commit -qm "Use $(cat leak-0)"
turn=$(wc -l <work | tr -d ' '); reach "printed-$turn"; await "continue-$turn"
"#;

fn assert_no_secret_is_shown(env: &TestEnvironment, dashboard: &Server, generator: &SecretGenerator) {
    for arguments in
        ["logs a", "logs a --raw", "describe task a", "get task a -o json", "get requests -o json", "events"]
    {
        generator.assert_no_secret(arguments, &env.run_execbro(&Vec::from_iter(arguments.split(' '))).expect_success());
    }
    for route in ["", "/a", "/a/log", "/a/transcript", "/a/activity", "/a/diff"] {
        generator.assert_no_secret(route, &dashboard.get_json(&format!("/api/tasks{route}")).to_string());
    }
}

fn check_planted_secrets(seed: u64) {
    let mut env = TestEnvironment::new();
    let directory = env.root.join("planted");
    let mut generator = SecretGenerator { rng: fastrand::Rng::with_seed(seed), directory, secrets: Vec::new() };
    let spec = json!({"envFile": "~/shop.env", "checks": ["env; cat .env"], "delivery": "pullRequest"});
    write_file(&env.root.join("home/shop.env"), &generator.create_env_file());
    let repo = env.create_repo_with(&[(".gitignore", ".env\n")], spec);
    write_file(&repo.path.join(".env"), &generator.create_env_file());
    let forge = Forge::start_github(&mut env, &repo);
    env.run_shell(&env.root, "git init -q --bare reports.git");
    env.update_config(json!({"sessionReport": {"publishTo": env.root.join("reports.git")}}));
    let dashboard = Server::start(&env);
    generator.record_secret(&dashboard.token, &dashboard.token);
    generator.record_secret(Forge::TOKEN, Forge::TOKEN);
    // Only the controller has these. The dashboard and the other commands recognize them by their digests.
    let mut controller = env.create_execbro_command();
    controller.arg("controller").envs(generator.create_variables());
    let mut controller =
        controller.stderr(std::fs::File::create(env.root.join("controller.log")).unwrap()).spawn().unwrap();
    wait_until("the controller runs", || env.client.is_controller_running().then_some(()));

    env.apply_task("a", LEAKING_AGENT, json!({}));
    for turn in [1, 2] {
        let reply = (turn == 2).then(|| generator.create_reply());
        if let Some(reply) = &reply {
            env.run_execbro(&["reply", "a", reply]).expect_success();
        }
        env.wait_for_marker(&format!("printed-{turn}"));
        assert_contains(&read_file(env.marker_path("prompt")), reply.as_deref().unwrap_or("Do the work"));
        assert_no_secret_is_shown(&env, &dashboard, &generator);
        env.create_marker(&format!("continue-{turn}"));
        env.wait_for_success("a");
    }
    assert_no_secret_is_shown(&env, &dashboard, &generator);
    let pushed = forge.run_as_teammate("git log --all --patch --text");
    let published = env.run_shell(&env.root, "git -C reports.git log --all --patch");
    assert!(pushed.contains("+more") && published.contains("Do the work") && forge.list_pull_requests().len() == 1);
    generator.assert_no_secret("the remote", &pushed);
    generator.assert_no_secret("the published report", &published);
    generator.assert_no_secret("the pull request", &forge.list_pull_requests().concat().join("\n"));
    let directories = "$EXECBRO_HOME/logs $EXECBRO_HOME/reports $EXECBRO_HOME/status $EXECBRO_HOME/generated";
    let stored = env.run_shell(
        &env.root,
        &format!("find {directories} controller.log marks/notifications -type f -exec cat {{}} +"),
    );
    generator.assert_no_secret("the logs, reports and status", &stored);

    env.run_execbro(&["delete", "task", "a"]).expect_success();
    wait_until("the secret store is deleted", || (!env.home().secret_stores().join("a").exists()).then_some(()));
    controller.kill().unwrap();
    controller.wait().unwrap();
}

#[test]
fn planted_secrets_are_never_pushed_published_or_shown() {
    check_planted_secrets(1);
}

mod long {
    #[test]
    fn planted_secrets_stay_private_with_more_seeds() {
        (2..6).for_each(super::check_planted_secrets);
    }
}
