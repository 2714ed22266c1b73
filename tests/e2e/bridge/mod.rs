//! The runtime bridge: its tools on the real app in Chromium and on fake devices, its clients, and the proof.

mod browser_session;
mod handshakes;
mod hermes;
mod iphone;
mod maestro;
mod probe;
mod proof;
mod server;
mod standalone;
mod tool_command;
mod tools_on_any_device;
mod tools_on_hardware;
mod visibility;
