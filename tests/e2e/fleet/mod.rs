//! Several hosts on a real API server.

mod checkpoints;
mod contract;
mod failures;
mod secrets;
mod verbs;
