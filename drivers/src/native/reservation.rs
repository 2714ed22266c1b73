//! Reserving a device from outside the controller, which then treats it as in use.

use std::path::PathBuf;

use execbro_disk::Home;

/// The lock that `execbro doctor --device` holds while it uses the device with the UDID or AVD name `device_id`.
pub fn get_reservation_lock_path(home: &Home, device_id: &str) -> PathBuf {
    home.lock(&format!("device-{}", crate::compute_fingerprint([device_id])))
}
