//! A state file in memory, with a fault at a chosen operation.

use std::io;
use std::sync::Arc;

use parking_lot::Mutex;
use plantmesh_mesh::host::Disk;
use redb::{BackendError, Builder, Database, DatabaseError, StorageBackend};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// The operation fails, and later ones work.
    Error,
    /// The power fails half-way through it. What came before has reached the disk.
    Tear,
    /// The power fails, and takes everything since the last sync with it.
    LoseUnsynced,
}

#[derive(Clone, Debug, Default)]
pub struct MemoryDisk(Arc<Mutex<File>>);

#[derive(Debug, Default)]
struct File {
    bytes: Vec<u8>,
    /// Kept only when it will be needed.
    synced: Option<Vec<u8>>,
    /// With how many operations pass first.
    plan: Option<(usize, Fault)>,
    struck: Option<&'static str>,
    is_off: bool,
}

impl MemoryDisk {
    /// What a machine would find if it started now.
    pub fn image(&self) -> MemoryDisk {
        let file = self.0.lock();
        let bytes = file.synced.as_ref().unwrap_or(&file.bytes).clone();
        MemoryDisk(Arc::new(Mutex::new(File { bytes, ..File::default() })))
    }

    pub fn plan(&self, operations_before: usize, fault: Fault) {
        let mut file = self.0.lock();
        file.synced = (fault == Fault::LoseUnsynced).then(|| file.bytes.clone());
        file.plan = Some((operations_before, fault));
    }

    /// The kind of operation that the fault hit.
    pub fn struck(&self) -> Option<&'static str> {
        self.0.lock().struck
    }

    /// `work` is told whether to stop half-way.
    fn operate(
        &self,
        kind: &'static str,
        work: impl FnOnce(&mut File, bool),
    ) -> Result<(), BackendError> {
        let file = &mut *self.0.lock();
        match file.plan.take() {
            _ if file.is_off => {}
            Some((0, fault)) => {
                (file.struck, file.is_off) = (Some(kind), fault != Fault::Error);
                if fault == Fault::Tear {
                    work(file, true);
                }
            }
            plan => {
                file.plan = plan.map(|(before, fault)| (before - 1, fault));
                work(file, false);
                return Ok(());
            }
        }
        Err(io::Error::from(io::ErrorKind::StorageFull).into())
    }
}

impl StorageBackend for MemoryDisk {
    fn len(&self) -> Result<u64, BackendError> {
        Ok(self.0.lock().bytes.len() as u64)
    }

    fn read(&self, offset: u64, out: &mut [u8]) -> Result<(), BackendError> {
        let file = self.0.lock();
        let bytes = file.bytes.get(offset as usize..offset as usize + out.len());
        out.copy_from_slice(bytes.ok_or(io::Error::from(io::ErrorKind::UnexpectedEof))?);
        Ok(())
    }

    fn set_len(&self, length: u64) -> Result<(), BackendError> {
        self.operate("set_len", |file, _| {
            // Far quicker than `resize` in a debug build.
            let mut bytes = vec![0; length as usize];
            let kept = bytes.len().min(file.bytes.len());
            bytes[..kept].copy_from_slice(&file.bytes[..kept]);
            file.bytes = bytes;
        })
    }

    fn sync_data(&self) -> Result<(), BackendError> {
        self.operate("sync", |file, _| {
            file.synced.iter_mut().for_each(|synced| synced.clone_from(&file.bytes));
        })
    }

    fn write(&self, offset: u64, data: &[u8]) -> Result<(), BackendError> {
        self.operate("write", |file, is_torn| {
            let data = &data[..if is_torn { data.len() / 2 } else { data.len() }];
            file.bytes[offset as usize..][..data.len()].copy_from_slice(data);
        })
    }
}

impl Disk for MemoryDisk {
    fn open(&self, builder: &Builder) -> Result<Database, DatabaseError> {
        builder.create_with_backend(self.clone())
    }

    fn run(&self, job: Box<dyn FnOnce() + Send>) {
        job();
    }
}
