//! The programs that plantmesh is measured against.

use std::path::PathBuf;

use plantmesh_tests::{Port, repository};

pub fn program(name: &str) -> PathBuf {
    let path = repository().join("target/peers").join(name);
    assert!(path.exists(), "{} is missing; benches/run installs it", path.display());
    path
}

pub fn loopback(port: &Port) -> String {
    format!("127.0.0.1:{}", port.number)
}
