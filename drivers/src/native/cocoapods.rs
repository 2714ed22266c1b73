//! `pod install`, through Bundler where the project's Gemfile provides CocoaPods.

use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};
use regex::Regex;

use crate::shell::{self, CommandError, Environment};

/// CocoaPods aborts without a UTF-8 locale, and a service has no locale. Xcode's build phases and Flutter run it too.
pub(super) const UTF8_LOCALE: [(&str, &str); 2] = [("LANG", "en_US.UTF-8"), ("LC_ALL", "en_US.UTF-8")];

/// Installs the pods of the Podfile in `ios_directory`, which is inside `repo_root`.
pub(super) fn install_pods(repo_root: &Path, ios_directory: &Path, environment: &Environment) -> Result<()> {
    let build_command = |arguments: &[&str]| -> Command {
        let mut command = environment.build_command(arguments[0], ios_directory);
        command.args(&arguments[1..]).envs(UTF8_LOCALE);
        command
    };
    let run = |arguments: &[&str]| shell::run_logged(&mut build_command(arguments), &arguments.join(" "));
    let prepare_bundle = || {
        run(&["bundle", "check"]).or_else(|_| run(&["bundle", "install"]))?;
        run(&["bundle", "exec", "pod", "--version"])
    };
    let has_pod = environment.find_program("pod").is_some();
    let has_bundled_pod =
        environment.find_program("bundle").is_some() && gemfile_has_cocoapods(repo_root, ios_directory)?;
    let pod: &[&str] = match has_bundled_pod.then(prepare_bundle) {
        Some(Ok(())) => &["bundle", "exec", "pod"],
        Some(Err(error)) if !has_pod => return Err(error),
        // The template's Gemfile often does not install with the system's Ruby, and its users run `pod` directly.
        _ => {
            ensure!(has_pod, "building for iOS needs CocoaPods, but `pod` is not on PATH; `brew install cocoapods`");
            &["pod"]
        }
    };
    run(&[pod, &["install"]].concat()).or_else(|error| {
        let has_stale_specs = error
            .downcast_ref::<CommandError>()
            .is_some_and(|failure| ["pod repo update", "repo-update"].iter().any(|hint| failure.output.contains(hint)));
        ensure!(has_stale_specs, error);
        run(&[pod, &["install", "--repo-update"]].concat())
    })
}

