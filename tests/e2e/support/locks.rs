//! Locks between tests, each of which runs in a process of its own.

use std::fs::File;
use std::ops::Range;
use std::path::Path;

use execbro_drivers::ports;

const TEST_PORTS: Range<u16> = 21_000..31_000;
const PORTS_PER_TEST: u16 = 4;

fn open_lock_file(name: &str) -> File {
    let directory = Path::new(env!("CARGO_TARGET_TMPDIR")).join("locks");
    std::fs::create_dir_all(&directory).unwrap();
    File::create(directory.join(name)).unwrap()
}

/// Blocks until no other test holds the lock `name`. Dropping the file releases it.
pub fn acquire_lock(name: &str) -> File {
    let file = open_lock_file(name);
    file.lock().unwrap();
    file
}

/// Consecutive free ports that no other test uses while this value lives.
pub struct PortReservation {
    pub ports: Range<u16>,
    _lock: File,
}

impl PortReservation {
    pub fn acquire() -> Self {
        let mut first_ports = Vec::from_iter(TEST_PORTS.step_by(PORTS_PER_TEST.into()));
        // In random order, so that a port in TIME_WAIT is not reused at once.
        fastrand::shuffle(&mut first_ports);
        let try_reserve = |first_port: u16| {
            let lock = open_lock_file(&format!("port-{first_port}"));
            let range = first_port..first_port + PORTS_PER_TEST;
            let is_reserved = lock.try_lock().is_ok() && range.clone().all(ports::is_free);
            is_reserved.then_some(Self { ports: range, _lock: lock })
        };
        first_ports.into_iter().find_map(try_reserve).expect("no free port range in TEST_PORTS")
    }
}
