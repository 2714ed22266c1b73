use anyhow::Result;
use jiff::{SignedDuration, Timestamp};

/// A host's heartbeat.
#[derive(Debug, Clone, PartialEq)]
pub struct Lease {
    pub name: String,
    pub holder: String,
    /// By its holder's clock.
    pub renewed_at: Timestamp,
    pub lease_duration: SignedDuration,
}

impl Lease {
    /// Accurate only to the clock skew between the two machines.
    pub fn is_unexpired(&self) -> bool {
        Timestamp::now().duration_since(self.renewed_at) < self.lease_duration
    }
}

/// Calls block, and always ask the server.
pub trait Leases: Send + Sync {
    /// Fails while another holder has an unexpired lease with this name.
    fn renew(&self, lease: &Lease) -> Result<()>;

    /// Returns the lease called `name`, or all leases if `name` is `None`.
    fn list_leases(&self, name: Option<&str>) -> Result<Vec<Lease>>;
}
