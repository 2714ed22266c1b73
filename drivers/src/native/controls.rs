//! Input, screen capture and app management on a device.

use std::path::Path;
use std::time::Duration;

use anyhow::Result;

/// In the device's pixels, from the top left of its screen.
pub type Point = (f64, f64);

/// One node of the system's accessibility tree.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Element {
    pub role: String,
    pub label: String,
    /// React Native's `testID`.
    pub id: String,
    pub value: String,
    /// Left, top, width and height, in the device's pixels.
    pub frame: [f64; 4],
}

/// These operate at the system level, so they need no connection to the app. Success means only that the input was
/// delivered.
pub trait Controls: Send + Sync {
    /// The screen as a PNG.
    fn capture_screenshot(&self) -> Result<Vec<u8>>;
    fn list_elements(&self) -> Result<Vec<Element>>;
    /// A tap, or with `hold_duration` a long press.
    fn press(&self, point: Point, hold_duration: Option<Duration>) -> Result<()>;
    fn swipe(&self, from: Point, to: Point, duration: Duration) -> Result<()>;
    /// Each finger's start and end.
    fn pinch(&self, fingers: [(Point, Point); 2]) -> Result<()>;
    /// Types `text` into the focused element.
    fn type_text(&self, text: &str) -> Result<()>;
    /// By a lower-case name such as `enter`, `backspace` or `home`.
    fn press_key(&self, key: &str) -> Result<()>;
    fn open_url(&self, url: &str) -> Result<()>;
    /// The recent lines of the system's log that concern this app.
    fn read_system_log(&self, app_id: &str) -> Result<String>;
    fn list_installed_apps(&self) -> Result<Vec<String>>;
    fn install_app(&self, file: &Path) -> Result<()>;
    /// Launches the app as its icon would, without selecting a Metro. Only Android has activities.
    fn launch_app(&self, app_id: &str, activity: Option<&str>) -> Result<()>;
    fn terminate_app(&self, app_id: &str) -> Result<()>;
}

/// The width and height in a PNG's header.
pub fn read_png_size(png: &[u8]) -> Result<(f64, f64)> {
    let read_dimension =
        |point: usize| Some(f64::from(u32::from_be_bytes(png.get(point..point + 4)?.try_into().ok()?)));
    read_dimension(16).zip(read_dimension(20)).ok_or_else(|| anyhow::anyhow!("the device sent no picture"))
}

/// Simulators and emulators type as a US keyboard does.
pub(super) fn ensure_typeable(text: &str) -> Result<()> {
    anyhow::ensure!(text.is_ascii(), "the device's keyboard types only ASCII; without `native`, any text works");
    Ok(())
}
