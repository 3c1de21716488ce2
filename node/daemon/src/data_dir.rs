//! A node's data directory: its files, their permissions, and the lock that gives it one user.

use std::fmt;
use std::fs::{self, DirBuilder, File, Permissions, TryLockError};
use std::io;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, bail};
use plantmesh_mesh::host::Host;
use plantmesh_mesh::system::FileDisk;
use plantmesh_mesh::{Identity, Storage};

use crate::private_file::{self, Existing};
use crate::settings::Settings;

const SETTINGS: &str = "node.toml";
/// Marks an enrolment that has not ended. Renaming it to [`SETTINGS`] is the last step.
const PENDING_SETTINGS: &str = "node.toml.pending";
/// The settings that the node last started with, which hold for as long as it runs.
const SETTINGS_IN_USE: &str = "in-use.toml";
const KEY: &str = "node.key";
const ADMIN_TOKEN: &str = "admin.token";
const STATE: &str = "state.redb";
const LOCK: &str = "lock";

#[derive(Clone, Debug)]
pub struct DataDir {
    path: PathBuf,
}

/// Sole use of a data directory. The system releases it when the process ends, however it ends.
#[must_use]
pub struct Lock {
    _file: File,
}

/// A data directory on its way to holding a node. Dropped unfinished, it can be enrolled again.
pub struct Enrolling<'a> {
    dir: &'a DataDir,
    pub identity: Identity,
    _lock: Lock,
}

impl DataDir {
    pub fn new(path: PathBuf) -> Self {
        Self { path }
    }

