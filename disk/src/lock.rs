use std::fs::File;
use std::io;
use std::path::Path;

// `File` has methods with the same names, so each call names the trait.
use fs2::FileExt;

/// An exclusive file lock. The kernel releases it when its holder dies, so it cannot go stale.
#[derive(Debug)]
pub struct Lock(File);

impl Lock {
    /// Waits for the lock.
    pub fn acquire(path: &Path) -> io::Result<Self> {
        Self::acquire_for_child(path).map(Self)
    }

    /// Acquires the lock, or returns `None` if it is already held.
    pub fn try_acquire(path: &Path) -> io::Result<Option<Self>> {
        let file = open_lock_file(path)?;
        Ok(is_acquired(FileExt::try_lock_exclusive(&file))?.then(|| Self(file)))
    }

    /// Waits for the lock, which then lasts until every process that has the file closes it.
    pub fn acquire_for_child(path: &Path) -> io::Result<File> {
        let file = open_lock_file(path)?;
        FileExt::lock_exclusive(&file)?;
        Ok(file)
    }

    pub fn is_held(path: &Path) -> io::Result<bool> {
        let Some(probe) = crate::ignore_missing(File::open(path))?.map(Self) else { return Ok(false) };
        Ok(!is_acquired(FileExt::try_lock_shared(&probe.0))?)
    }

    pub fn wait_until_released(path: &Path) -> io::Result<()> {
        let probe = Self(File::open(path)?);
        FileExt::lock_shared(&probe.0)
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        // Closing is not enough: a child that another thread is spawning shares the descriptor.
        let _ = FileExt::unlock(&self.0);
    }
}

fn open_lock_file(path: &Path) -> io::Result<File> {
    Ok(fs_err::OpenOptions::new().create(true).append(true).read(true).open(path)?.into_file())
}

fn is_acquired(lock_result: io::Result<()>) -> io::Result<bool> {
    match lock_result {
        Ok(()) => Ok(true),
        Err(error) if error.kind() == fs2::lock_contended_error().kind() => Ok(false),
        Err(error) => Err(error),
    }
}
