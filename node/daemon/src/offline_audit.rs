//! Audit events of the commands that need no running node. Each waits in a file of the data
//! directory until the node has it in its log.

use std::fs;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use plantmesh_core::audit::{Action, Audit};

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
        let dir = dir.clone();
        let files = tokio::task::spawn_blocking(move || waiting(&dir)).await.unwrap_or_default();
        let events = files.iter().map(|(time, path, action)| {
            (path.file_name().unwrap_or_default().display().to_string(), *time, action.clone())
        });
        // A file that outlives its event is read again, and adds nothing.
        if !files.is_empty() && audit.record_earlier(events.collect()).await.is_ok() {
            let remove = move || files.iter().for_each(|(_, path, _)| _ = fs::remove_file(path));
            let _ = tokio::task::spawn_blocking(remove).await;
        }
        tokio::time::sleep(LOOK_INTERVAL).await;
    }
}

/// Oldest first. A file that cannot be read stays where it is.
fn waiting(dir: &DataDir) -> Vec<(SystemTime, PathBuf, Action)> {
    let files = fs::read_dir(dir.path()).into_iter().flatten().flatten();
    let files = files.filter(|file| file.file_name().to_string_lossy().starts_with(FILE_PREFIX));
    let mut events = Vec::from_iter(files.filter_map(|file| {
        let (time, action) = serde_json::from_slice(&fs::read(file.path()).ok()?).ok()?;
        Some((time, file.path(), action))
    }));
    events.sort_by_key(|(time, _, _)| *time);
    events
}
