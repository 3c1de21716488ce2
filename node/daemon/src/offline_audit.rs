//! Audit events of the commands that need no running node. Each waits in a file of the data
//! directory until the node has it in its log.

use std::fs;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use plantmesh_core::audit::{Action, Audit, Earlier};

use crate::admin::client::user_name;
use crate::data_dir::DataDir;
use crate::private_file::{self, Existing};

const FILE_PREFIX: &str = "audit-pending-";
const LOOK_INTERVAL: Duration = Duration::from_secs(1);

/// Returns once the event is on disk.
pub fn record(dir: &DataDir, action: &str, detail: String) -> Result<()> {
    let event = serde_json::to_vec(&(SystemTime::now(), Action::new(user_name(), action, detail)));
    let path = dir.path().join(format!("{FILE_PREFIX}{:016x}.json", rand::random::<u64>()));
    private_file::write(&path, &event?, Existing::Keep)
        .with_context(|| format!("cannot write the audit event {}", path.display()))
}

/// Keeps looking, since `config set` also works beside a running node.
pub async fn collect(dir: DataDir, audit: Audit) {
    loop {
        let (dir, folder) = (dir.clone(), dir.path().to_owned());
        let events = tokio::task::spawn_blocking(move || waiting(&dir)).await.unwrap_or_default();
        let files = Vec::from_iter(events.iter().map(|(name, ..)| folder.join(name)));
        // A file that outlives its event is read again, and adds nothing.
        if !files.is_empty() && audit.record_earlier(events).await.is_ok() {
            let remove = move || files.iter().for_each(|path| _ = fs::remove_file(path));
            let _ = tokio::task::spawn_blocking(remove).await;
        }
        tokio::time::sleep(LOOK_INTERVAL).await;
    }
}

/// Oldest first, each with its file's name as its id. A file that cannot be read stays where it is.
pub fn waiting(dir: &DataDir) -> Vec<Earlier> {
    let files = fs::read_dir(dir.path()).into_iter().flatten().flatten();
    let mut events = Vec::from_iter(files.filter_map(|file| {
        let name = file.file_name().into_string().ok().filter(|n| n.starts_with(FILE_PREFIX))?;
        let (time, action) = serde_json::from_slice(&fs::read(file.path()).ok()?).ok()?;
        Some((name, time, action))
    }));
    events.sort_by_key(|(_, time, _)| *time);
    events
}
