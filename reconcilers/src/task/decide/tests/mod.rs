//! Tests of `decide`, against a simulation of the store, the allocator, the runs and git.

mod diagram;
mod events;
mod lifetimes;
mod metro;
mod requests;
mod run_results;
mod scenarios;
mod simulation;
mod stage_table;
