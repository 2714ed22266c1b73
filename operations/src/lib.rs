//! One contract for building, testing and launching any mobile project: inspect, doctor, plan, apply, await and
//! evidence. Responses use RunDocket's documents and statuses. Each run is an Operation, like a Task's build.

mod apply;
mod command_planner;
mod dev_server;
mod device;
mod doctor;
mod inspect;
mod plan;
mod response;
mod run;
mod sitemap;
mod toolchain;

use anyhow::Result;
use execbro_client::Client;

pub use self::inspect::{MAX_DEPTH, Workspace, inspect_workspace};
pub use self::plan::{LogSource, Parameters};
pub use self::response::{Response, Status};
pub use self::sitemap::build_sitemap;

#[derive(Clone)]
pub struct Operations {
    pub client: Client,
    /// Starts a controller unless one runs.
    pub start_controller: fn(&Client) -> Result<()>,
    /// The controller's settings, as they are now.
    pub load_config: fn(&execbro_disk::Home) -> execbro_resources::Config,
}
