//! Tasks share Metro's cache, and none of them gets a transform whose inputs have changed.

use execbro_drivers::metro::add_cache_guard;
use execbro_resources::{ConditionType, Phase};
use serde_json::json;

use crate::support::*;

#[test]
fn changed_inputs_invalidate_cached_transform() {
    let env = TestEnvironment::new();
    // Inlines a value from a module that the config loads, a variable that it names, and the number of the Metro run.
    let plugin = "module.exports = () => ({visitor: {StringLiteral({node}) {
        if (node.value !== 'INLINE') return;
        node.value = `<${require('./settings').value} ${process.env.FLAVOUR} ${process.env['RUN' + 'INDEX']}>`;
        delete node.extra;
    }}});";
    let files = [
        ("babel.config.js", "module.exports = {plugins: ['./build/plugin']};"),
        ("build/plugin.js", plugin),
        ("build/settings.js", "exports.value = 'a';"),
        ("own.js", "log('INLINE');"),
        ("node_modules/pure/index.js", "log('INLINE', process.env.NODE_ENV);"),
        ("node_modules/late/index.js", "log('INLINE');"),
        ("node_modules/configured/index.js", "log('INLINE', process.env.APP_MANIFEST);"),
    ];
    let repo = env.create_checkout("shop", &files);
    let node_options = add_cache_guard(None, &env.root).unwrap();
    let transform = |run_index: &str, flavour: &str, arguments: &[&str]| {
        let mut command = env.create_command("node");
        command.arg(project_path("tests/e2e/support/metro-transform.js")).args(arguments).current_dir(&repo.path);
        command.env("NODE_OPTIONS", &node_options).env("NODE_PATH", tool_path("bare-app/node_modules"));
        command.env("RUNINDEX", run_index).env("FLAVOUR", flavour);
        serde_json::from_str::<Vec<String>>(&Output::from_command(&mut command, "").expect_success()).unwrap()
    };
    let [pure, late, configured] = ["pure", "late", "configured"].map(|name| format!("node_modules/{name}/index.js"));
    let edit_settings = "!echo \"exports.value = 'b';\" >build/settings.js";

    assert_eq!(transform("1", "x", &[&pure, &configured, "own.js"]), ["a x 1"; 3]);
    assert_eq!(transform("2", "x", &[&pure, &configured, "own.js"]), ["a x 1", "a x 2", "a x 2"]);
    assert_eq!(transform("3", "y", &[&pure]), ["a y 3"]);
    // The config is edited while Metro runs. That result must not be stored under the key of the original config.
    assert_eq!(transform("4", "x", &[&pure, edit_settings, &late]), ["a x 1", "b x 4"]);
    assert_eq!(transform("5", "x", &[&pure]), ["b x 5"]);
    env.run_git(&repo, "checkout build");
    assert_eq!(transform("6", "x", &[&pure, &late]), ["a x 1", "a x 6"]);
    write_file(&repo.path.join("yarn.lock"), "# Another version of a Babel preset");
    assert_eq!(transform("7", "x", &[&pure]), ["a x 7"]);
    write_file(&repo.path.join("patches/babel-preset-expo+59.0.6.patch"), "A change to a Babel preset");
    assert_eq!(transform("8", "x", &[&pure]), ["a x 8"]);
}

mod long {
    use super::*;

    #[test]
    fn app_config_change_is_verified_in_development_mode() {
        let mut env = TestEnvironment::new();
        env.set_variable("NODE_ENV", "production").set_variable("BABEL_ENV", "production");
        env.update_config(json!({"maxFixRounds": 0}));
        let repo = env.create_example_repo(json!({"verify": "required"}));
        let guard = "import Constants from 'expo-constants';
        if (!__DEV__ || process.env.NODE_ENV !== 'development') throw new Error('This is a production bundle');
        if (Constants.expoConfig?.extra?.isBroken) throw new Error('The config is broken');";
        write_file(&repo.path.join("index.ts"), &format!("{}\n{guard}", read_file(repo.path.join("index.ts"))));
        env.run_git(&repo, "commit -qam 'Read the app config'");
        env.start_controller();
        env.apply_task("warm", "echo change >>README.md", json!({}));
        assert!(env.wait_for_success("warm").conditions.is_true(ConditionType::Verified));

        let edit = "const app = require('./app.json'); app.expo.extra = {isBroken: true}; fs.writeFileSync('app.json', JSON.stringify(app))";
        env.apply_task("breaks", &format!("node -e \"{edit}\""), json!({}));
        let status = env.wait_for_completion("breaks", Phase::Failed);
        assert_eq!(status.reason.as_str(), "AppFailed");
        assert_contains(&status.message, "The config is broken");
    }
}
