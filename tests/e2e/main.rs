//! The built binary, driven as a user would drive it, against real git, npm, Metro, Chromium and Claude Code.

mod agent_failures;
mod bridge;
mod commands;
mod confinement;
mod crash_matrix;
mod crashes;
mod devices;
mod disk;
mod docs;
mod editors;
mod gitops;
mod host;
mod kubectl;
mod main_job;
mod native_builds;
mod native_devices;
mod packages;
mod repositories;
mod saving_work;
mod scheduling;
mod support;
mod verbs;
