//! The `plantmesh` command: a node, and the tools that talk to one.

mod adapters;
mod addresses;
mod admin;
mod cli;
mod commands;
mod data_dir;
mod decode;
mod demo;
mod demo_plc;
mod durations;
mod logging;
mod offline_audit;
mod passphrase;
mod pki;
mod private_file;
mod server;
mod settings;
mod subscribe;
mod terminal;

use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;

use crate::cli::{Cli, Command};
use crate::commands::{
    backup, config, consistency, deploy, deployments, diff, draft, duty, enrol, export, invite,
    keys, kv, recover, rollback, run, secret, status, token, trust, user, validate,
};
use crate::data_dir::DataDir;

fn main() -> ExitCode {
    match dispatch(Cli::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            terminal::error(&error);
            ExitCode::FAILURE
        }
    }
}

fn dispatch(Cli { command, dir, json }: Cli) -> Result<()> {
    match command {
        Command::Demo(args) => block_on(demo::run(args, json)),
        Command::Init(args) => block_on(enrol::init(args, &DataDir::locate(dir)?, json)),
        Command::Join(args) => block_on(enrol::join(args, &DataDir::locate(dir)?, json)),
        Command::Run(args) => block_on(run::run(args, &DataDir::locate(dir)?, json)),
        Command::Invite(args) => invite::run(args, dir, json),
        Command::Status(args) => status::run(args, dir, json),
        Command::Browse(args) => commands::browse::run(args, dir, json),
        Command::Doctor(args) => commands::doctor::run(args, dir, json),
        Command::Import(args) => commands::import::run(args, json),
        Command::Validate(args) => validate::run(args, json),
        Command::Deploy(args) => deploy::run(args, dir, json),
        Command::Diff(args) => diff::run(args, dir, json),
        Command::Deployments(args) => deployments::run(args, dir, json),
        Command::Rollback(args) => rollback::run(args, dir, json),
        Command::Export(args) => export::run(args, dir, json),
        Command::Draft(args) => draft::run(args, dir, json),
        Command::Audit(args) => commands::audit::run(args, dir, json),
        Command::Kv(args) => kv::run(args, dir, json),
        Command::Consistency(args) => consistency::run(args, dir, json),
        Command::Secret(args) => secret::run(args, dir, json),
        Command::Keys(args) => keys::run(args, dir, json),
        Command::Token(args) => token::run(args, dir, json),
        Command::Trust(args) => trust::run(args, dir, json),
        Command::User(args) => user::run(args, dir, json),
        Command::Config(command) => config::run(command, &DataDir::locate(dir)?, json),
        Command::Drain(args) => duty::drain(args, dir, json),
        Command::Resume(args) => duty::resume(args, dir, json),
        Command::Remove(args) => duty::remove(args, dir, json),
        Command::Backup(args) => backup::run(args, dir, json),
        Command::Restore(args) => block_on(enrol::restore(args, &DataDir::locate(dir)?, json)),
        Command::Recover(args) => block_on(recover::run(args, dir, json)),
        Command::Subscribe(args) => subscribe::run(args, dir, json),
        Command::Decode(args) => decode::run(args, json),
    }
}

fn block_on(command: impl Future<Output = Result<()>>) -> Result<()> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(command)
}
