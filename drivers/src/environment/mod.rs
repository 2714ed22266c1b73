//! The sources of a project's environment variables.

pub mod credentials;
pub mod dotenv;
pub mod overrides;
mod pipe;
pub mod shell_config;
