//! The program that sends input to a simulator, since `simctl` has none.

use anyhow::{Context, Result, bail, ensure};

use crate::shell::Environment;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum InputDriver {
    Axe,
    Idb,
}

impl InputDriver {
    const ALL: [Self; 2] = [Self::Axe, Self::Idb];

    pub fn program(self) -> &'static str {
        match self {
            Self::Axe => "axe",
            Self::Idb => "idb",
        }
    }

    fn install_command(self) -> &'static str {
        match self {
            Self::Axe => "brew install cameroncooke/axe/axe",
            Self::Idb => "brew install facebook/fb/idb",
        }
    }

    /// The driver that `IOS_DRIVER` names, or else the first that is installed.
    pub fn select(environment: &Environment) -> Result<Self> {
        let is_installed = |driver: &Self| environment.find_program(driver.program()).is_some();
        let Some(name) = environment.get("IOS_DRIVER").filter(|name| !name.is_empty()) else {
            return Self::ALL.into_iter().find(is_installed).with_context(|| {
                format!("touch on a simulator needs axe or idb on PATH; `{}`", Self::Axe.install_command())
            });
        };
        let Some(driver) = Self::ALL.into_iter().find(|driver| name == driver.program()) else {
            bail!("IOS_DRIVER is {name:?}; expected axe or idb");
        };
        ensure!(is_installed(&driver), "IOS_DRIVER is {name:?}, which is not on PATH; `{}`", driver.install_command());
        Ok(driver)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn selects_configured_driver_before_installed_driver() {
        let cases: [(&[&str], &str, &str); 7] = [
            (&["axe", "idb"], "", "axe"),
            (&["idb"], "", "idb"),
            (&["axe", "idb"], "idb", "idb"),
            (&["axe"], "axe", "axe"),
            (&["axe"], "idb", "IOS_DRIVER is \"idb\", which is not on PATH"),
            (&["axe"], "wda", "IOS_DRIVER is \"wda\"; expected axe or idb"),
            (&[], "", "touch on a simulator needs axe or idb"),
        ];
        for (programs, name, expected) in cases {
            let directory = tempfile::tempdir().unwrap();
            for program in programs {
                std::os::unix::fs::symlink("/bin/sh", directory.path().join(program)).unwrap();
            }
            let mut environment = Environment::default();
            environment.variables.insert("PATH".into(), directory.path().into());
            environment.variables.insert("IOS_DRIVER".into(), name.into());
            let selected = InputDriver::select(&environment);
            let actual = selected.map_or_else(|error| error.to_string(), |driver| driver.program().to_owned());
            assert!(actual.starts_with(expected), "{programs:?}, {name:?}: {actual}");
        }
    }
}
