use std::fs::OpenOptions;
use std::io;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::mpsc;

use crate::host::Disk;

type Job = Box<dyn FnOnce() + Send>;

/// A state file that only its owner can read, with a thread of its own to wait for it.
pub struct FileDisk {
    path: PathBuf,
    /// Storage waits for each job before it sends the next.
    jobs: mpsc::SyncSender<Job>,
}

impl FileDisk {
    /// The file is opened, or created, by [`Storage::open`](crate::Storage::open).
    pub fn new(path: impl Into<PathBuf>) -> io::Result<FileDisk> {
        let (jobs, queue) = mpsc::sync_channel::<Job>(1);
        let thread = std::thread::Builder::new().name("disk".into());
        thread.spawn(move || queue.into_iter().for_each(|job| job()))?;
        Ok(FileDisk { path: path.into(), jobs })
    }
}

impl Disk for FileDisk {
    fn open(&self, builder: &redb::Builder) -> Result<redb::Database, redb::DatabaseError> {
        let mut options = OpenOptions::new();
        options.read(true).write(true).create(true).truncate(false).mode(0o600);
        builder.create_with_backend(redb::backends::FileBackend::new(options.open(&self.path)?))
    }

    fn run(&self, job: Job) {
        let _ = self.jobs.send(job);
    }

    fn free_bytes(&self) -> Option<u64> {
        free_bytes(&self.path)
    }
}

/// What an ordinary user may still write to the file system that holds `path`.
pub fn free_bytes(path: &Path) -> Option<u64> {
    rustix::fs::statvfs(path).ok().map(|space| space.f_bavail.saturating_mul(space.f_frsize))
}
