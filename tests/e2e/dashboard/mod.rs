//! The dashboard: its API over HTTP, and its pages in Chromium.

mod api;
mod pages;
mod review;
mod safety;
pub mod server;
mod tools;
