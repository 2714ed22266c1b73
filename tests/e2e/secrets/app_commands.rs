//! The credentials that Metro and native builds get.

mod long {
    use serde_json::json;

    use crate::native_builds::{create_expo_env, request_platforms};
    use crate::support::*;

    #[test]
    fn metro_and_native_builds_get_only_the_named_credentials() {
        let (mut env, _hardware, repo) = create_expo_env(json!({"agent": {"env": ["SENTRY_AUTH_TOKEN"]}}));
        // Expo's commands load this file, and their first argument is their name.
        let config =
            "require('fs').writeFileSync(`${process.env.LAB}/marks/${process.argv[2]}`, JSON.stringify(process.env));
            module.exports = ({config}) => config;";
        write_file(&repo.path.join("app.config.js"), config);
        env.run_shell(&repo.path, "git add -A; git commit -qm config");
        let fake_compiler = read_file(env.root.join("bin/xcodebuild"));
        env.write_script("xcodebuild", &format!("env >$LAB/marks/xcodebuild\n{fake_compiler}"));
        env.set_variable("EXPO_TOKEN", "withheld-1234").set_variable("SENTRY_AUTH_TOKEN", "sentry-1234");
        env.start_controller();
        env.apply_task("a", "execbro provision", request_platforms(&["ios"]));
        env.wait_for_success("a");
        for command in ["start", "prebuild", "xcodebuild"] {
            let variables = read_file(env.marker_path(command));
            assert!(
                variables.contains("sentry-1234") && !variables.contains("withheld-1234"),
                "{command}: {variables}"
            );
        }
    }
}