    /// The directory that the user chose, or else the default.
    pub fn locate(chosen: Option<PathBuf>) -> Result<Self> {
        chosen
            .or_else(default_path)
            .map(Self::new)
            .context("this user has no home directory; choose a data directory with --dir")
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    fn settings_path(&self) -> PathBuf {
        self.path.join(SETTINGS)
    }

    /// The command line that runs `subcommand` on this directory, for advice.
    pub fn command(&self, subcommand: &str) -> String {
        if default_path().is_some_and(|default| default == self.path) {
            return format!("plantmesh {subcommand}");
        }
        let path = self.to_string();
        if path.chars().all(|c| c.is_alphanumeric() || "/._-".contains(c)) {
            format!("plantmesh {subcommand} --dir {path}")
        } else {
            format!("plantmesh {subcommand} --dir '{}'", path.replace('\'', r"'\''"))
        }
    }

    pub fn settings(&self) -> Result<Settings> {
        let path = self.settings_path();
        if let Ok(false) = path.try_exists() {
            bail!(
                "the data directory {self} holds no node; make one with `plantmesh init` or `plantmesh join \
                 TOKEN` (add `--replace NAME` if it was wiped), or name its data directory with --dir"
            );
        }
        self.read_settings(SETTINGS)
    }

    /// What a running node goes by, whatever has been changed since it started.
    pub fn settings_in_use(&self) -> Result<Settings> {
        if self.has(SETTINGS_IN_USE) {
            self.read_settings(SETTINGS_IN_USE)
        } else {
            self.settings()
        }
    }

    pub fn mark_in_use(&self, _: &Lock, settings: &Settings) -> Result<()> {
        // A full disk must not keep a node from starting for this file's sake.
        if self.read_settings(SETTINGS_IN_USE).is_ok_and(|in_use| in_use == *settings) {
            return Ok(());
        }
        self.write_private(SETTINGS_IN_USE, &toml::to_string(settings)?)
    }

    /// Saves what `change` makes of the settings. Returns whether the node runs with others.
    pub fn change_settings(
        &self,
        change: impl FnOnce(&mut Settings) -> Result<()>,
    ) -> Result<bool> {
        self.settings()?;
        // Two changes at once take turns, so that neither is lost.
        let _turn = File::open(&self.path)
            .and_then(|directory| directory.lock().map(|()| directory))
            .map_err(|error| self.failure("lock", "", error))?;
        let before = self.settings()?;
        let mut settings = before.clone();
        change(&mut settings)?;
        if settings != before {
            self.write_private(SETTINGS, &settings.to_toml()?)?;
        }
        if let Some(lock) = self.try_lock()? {
            self.mark_in_use(&lock, &settings)?;
        }
        Ok(self.settings_in_use()? != settings)
    }

    fn read_settings(&self, name: &str) -> Result<Settings> {
        Settings::from_toml(&self.read(name)?)
            .with_context(|| format!("cannot use {}", self.path.join(name).display()))
    }

    pub fn identity(&self) -> Result<Identity> {
        Identity::from_pem(&self.read(KEY)?)
            .with_context(|| format!("cannot use {}", self.path.join(KEY).display()))
    }

    pub fn admin_token(&self) -> Result<String> {
        const LENGTH_MIN: usize = 32;
        let token = self.read(ADMIN_TOKEN)?.trim().to_owned();
        if token.len() < LENGTH_MIN || !token.bytes().all(|byte| byte.is_ascii_graphic()) {
            bail!(
                "{} holds no usable token; put at least {LENGTH_MIN} random letters and digits \
                 in it, and restart the node",
                self.path.join(ADMIN_TOKEN).display()
            );
        }
        Ok(token)
    }

    pub async fn storage(&self, host: &Host) -> Result<Storage> {
        let path = self.path.join(STATE);
        if let Ok(false) = path.try_exists() {
            bail!(
                "{} is missing, and a node that has lost its state cannot safely return; empty \
                 the data directory, and join with `plantmesh join TOKEN --replace NAME`",
                path.display()
            );
        }
        let place = || format!("cannot open {}", path.display());
        let disk = FileDisk::new(&path).with_context(place)?;
        Storage::open(host, Arc::new(disk)).await.with_context(place)
    }

    pub fn lock(&self) -> Result<Lock> {
        self.try_lock()?.with_context(|| {
            format!(
                "the data directory {self} is in use: another plantmesh is already running on \
                 it; stop that one, or give each node a --dir of its own"
            )
        })
    }

    /// `None` while the node runs.
    pub fn try_lock(&self) -> Result<Option<Lock>> {
        let file = self.create_private(LOCK)?;
        match file.try_lock() {
            Ok(()) => Ok(Some(Lock { _file: file })),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(self.failure("lock", LOCK, error)),
        }
    }

    /// Prepares the directory for a new node, whose state is still empty.
    pub fn begin_enrolment(&self, settings: &Settings) -> Result<Enrolling<'_>> {
        self.create().with_context(|| {
            format!("cannot make the data directory {self} (choose another with --dir)")
        })?;
        let lock = self.lock()?;
        if self.has(SETTINGS) {
            bail!(
                "the data directory {self} already holds a node; start it with `{}`, or choose another --dir for a \
                 new one",
                self.command("run")
            );
        }
        if self.has(STATE) && !self.has(PENDING_SETTINGS) {
            bail!(
                "the data directory {self} holds a node's state but no {SETTINGS}; put that file back, or choose \
                 another --dir for a new node"
            );
        }
        self.write_private(PENDING_SETTINGS, &settings.to_toml()?)?;
        self.mark_in_use(&lock, settings)?;
        self.write_private(STATE, "")?;
        self.write_private(ADMIN_TOKEN, &(hex::encode(rand::random::<[u8; 32]>()) + "\n"))?;
        // The mesh may have admitted the key of an earlier attempt whose reply was lost.
        if !self.has(KEY) {
            self.write_private(KEY, &Identity::generate()?.to_pem())?;
        }
        Ok(Enrolling { dir: self, identity: self.identity()?, _lock: lock })
    }

    fn create(&self) -> io::Result<()> {
        DirBuilder::new().recursive(true).mode(0o700).create(&self.path)?;
        // A directory with other things in it, such as a home directory, is not ours to close.
        if self.path.read_dir()?.next().is_none() {
            fs::set_permissions(&self.path, Permissions::from_mode(0o700))?;
        }
        Ok(())
    }

    fn has(&self, name: &str) -> bool {
        self.path.join(name).exists()
    }

    fn read(&self, name: &str) -> Result<String> {
        fs::read_to_string(self.path.join(name)).map_err(|error| self.failure("read", name, error))
    }

    fn create_private(&self, name: &str) -> Result<File> {
        let mut options = File::options();
        options.write(true).create(true).truncate(false).mode(0o600);
        options.open(self.path.join(name)).map_err(|error| self.failure("open", name, error))
    }

    fn write_private(&self, name: &str, text: &str) -> Result<()> {
        private_file::write(&self.path.join(name), text.as_bytes(), Existing::Replace)
            .map_err(|error| self.failure("write", name, error))
    }

    fn sync(&self) -> io::Result<()> {
        File::open(&self.path)?.sync_all()
    }

