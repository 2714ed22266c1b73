use execbro_drivers::native::DiscoveredDevice;
use serde_json::{Value, json};

use super::*;

/// A slot with `status`, and what its reconcile observes. The watch run is alive if `probe` is set.
struct Scenario {
    os: Os,
    status: Value,
    holder: Option<&'static str>,
    probe: Option<Probe>,
    other_run: Option<(&'static str, RunState)>,
}

impl Scenario {
    fn new(os: Os, status: &Value, holder: Option<&'static str>, power_state: PowerState) -> Self {
        let device =
            DiscoveredDevice { id: "id".into(), name: "name".into(), power_state, booted_at: None, os_version: None };
        Self { os, status: status.clone(), holder, probe: Some(Ok((device, Vec::new()))), other_run: None }
    }

    fn with_run(self, name: &'static str, state: RunState) -> Self {
        Self { other_run: Some((name, state)), ..self }
    }

    fn with_running_app(mut self) -> Self {
        self.probe.iter_mut().flatten().for_each(|(_, apps)| apps.push("com.example.shop".into()));
        self
    }

    /// Returns the next state, the reason of `Ready`, and the steps other than waiting for a run.
    fn describe_decision(self) -> String {
        let slot = json!({"apiVersion": "", "kind": "", "metadata": {"name": "phone"}, "spec": {"platform": "ios"}, "status": self.status});
        let slot: DeviceSlot = serde_json::from_value(slot).unwrap();
        let runs = self.probe.iter().map(|_| ("0-watch", RunState::Alive)).chain(self.other_run);
        let observed = Observed {
            now: Timestamp::UNIX_EPOCH,
            holder: self.holder.map(|uid| (uid.to_owned(), uid.to_owned())),
            in_demand: self.holder.is_some(),
            matches_demand: self.holder.is_some(),
            runs: runs.map(|(name, state)| (name.to_owned(), state)).collect(),
            probe: self.probe,
            has_boot_timed_out: false,
            boot_output: String::new(),
            shut_down_after_task: true,
        };
        let (status, mut steps) = decide(&slot, self.os, &observed);
        steps.retain(|step| !matches!(step, Step::Await(_)));
        let ready = status.conditions.get(execbro_resources::ConditionType::Ready).unwrap();
        format!("{} {} {steps:?}", status.state, ready.reason)
    }
}

#[test]
fn boot_decisions_match_the_table() {
    let off = json!({});
    let booting = json!({"state": "Booting", "usedBy": "a", "bootedByUs": true, "bootPending": true});
    let failing = json!({"state": "Booting", "usedBy": "a", "failedBoots": 2});
    let hold = |os, status, power_state| Scenario::new(os, status, Some("a"), power_state);
    let end_boot = |scenario: Scenario, exit| scenario.with_run("0-boot", RunState::Ended(exit));
    for (scenario, expected) in [
        (Scenario { probe: None, ..hold(Os::Ios, &off, PowerState::Off) }, r#"Off Usable [Start("0-watch", Watch)]"#),
        (
            Scenario { probe: Some(Err("not found".into())), ..hold(Os::Ios, &off, PowerState::Off) },
            "Unavailable Unavailable []",
        ),
        (hold(Os::Ios, &off, PowerState::Off), r#"Booting Usable [Start("0-boot", Boot)]"#),
        (hold(Os::Ios, &off, PowerState::On), "Booted Usable []"),
        (hold(Os::Ios, &booting, PowerState::On).with_run("0-boot", RunState::Alive), "Booting Usable []"),
        (hold(Os::Android, &booting, PowerState::On).with_run("0-boot", RunState::Alive), "Booted Usable []"),
        (end_boot(hold(Os::Ios, &booting, PowerState::On), Exit::Code(0)), r#"Booted Usable [Forget("0-boot")]"#),
        (
            end_boot(hold(Os::Ios, &booting, PowerState::On), Exit::Lost),
            r#"Booting Usable [Start("1-boot", Boot), Forget("0-boot")]"#,
        ),
        (
            end_boot(hold(Os::Ios, &failing, PowerState::Off), Exit::Code(1)),
            r#"Unavailable Unavailable [Forget("0-boot")]"#,
        ),
    ] {
        assert_eq!(scenario.describe_decision(), expected);
    }
}

#[test]
fn release_decisions_match_the_table() {
    let in_use = json!({"state": "Booted", "usedBy": "a", "bootedByUs": true});
    let booted_by_controller = json!({"state": "Booted", "bootedByUs": true});
    let booted_by_user = json!({"state": "Booted"});
    let observe_booted = |status, holder| Scenario::new(Os::Ios, status, holder, PowerState::On);
    for (scenario, expected) in [
        (observe_booted(&in_use, Some("a")), "Booted Usable []"),
        (observe_booted(&in_use, None), r#"Booted Usable [Start("0-release", Release)]"#),
        (observe_booted(&in_use, Some("b")), r#"Booted Usable [Start("0-release", Release)]"#),
        (observe_booted(&booted_by_controller, None), r#"Booted Usable [Start("0-shutdown", ShutDown)]"#),
        (observe_booted(&booted_by_controller, None).with_running_app(), "Booted InUse []"),
        (observe_booted(&booted_by_controller, None).with_run("0-shutdown", RunState::Alive), "ShuttingDown Usable []"),
        (observe_booted(&booted_by_user, None), r#"Booted Usable [Stop("0-watch")]"#),
    ] {
        assert_eq!(scenario.describe_decision(), expected);
    }
}
