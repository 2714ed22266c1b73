//! Inspect, plan, apply and await: real tools for Expo's start and test, and fakes for the other operations.

mod compiled_tasks;
mod expo;
mod planning;
mod running;

use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::support::*;

const PUBSPEC: &str = "name: notes\ndependencies:\n  flutter:\n    sdk: flutter\n";
const PBXPROJ: &str = "SDKROOT = iphoneos;\nPRODUCT_BUNDLE_IDENTIFIER = dev.execbro.notes;\n";

const FLUTTER_APP: &[(&str, &str)] = &[
    ("pubspec.yaml", PUBSPEC),
    ("lib/main.dart", "void main() {}\n"),
    ("ios/Runner.xcodeproj/project.pbxproj", PBXPROJ),
    ("android/build.gradle", ""),
    (".gitignore", "/build/\n"),
];
const XCODE_APP: &[(&str, &str)] = &[
    ("Notes.xcodeproj/project.pbxproj", PBXPROJ),
    ("Notes.xcodeproj/project.xcworkspace/contents.xcworkspacedata", ""),
    ("Notes.xcodeproj/xcshareddata/xcschemes/Notes.xcscheme", ""),
    ("Notes/App.swift", "print(1)\n"),
];

impl TestEnvironment {
    fn create_directory(&self, name: &str, files: &[(&str, &str)]) -> PathBuf {
        let directory = self.root.join("home/code").join(name);
        files.iter().for_each(|(file, content)| write_file(&directory.join(file), content));
        directory
    }

    /// Creates an app whose `expo` or `react-native` executable is `script`.
    fn create_app_with_tool(&self, tool: &str, script: &str) -> PathBuf {
        let manifest = format!(r#"{{"dependencies": {{"{tool}": "1"}}, "scripts": {{"ios": "start"}}}}"#);
        let app = self.create_directory(tool, &[("package.json", &manifest), ("App.js", "")]);
        self.write_script(
            app.join("node_modules/.bin").join(tool),
            &format!("{}{script}", include_str!("../support/agent.sh")),
        );
        app
    }

    /// Returns the exit code and the JSON output.
    fn run_json_command(&self, line: &str, directory: &Path) -> (i32, Value) {
        let output = Output::from_command(
            self.create_execbro_command().args(line.split(' ')).arg("--json").current_dir(directory),
            "",
        );
        (output.code.unwrap(), serde_json::from_str(&output.stdout).unwrap_or_else(|_| panic!("{}", output.stderr)))
    }

    #[track_caller]
    fn create_plan(&self, plan_arguments: &str, directory: &Path) -> String {
        let (code, plan) = self.run_json_command(&format!("plan {plan_arguments}"), directory);
        assert_eq!(code, 0, "{plan:#}");
        plan["planId"].as_str().unwrap().to_owned()
    }

    /// Plans and applies, and returns `operation/NAME`.
    #[track_caller]
    fn start_operation(&self, plan_arguments: &str, directory: &Path) -> String {
        let created = self
            .run_execbro(&["apply", "--plan", &self.create_plan(plan_arguments, directory), "--approve"])
            .expect_success();
        created.replace(".execbro.dev", "").replace(" created", "")
    }

    fn wait_for_operation(&self, operation: &str, condition: &str) -> Output {
        self.run_execbro(&["wait", operation, &format!("--for={condition}"), "--timeout=5m"])
    }

    fn get_evidence(&self, operation: &str) -> Value {
        self.run_json_command(&format!("evidence {operation}"), &self.root).1
    }
}

fn extract_field(list: &Value, field: &str) -> Vec<String> {
    list.as_array().unwrap().iter().map(|item| item[field].as_str().unwrap_or("-").to_owned()).collect()
}
