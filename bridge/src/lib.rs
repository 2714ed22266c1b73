//! Sees and drives a running React Native app, in a browser or on a device.
//!
//! A script, the probe, runs inside the app and is reached over the DevTools protocol. Touch and screenshots go through
//! the device's `Controls`. Everything else is written once, over those two.

mod app;
mod bridge;
mod browser;
pub mod capture;
mod cdp;
mod console;
mod coverage;
mod dialog;
mod flow;
mod inspector;
mod journal;
mod launch;
mod monitor;
pub mod ocr;
mod probe;
mod proof;
mod redaction;
pub mod remote;
mod screen;
mod screen_driver;
mod screen_recording;
mod screenshot;
mod settling;
mod sources;
pub mod sweep;
pub mod tools;

pub use self::bridge::{Bridge, TaskScope};
pub use self::browser::ManagedBrowser;
pub use self::flow::{
    AgentStep, DiscoveredFlow, FailureKind, Flow, FlowFailure, FlowOptions, FlowOutcome, FlowResult, FlowSecrets,
    StepResult, StepStatus, TagFilter, discover_flows, discover_tagged_flows, secret_names,
};
pub use self::launch::{Evidence, LaunchRequest, Runtime};
pub use self::probe::{add_probe_to_bundles, build_probe_source};
pub use self::proof::{
    BaseApp, BaseProvider, Baseline, BundleError, Change, ChangedLines, WorktreeApp, WorktreeProvider,
};
pub use self::redaction::Redactor;
pub use self::screen_recording::{find_offered_recording, record_screen};
pub use self::screenshot::Screenshot;