    fn failure(&self, verb: &str, name: &str, error: io::Error) -> anyhow::Error {
        let cure = match error.kind() {
            io::ErrorKind::PermissionDenied => "; run this as the user who owns the directory",
            io::ErrorKind::StorageFull => "; free some space on that disk",
            _ => "",
        };
        anyhow!("cannot {verb} {}: {error}{cure}", self.path.join(name).display())
    }
}

impl Enrolling<'_> {
    /// For settings that the mesh had the last word on.
    pub fn revise(&self, settings: &Settings) -> Result<()> {
        self.dir.write_private(PENDING_SETTINGS, &settings.to_toml()?)
    }

    /// Makes the directory a node's. Its state must be saved by now.
    pub fn finish(self) -> Result<()> {
        let dir = self.dir;
        fs::rename(dir.path.join(PENDING_SETTINGS), dir.settings_path())
            .and_then(|()| dir.sync())
            .map_err(|error| dir.failure("write", SETTINGS, error))
    }
}

impl fmt::Display for DataDir {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.path.display().fmt(formatter)
    }
}

fn default_path() -> Option<PathBuf> {
    std::env::home_dir().map(|home| home.join(".plantmesh"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn fresh() -> (tempfile::TempDir, DataDir, Settings) {
        let parent = tempfile::tempdir().unwrap();
        let dir = DataDir::new(parent.path().join("node"));
        let text = "format = 1\nlisten = '127.0.0.1:7400'\nadmin = '127.0.0.1:7480'\n\
                    opcua = '127.0.0.1:4840'";
        (parent, dir, Settings::from_toml(text).unwrap())
    }

    fn refusal(dir: &DataDir, settings: &Settings) -> String {
        dir.begin_enrolment(settings).err().unwrap().to_string()
    }

    #[test]
    fn only_the_owner_can_read_anything() {
        let (_parent, dir, settings) = fresh();
        dir.begin_enrolment(&settings).unwrap().finish().unwrap();
        let mode = |path: &Path| path.metadata().unwrap().permissions().mode() & 0o777;
        assert_eq!(mode(dir.path()), 0o700);
        for name in [SETTINGS, KEY, ADMIN_TOKEN, STATE] {
            assert_eq!(mode(&dir.path().join(name)), 0o600, "{name}");
        }
    }

    #[test]
    fn an_unfinished_enrolment_is_repeated_with_the_same_key() {
        let (_parent, dir, settings) = fresh();
        let first_key = dir.begin_enrolment(&settings).unwrap().identity.public_key();
        assert!(dir.settings().unwrap_err().to_string().contains("holds no node"));
        let second = dir.begin_enrolment(&settings).unwrap();
        assert_eq!(second.identity.public_key(), first_key);
        second.finish().unwrap();
        assert_eq!(dir.settings().unwrap(), settings);
    }

    #[test]
    fn a_node_is_never_overwritten() {
        let (_parent, dir, settings) = fresh();
        let enrolling = dir.begin_enrolment(&settings).unwrap();
        assert!(refusal(&dir, &settings).contains("in use"));
        enrolling.finish().unwrap();
        assert!(refusal(&dir, &settings).contains("already holds a node"));
        fs::remove_file(dir.settings_path()).unwrap();
        assert!(refusal(&dir, &settings).contains("put that file back"));
    }

    #[test]
    fn a_running_node_keeps_its_settings_until_it_stops() {
        let (_parent, dir, settings) = fresh();
        dir.begin_enrolment(&settings).unwrap().finish().unwrap();
        let move_admin = || {
            dir.change_settings(|settings| {
                settings.admin.set_port(7481);
                Ok(())
            })
        };
        let running = dir.lock().unwrap();
        assert!(move_admin().unwrap());
        assert_eq!(dir.settings_in_use().unwrap(), settings);
        drop(running);
        assert!(!move_admin().unwrap());
        assert_eq!(dir.settings_in_use().unwrap().admin.port(), 7481);
    }

    #[test]
    fn an_emptied_token_file_does_not_open_the_api() {
        let (_parent, dir, settings) = fresh();
        dir.begin_enrolment(&settings).unwrap().finish().unwrap();
        assert_eq!(dir.admin_token().unwrap().len(), 64);
        fs::write(dir.path().join(ADMIN_TOKEN), "\n").unwrap();
        assert!(dir.admin_token().is_err());
    }
}
