use anyhow::{Result, anyhow};
use execbro_disk::{Durability, Home, ignore_missing, read_json, write_json};
use execbro_resources::Config;

/// Reads `config.json`, or returns the defaults if the file does not exist.
pub fn read_config(home: &Home) -> Result<Config> {
    let Some(bytes) = ignore_missing(fs_err::read(home.config()))? else { return Ok(Config::default()) };
    Config::parse(&bytes).map_err(|cause| anyhow!("{}: {cause}", home.config().display()))
}

/// Returns the settings in `config.json`, or the last valid settings while the file is malformed.
pub fn get_current_config(home: &Home) -> Config {
    read_config(home).unwrap_or_else(|_| read_json(&home.last_good_config()).ok().flatten().unwrap_or_default())
}

/// As `get_current_config`, for the controller: logs errors, and persists valid settings across restarts.
pub fn load_config(home: &Home) -> Config {
    match read_config(home) {
        Ok(config) => {
            config
                .ignored_key_warnings
                .iter()
                .for_each(|warning| tracing::warn!("{}: {warning}", home.config().display()));
            let _ = write_json(&home.last_good_config(), &config, Durability::Unsynced);
        }
        // A file that is written in place is empty for a moment.
        Err(_) if home.config().metadata().is_ok_and(|file| file.len() == 0) => {}
        Err(error) => tracing::warn!("{error:#}; the last good settings stay"),
    }
    get_current_config(home)
}
