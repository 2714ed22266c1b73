//! Reads standard input, up to the size limit of a resource file.

use std::io::Read;

use anyhow::{Result, anyhow, ensure};
use execbro_resources::files::{MAX_BYTES, decode_text, format_size_limit_error};

pub fn read_stdin_bytes() -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let byte_count = std::io::stdin().take(MAX_BYTES + 1).read_to_end(&mut bytes)?;
    ensure!(byte_count as u64 <= MAX_BYTES, "standard input is {}", format_size_limit_error());
    Ok(bytes)
}

pub fn read_stdin_text() -> Result<String> {
    decode_text(&read_stdin_bytes()?).map_err(|cause| anyhow!("standard input: {cause}"))
}
