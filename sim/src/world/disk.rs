//! A disk under the real redb: slow, full, and forgetful of whatever was not synced.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io};

use parking_lot::Mutex;
use plantmesh_mesh::host::Disk;
use redb::{BackendError, StorageBackend};
use tokio::sync::Notify;

use super::faults::Trap;
use super::process::Process;
use super::{Trouble, World};
use crate::record::FaultKind;

const SECTOR_BYTES: usize = 512;

type Job = Box<dyn FnOnce() + Send>;

/// Outlives the machine's processes.
#[derive(Default)]
pub(crate) struct Drive {
    file: Mutex<File>,
    jobs: Mutex<VecDeque<Job>>,
    condition: Mutex<Condition>,
    repaired: Notify,
}

#[derive(Default)]
struct Condition {
    slow_sync: Option<Duration>,
    trouble: Trouble,
}

#[derive(Default)]
struct File {
    /// What a read sees.
    bytes: Vec<u8>,
    /// Where each write since the last sync went, and what it replaced.
    unsynced: Vec<(usize, Vec<u8>)>,
    is_full: bool,
    refused_writes: u64,
    /// The process is dying: its last job writes, and never gets to sync.
    is_failing: bool,
}

impl Drive {
    pub(super) fn set_faults(&self, slow_sync: Option<Duration>, is_full: bool, now: Duration) {
        self.file.lock().is_full = is_full;
        let mut condition = self.condition.lock();
        condition.trouble.set(slow_sync.is_some() || is_full, now);
        if std::mem::replace(&mut condition.slow_sync, slow_sync).is_some() && slow_sync.is_none() {
            self.repaired.notify_waiters();
        }
    }

    pub fn is_well_since(&self, since: Duration) -> bool {
        self.condition.lock().trouble.none_since(since)
    }

    pub fn size(&self) -> usize {
        self.file.lock().bytes.len()
    }

    pub fn contains(&self, text: &[u8]) -> bool {
        memchr::memmem::find(&self.file.lock().bytes, text).is_some()
    }

    pub(super) fn image(&self) -> Vec<u8> {
        self.file.lock().bytes.clone()
    }

    pub(super) fn replace_with(&self, image: Vec<u8>) {
        let mut file = self.file.lock();
        (file.bytes, file.unsynced) = (image, Vec::new());
    }

    pub(super) fn refused_writes(&self) -> u64 {
        self.file.lock().refused_writes
    }

    /// Call it just before the process is killed: a job that is under way gets as far as its sync.
    pub(super) fn interrupt(&self) {
        let jobs = std::mem::take(&mut *self.jobs.lock());
        self.file.lock().is_failing = true;
        jobs.into_iter().take(1).for_each(|job| job());
        self.file.lock().is_failing = false;
    }

    /// With `tear`, each unsynced sector survives or not by chance.
    pub(super) fn lose_power(&self, world: &World, tear: bool) {
        let File { bytes, unsynced, .. } = &mut *self.file.lock();
        if tear && !unsynced.is_empty() {
            world.count(FaultKind::TornWrite);
        }
        // Sometimes nearly all of a commit survives, and sometimes nearly none.
        let survival_percent = if tear { [10, 50, 90, 99][world.random(4)] } else { 0 };
        for (offset, old) in unsynced.drain(..).rev() {
            for (index, old) in old.chunks(SECTOR_BYTES).enumerate() {
                let start = offset + index * SECTOR_BYTES;
                let sector = bytes.get_mut(start..start + old.len());
                if let Some(sector) = sector.filter(|_| world.random(100) >= survival_percent) {
                    sector.copy_from_slice(old);
                }
            }
        }
    }
}

/// One process's access to the drive, which ends when the process does.
#[derive(Clone)]
pub(super) struct SimDisk {
    pub world: Arc<World>,
    pub drive: Arc<Drive>,
    pub process: Arc<Process>,
}

impl Disk for SimDisk {
    fn open(&self, builder: &redb::Builder) -> Result<redb::Database, redb::DatabaseError> {
        builder.create_with_backend(self.clone())
    }

    fn run(&self, job: Job) {
        if self.process.is_dead() {
            return;
        }
        self.drive.jobs.lock().push_back(job);
        let SimDisk { world, drive, process } = self.clone();
        self.process.run(async move {
            world.spring(process.machine, Trap::Write);
            let slow_sync = drive.condition.lock().slow_sync;
            if let Some(sync) = slow_sync {
                let _ = tokio::time::timeout(sync, drive.repaired.notified()).await;
            } else if !world.disk_sync.is_zero() {
                tokio::time::sleep(world.disk_sync).await;
            }
            let job = if process.is_dead() { None } else { drive.jobs.lock().pop_front() };
            job.into_iter().for_each(|job| job());
        });
    }
}

impl fmt::Debug for SimDisk {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("SimDisk")
    }
}

impl SimDisk {
    fn with_file<T>(
        &self,
        work: impl FnOnce(&mut File) -> Result<T, io::ErrorKind>,
    ) -> Result<T, BackendError> {
        let result = match self.process.is_dead() {
            true => Err(io::ErrorKind::BrokenPipe),
            false => work(&mut self.drive.file.lock()),
        };
        result.map_err(|kind| io::Error::from(kind).into())
    }
}

impl File {
    fn check_room(&mut self) -> Result<(), io::ErrorKind> {
        self.refused_writes += u64::from(self.is_full);
        if self.is_full { Err(io::ErrorKind::StorageFull) } else { Ok(()) }
    }

    fn range(&mut self, offset: u64, length: usize) -> Result<&mut [u8], io::ErrorKind> {
        let start = offset as usize;
        self.bytes.get_mut(start..start + length).ok_or(io::ErrorKind::UnexpectedEof)
    }
}

impl StorageBackend for SimDisk {
    fn len(&self) -> Result<u64, BackendError> {
        self.with_file(|file| Ok(file.bytes.len() as u64))
    }

    fn read(&self, offset: u64, out: &mut [u8]) -> Result<(), BackendError> {
        self.with_file(|file| file.range(offset, out.len()).map(|bytes| out.copy_from_slice(bytes)))
    }

    fn set_len(&self, length: u64) -> Result<(), BackendError> {
        self.with_file(|file| file.check_room().map(|()| file.bytes.resize(length as usize, 0)))
    }

    fn sync_data(&self) -> Result<(), BackendError> {
        self.with_file(|file| match file.is_failing {
            true => Err(io::ErrorKind::Interrupted),
            false => {
                file.unsynced.clear();
                Ok(())
            }
        })
    }

    fn write(&self, offset: u64, data: &[u8]) -> Result<(), BackendError> {
        self.with_file(|file| {
            file.check_room()?;
            let bytes = file.range(offset, data.len())?;
            let old = bytes.to_vec();
            bytes.copy_from_slice(data);
            file.unsynced.push((offset as usize, old));
            Ok(())
        })
    }
}
