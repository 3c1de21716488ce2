//! A machine on loopback with mounts of its own, which go when the test ends, however it ends.

use std::fs;
use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};

use crate::Machine;
use crate::network::Namespace;

/// It must outlive the commands that its machine starts, on the thread that made it.
pub struct Mounts(Namespace);

impl Mounts {
    #[track_caller]
    pub fn create() -> Self {
        Self(Namespace::outermost("--mount", Ipv4Addr::LOCALHOST))
    }

    pub fn machine(&self) -> &Machine {
        &self.0.inside
    }

    /// Mounts a small disk at `path`, and returns where the test itself finds that disk.
    #[track_caller]
    pub fn add_disk(&self, path: &Path, bytes: usize) -> PathBuf {
        fs::create_dir(path).unwrap();
        let path = path.to_str().unwrap();
        self.mount(&["-t", "tmpfs", "-o", &format!("size={bytes}"), "disk", path]);
        format!("/proc/{}/root{path}", self.0.holder.id()).into()
    }

    /// Gives the machine a hosts file of its own, which is all that it looks names up in.
    /// Returns that file.
    #[track_caller]
    pub fn add_hosts_file(&self) -> String {
        let scratch = &self.machine().scratch;
        let (hosts, order) = (scratch.write("hosts", ""), scratch.write("order", "hosts: files\n"));
        self.mount(&["--bind", &hosts, "/etc/hosts"]);
        self.mount(&["--bind", &order, "/etc/nsswitch.conf"]);
        hosts
    }

    #[track_caller]
    fn mount(&self, arguments: &[&str]) {
        let output = self.machine().command("mount".as_ref()).args(arguments).output().unwrap();
        assert!(output.status.success(), "mount {arguments:?}: {output:?}");
    }
}
