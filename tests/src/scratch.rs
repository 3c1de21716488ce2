//! Where the harness finds things, and where it puts them.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use tempfile::TempDir;

pub fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

/// The `plantmesh` that was built with the same profile as the running test or benchmark.
pub fn binary() -> PathBuf {
    let binary = profile_dir().join("plantmesh");
    assert!(binary.exists(), "{} is missing; tests/run builds it", binary.display());
    binary
}

fn profile_dir() -> PathBuf {
    let mut dir = std::env::current_exe().unwrap().parent().unwrap().to_owned();
    if dir.ends_with("deps") {
        dir.pop();
    }
    dir
}

/// A directory that goes with its last clone, unless a test is failing.
#[derive(Clone)]
pub struct Scratch(Arc<Kept>);

struct Kept(TempDir);

impl Scratch {
    pub fn create() -> Self {
        // Not the system's own, which may be in memory: nodes should pay for their fsyncs.
        let parent = profile_dir().with_file_name("tmp");
        fs::create_dir_all(&parent).unwrap();
        Self(Arc::new(Kept(TempDir::with_prefix_in("run-", parent).unwrap())))
    }

    pub fn path(&self) -> &Path {
        self.0.0.path()
    }

    /// Writes a file, and returns its path as an argument for a command.
    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> String {
        let path = self.path().join(name);
        fs::write(&path, content).unwrap();
        path.to_str().unwrap().to_owned()
    }
}

impl Drop for Kept {
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.0.disable_cleanup(true);
            eprintln!("the files and full logs are kept in {}", self.0.path().display());
        }
    }
}
