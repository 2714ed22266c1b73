//! The npm packages and the Homebrew formula, built from this binary.

mod long {
    use crate::support::*;

    /// Packs the binaries as the release `version`, and installs the npm tarballs globally under `$HOME/npm`.
    fn install_release(env: &TestEnvironment, version: &str) {
        let system = if cfg!(target_os = "macos") { "apple-darwin" } else { "unknown-linux-gnu" };
        let name = format!("execbro-v{version}-{}-{system}", std::env::consts::ARCH);
        let script = format!(
            "set -e; mkdir -p {version}/{name}/bin; cd {version}; cp '{}' '{}' {name}/bin
            tar -cf - {name} | gzip -1 >{name}.tar.gz
            node '{}' . https://example.test/execbro/releases/download/v{version}
            npm install --global --offline --prefix \"$HOME/npm\" ./*.tgz",
            env!("CARGO_BIN_EXE_execbro"),
            env!("CARGO_BIN_EXE_execbro-task"),
            project_path("packaging/build.mjs").display(),
        );
        env.run_shell(&env.root, &script);
    }

    #[test]
    fn npm_install_runs_the_demo_and_survives_an_upgrade() {
        let mut env = TestEnvironment::new();
        env.warm_cache();
        ["systemctl", "loginctl"].iter().for_each(|program| env.write_script(program, "true"));
        let run_installed = |command: &str| env.run_shell(&env.root, &format!("PATH=$HOME/npm/bin:$PATH; {command}"));
        install_release(&env, "1.0.0");
        assert_contains(&run_installed("execbro demo"), "(Verified)");
        assert_contains(&run_installed("execbro-task --help"), "Usage");
        assert_contains(
            &read_file(env.root.join("1.0.0/execbro.rb")),
            "url \"https://example.test/execbro/releases/download/v1.0.0/",
        );

        run_installed("execbro service install");
        install_release(&env, "1.0.1");
        let unit = read_file(env.root.join("home/.config/systemd/user/execbro.service"));
        let command = unit.lines().find_map(|line| line.strip_prefix("ExecStart=")).unwrap();
        let program = &shell_words::split(command).unwrap()[0];
        assert_contains(program, "/npm/lib/node_modules/");
        assert_contains(&run_installed(&format!("'{program}' --version")), "execbro");
    }
}
