//! The repositories to measure on. `tests/bench` has put their manifests under target/tools.

use crate::support::{Repo, TestEnvironment, project_path, read_file, tool_path, write_file};

const FILE_COUNT: usize = 50_000;

impl TestEnvironment {
    fn copy_manifests(&self, input: &str, files: &[&str]) {
        let from = tool_path(input);
        let to = self.root.join("home/code/shop");
        files.iter().for_each(|file| write_file(&to.join(file), &read_file(from.join(file))));
    }

    /// An Expo Router app with over 40 dependencies.
    pub fn create_router_checkout(&self) -> Repo {
        self.copy_manifests("router-app", &["package.json", "package-lock.json"]);
        let page = "import { Text } from 'react-native';\nexport default () => <Text>Hello</Text>;\n";
        self.create_checkout(
            "shop",
            &[
                ("app/index.js", page),
                ("app.json", r#"{"expo": {"slug": "big"}}"#),
                (".gitignore", "node_modules/\n.expo/\n"),
            ],
        )
    }

    /// The example app with pnpm's lockfile. Its store is filled from the registry.
    pub fn create_pnpm_checkout(&self) -> Repo {
        let repo = self.create_example_checkout();
        let script =
            "pnpm import; rm package-lock.json; pnpm install; git clean -qfdX; git add -A; git commit -qm pnpm";
        self.run_shell(&repo.path, script);
        repo
    }

    /// An npm workspace: the example app, beside 50,000 other tracked files.
    pub fn create_monorepo_checkout(&self) -> Repo {
        let copy =
            "mkdir -p $HOME/code/shop/apps/mobile; cp -R app.json index.ts public src $HOME/code/shop/apps/mobile";
        self.run_shell(&project_path("examples/app"), copy);
        self.copy_manifests("monorepo", &["package.json", "package-lock.json", "apps/mobile/package.json"]);
        for number in 0..FILE_COUNT {
            let file = format!("home/code/shop/services/s{}/m{}/f{number}.ts", number / 1000, number / 25);
            write_file(&self.root.join(file), &format!("export const value{number} = {number};\n").repeat(40));
        }
        let repo = self.create_checkout("shop", &[(".gitignore", "node_modules/\n.expo/\n")]);
        // Pack the objects, as in a fresh clone.
        self.run_git(&repo, "repack -adq");
        repo
    }
}
