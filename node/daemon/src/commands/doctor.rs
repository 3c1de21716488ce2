//! `plantmesh doctor`.

use std::net::{TcpListener, UdpSocket};
use std::path::PathBuf;
use std::time::SystemTime;

use anyhow::{Result, anyhow, ensure};
use console::style;
use plantmesh_core::diagnostic::printable;
use plantmesh_core::doctor::{Diagnosis, Finding, Machine, Severity, judge_absent};
use plantmesh_mesh::system::{self, Threads};
use plantmesh_mesh::{DiskHealth, check_not_banished};

use crate::admin::client::Target;
use crate::data_dir::DataDir;
use crate::settings::Settings;
use crate::terminal::{self, counted};
use crate::{addresses, server};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    target: Target,
}

pub fn run(Args { target }: Args, dir: Option<PathBuf>, json: bool) -> Result<()> {
    let spinner = terminal::spinner("Asking every node");
    let is_remote = target.has_url();
    let diagnosis = match target.client(dir.clone()).and_then(|client| client.diagnose()) {
        Ok(diagnosis) => diagnosis,
        Err(error) if is_remote => judge_absent(&[format!("{error:#}")], None),
        Err(error) => examine_directory(&DataDir::locate(dir)?, error),
    };
    drop(spinner);

    if json {
        terminal::print_json(&diagnosis)?;
    } else {
        terminal::print(describe(&diagnosis.findings))?;
    }
    let broken = diagnosis.findings.iter().filter(|finding| finding.severity == Severity::Broken);
    ensure!(!diagnosis.broken, "found {}", counted(broken.count(), "fault"));
    Ok(())
}

fn describe(findings: &[Finding]) -> String {
    let rows = findings.iter().flat_map(|Finding { check, severity, cause, cure }| {
        let state = match severity {
            Severity::Fine => style(severity).green(),
            Severity::Warning => style(severity).yellow(),
            Severity::Broken => style(severity).red().bold(),
        };
        let cure =
            cure.iter().map(|cure| ["".into(), "".into(), format!("Cure: {}", printable(cure))]);
        std::iter::once([check.to_string(), state.to_string(), printable(cause)]).chain(cure)
    });
    terminal::table(["CHECK", "STATE", "FINDING"], rows)
}

/// Finds out why the node did not answer, and whether it could start.
fn examine_directory(dir: &DataDir, silence: anyhow::Error) -> Diagnosis {
    let stopped = dir.settings().and_then(|settings| Ok(dir.try_lock()?.map(|l| (settings, l))));
    let errors = match stopped {
        Err(error) => vec![error],
        Ok(None) => vec![silence],
        Ok(Some((settings, _lock))) => {
            let mut errors = obstacles(dir, &settings);
            let run = dir.command("run");
            errors.push(if errors.is_empty() {
                anyhow!(
                    "the node is not running, though nothing here stops it; start it with `{run}`"
                )
            } else {
                anyhow!("the node is not running; mend what is listed above, then use `{run}`")
            });
            errors
        }
    };
    let machine = Machine {
        wall: SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default(),
        disk: DiskHealth { free_bytes: system::free_bytes(dir.path()), ..DiskHealth::default() },
        ..Machine::default()
    };
    let errors = Vec::from_iter(errors.iter().map(|error| format!("{error:#}")));
    judge_absent(&errors, dir.path().exists().then_some(&machine))
}

/// Every step of `run` that would fail.
fn obstacles(dir: &DataDir, settings: &Settings) -> Vec<anyhow::Error> {
    let Settings { listen, admin, .. } = *settings;
    let of_state = || -> Result<_> {
        let threads = Threads::start()?;
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let storage = runtime.block_on(dir.storage(&threads.host()))?;
        let port = runtime.block_on(async { server::Port::bind(settings, dir, &storage).err() });
        Ok([check_not_banished(&storage).err().map(Into::into), port])
    };
    let of_files_and_ports = [
        dir.identity().err(),
        dir.admin_token().err(),
        UdpSocket::bind(listen).err().map(|error| addresses::mesh_failure(listen, dir, &error)),
        TcpListener::bind(admin).err().map(|error| addresses::admin_failure(admin, dir, &error)),
    ];
    let of_state = of_state().unwrap_or_else(|error| [Some(error), None]);
    of_files_and_ports.into_iter().chain(of_state).flatten().collect()
}