/// Whether the Gemfile that Bundler would use lists CocoaPods, or its lockfile has it as another gem's dependency.
fn gemfile_has_cocoapods(repo_root: &Path, ios_directory: &Path) -> Result<bool> {
    let mut directories = ios_directory.ancestors().take_while(|directory| directory.starts_with(repo_root));
    let Some(directory) = directories.find(|directory| directory.join("Gemfile").is_file()) else { return Ok(false) };
    let read = |name: &str| std::fs::read_to_string(directory.join(name)).unwrap_or_default();
    Ok(Regex::new(r#"(?m)^[^#\n]*(?-u:\b)gem\s*\(?\s*['"]cocoapods['"]"#)?.is_match(&read("Gemfile"))
        || read("Gemfile.lock").contains("\n    cocoapods ("))
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    /// As CocoaPods, it needs a UTF-8 locale, and advises an update while `ios/stale` exists.
    const FAKE_POD_SCRIPT: &str = r#"
        case "$LC_ALL" in *.UTF-8) ;; *) echo 'Unicode Normalization not appropriate for ASCII-8BIT'; exit 1 ;; esac
        if [ -e broken ]; then echo '[!] Invalid `Podfile` file'; exit 1; fi
        if [ -e stale ] && [ "$*" = install ]; then
          echo ' * out-of-date source repos which you can update with `pod repo update` or with `pod install --repo-update`.'
          exit 31
        fi"#;
    /// As Bundler, it runs only the executables of the gems that it has installed.
    const FAKE_BUNDLE_SCRIPT: &str = r#"
        case "$1" in
          check) [ -e installed ] ;;
          install) [ ! -e old-ruby ] && : >installed ;;
          exec) [ -e installed ] || { echo "can't find executable pod for gem cocoapods"; exit 1; } ;;
        esac"#;
    const TEMPLATE_GEMFILE: &str = "source 'https://rubygems.org'\ngem 'cocoapods', '>= 1.13'\n";

    /// Returns the commands that ran, and the error if any. `files` are relative to the parent of the repository.
    fn run_install(programs: &[&str], files: &[(&str, &str)]) -> (String, Option<String>) {
        let directory = tempfile::tempdir().unwrap();
        let path = |relative: &str| directory.path().join(relative);
        std::fs::create_dir_all(path("repo/app/ios")).unwrap();
        std::fs::create_dir(path("bin")).unwrap();
        for (name, content) in files {
            std::fs::write(path(name), content).unwrap();
        }
        for program in programs {
            let body = if *program == "pod" { FAKE_POD_SCRIPT } else { FAKE_BUNDLE_SCRIPT };
            let file = path("bin").join(program);
            std::fs::write(&file, format!("#!/bin/sh\necho \"{program} $*\" >>calls\n{body}\n")).unwrap();
            std::fs::set_permissions(file, std::fs::Permissions::from_mode(0o755)).unwrap();
        }
        let mut environment = Environment::default();
        environment.variables.insert("PATH".into(), path("bin").into());
        environment.variables.insert("LC_ALL".into(), "C".into());
        let result = install_pods(&path("repo"), &path("repo/app/ios"), &environment);
        let calls = std::fs::read_to_string(path("repo/app/ios/calls")).unwrap_or_default();
        (calls.trim().replace('\n', "; "), result.err().map(|error| error.to_string()))
    }

    #[test]
    fn bundler_is_used_only_with_working_cocoapods_gem() {
        let bundler_calls = "bundle check; bundle install; bundle exec pod --version; bundle exec pod install";
        let lockfile = "GEM\n  specs:\n    cocoapods (1.16.2)\n";
        let cases: [(&[(&str, &str)], &str); 9] = [
            (&[], "pod install"),
            (&[("repo/app/Gemfile", "gem 'fastlane'\n")], "pod install"),
            (&[("repo/app/Gemfile", "# gem 'cocoapods'\ngem 'cocoapods-keys'\n")], "pod install"),
            (&[("Gemfile", TEMPLATE_GEMFILE)], "pod install"),
            (&[("repo/Gemfile", TEMPLATE_GEMFILE), ("repo/app/ios/Gemfile", "gem 'fastlane'\n")], "pod install"),
            (&[("repo/app/Gemfile", TEMPLATE_GEMFILE)], bundler_calls),
            (&[("repo/Gemfile", "gem(\"cocoapods\")")], bundler_calls),
            (&[("repo/app/Gemfile", "gemspec\n"), ("repo/app/Gemfile.lock", lockfile)], bundler_calls),
            (
                &[("repo/app/Gemfile", TEMPLATE_GEMFILE), ("repo/app/ios/old-ruby", "")],
                "bundle check; bundle install; pod install",
            ),
        ];
        for (files, expected_calls) in cases {
            assert_eq!(run_install(&["pod", "bundle"], files), (expected_calls.to_owned(), None), "{files:?}");
        }
        assert_eq!(run_install(&["pod"], &[("repo/app/Gemfile", TEMPLATE_GEMFILE)]), ("pod install".to_owned(), None));
    }

    #[test]
    fn only_stale_specs_trigger_repo_update() {
        let retried = run_install(&["pod"], &[("repo/app/ios/stale", "")]);
        assert_eq!(retried, ("pod install; pod install --repo-update".to_owned(), None));
        let (calls, error) = run_install(&["pod"], &[("repo/app/ios/broken", "")]);
        assert_eq!(calls, "pod install");
        assert!(error.unwrap().contains("Invalid `Podfile`"));
    }

    #[test]
    fn missing_cocoapods_is_reported() {
        assert!(run_install(&["bundle"], &[]).1.unwrap().contains("`pod` is not on PATH"));
        let files = [("repo/app/Gemfile", TEMPLATE_GEMFILE), ("repo/app/ios/old-ruby", "")];
        assert!(run_install(&["bundle"], &files).1.unwrap().contains("`bundle install` failed"));
    }
}
