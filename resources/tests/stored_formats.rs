//! Most stored types accept unknown keys and default missing ones, so a renamed key would lose data without an error.

use execbro_resources::*;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

/// Returns the paths in `stored` whose values differ in `rewritten`, which may have more keys.
fn find_lost_paths(stored: &Value, rewritten: &Value, path: &str) -> Vec<String> {
    match stored {
        Value::Object(fields) => fields
            .iter()
            .flat_map(|(key, value)| find_lost_paths(value, &rewritten[key], &format!("{path}.{key}")))
            .collect(),
        Value::Array(items) => (0..items.len())
            .flat_map(|index| find_lost_paths(&items[index], &rewritten[index], &format!("{path}[{index}]")))
            .collect(),
        _ => Vec::from_iter((stored != rewritten).then(|| path.to_owned())),
    }
}

fn assert_round_trip<T: Serialize + DeserializeOwned>(fixture_key: &str) {
    let stored = files::parse_value(include_str!("format_1.yaml")).unwrap()[fixture_key].take();
    let value: T = serde_json::from_value(stored.clone()).unwrap();
    assert_eq!(find_lost_paths(&stored, &serde_json::to_value(value).unwrap(), fixture_key), [""; 0]);
}

#[test]
fn specs_keep_every_field() {
    assert_round_trip::<TaskSpec>("TaskSpec");
    assert_round_trip::<RepoSpec>("RepoSpec");
    assert_round_trip::<RequestSpec>("RequestSpec");
    assert_round_trip::<DeviceSlotSpec>("DeviceSlotSpec");
    assert_round_trip::<OperationSpec>("OperationSpec");
    assert_round_trip::<HostSpec>("HostSpec");
}

#[test]
fn statuses_keep_every_field() {
    assert_round_trip::<TaskStatus>("TaskStatus");
    assert_round_trip::<Vec<Progress>>("TaskState");
    assert_round_trip::<RepoStatus>("RepoStatus");
    assert_round_trip::<DeviceSlotStatus>("DeviceSlotStatus");
    assert_round_trip::<OperationStatus>("OperationStatus");
    assert_round_trip::<HostStatus>("HostStatus");
}

#[test]
fn annotations_keep_every_field() {
    assert_round_trip::<FleetAssignment>("Orders");
    assert_round_trip::<ImportedState>("Imported");
}

#[test]
fn enums_keep_every_variant() {
    assert_round_trip::<Vec<Stage>>("Stage");
    assert_round_trip::<Vec<BackoffReason>>("HoldKind");
    assert_round_trip::<Vec<Reason>>("Reason");
    assert_round_trip::<Vec<Phase>>("Phase");
    assert_round_trip::<Vec<ConditionType>>("ConditionType");
    assert_round_trip::<Vec<Action>>("Action");
    assert_round_trip::<Vec<OutputFormat>>("Dialect");
}
