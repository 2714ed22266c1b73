//! An unoptimized position-independent executable spends most of its start on relocations, and every Task starts it
//! a dozen times. So a debug build is linked at a fixed address, which macOS does not allow.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    let has_value = |name: &str, expected: &str| std::env::var(name).is_ok_and(|value| value == expected);
    if has_value("PROFILE", "debug") && has_value("CARGO_CFG_TARGET_OS", "linux") {
        println!("cargo::rustc-link-arg=-no-pie");
    }
}
