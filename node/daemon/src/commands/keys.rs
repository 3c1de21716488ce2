//! `plantmesh keys`.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use humantime::format_duration;
use plantmesh_core::diagnostic::printable;
use plantmesh_core::security_groups::SecurityGroupReport;
use serde::Serialize;

use super::kv::tell_fate;
use super::secret;
use crate::admin::client::Target;
use crate::admin::security_groups::GroupKeys;
use crate::admin::store::KeyRingReport;
use crate::terminal;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Option<Action>,

    #[command(flatten)]
    target: Target,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Encrypt every secret with a new key, or move a security group on to its next key
    Rotate {
        /// The security group
        group: Option<String>,
    },
    /// Show the security groups of PubSub, and no key
    Groups,
    /// Replace all keys of a security group, past and future ones too
    Invalidate { group: String },
    /// Print the keys of a security group, for `decode --key-data`
    Export { group: String },
}

pub fn run(args: Args, dir: Option<PathBuf>, json: bool) -> Result<()> {
    let client = args.target.client(dir)?;
    let change = |group: &str, verb| tell_fate(client.change_group_keys(group, verb), json);
    match args.action {
        None => show(client.key_ring()?, json, ring),
        Some(Action::Rotate { group: None }) => {
            show(tell_fate(client.rotate_keys(), json)?, json, ring)
        }
        Some(Action::Rotate { group: Some(name) }) => show(change(&name, "rotate")?, json, group),
        Some(Action::Invalidate { group: name }) => show(change(&name, "invalidate")?, json, group),
        Some(Action::Groups) => show(client.security_groups()?, json, |all| groups(all)),
        Some(Action::Export { group }) => show(client.export_group_keys(&group)?, json, keys),
    }
}

fn show<T: Serialize>(reply: T, json: bool, text: impl Fn(&T) -> String) -> Result<()> {
    if json { terminal::print_json(&reply) } else { terminal::print(text(&reply)) }
}

fn ring(ring: &KeyRingReport) -> String {
    let holders = printable(&ring.holders.join(", "));
    format!("Key {}, held by {holders}\n\n{}", ring.key_id, secret::table(&ring.secrets))
}

fn group(group: &SecurityGroupReport) -> String {
    groups(std::slice::from_ref(group))
}

fn groups(groups: &[SecurityGroupReport]) -> String {
    if groups.is_empty() {
        return "No security groups. `[[security-group]]` in the plant file adds one.".into();
    }
    let seconds = |ms: u64| format_duration(Duration::from_secs(ms.div_ceil(1000))).to_string();
    let rows = groups.iter().map(|group| {
        let roles = group.allowed_roles.iter().map(|role| format!("role {role}"));
        let allowed = Vec::from_iter(group.allowed_callers.iter().cloned().chain(roles));
        [
            group.name.clone(),
            group.policy.to_string(),
            group.current_token.map_or("none".into(), |token| token.to_string()),
            group.time_to_next_key_ms.map_or("-".into(), seconds),
            seconds(group.key_lifetime_ms),
            group.key_service.clone().unwrap_or("this mesh".into()),
            if allowed.is_empty() { "nobody".into() } else { allowed.join(", ") },
        ]
        .map(|cell| printable(&cell))
    });
    let heads = ["GROUP", "POLICY", "TOKEN", "NEXT IN", "LIFETIME", "KEYS FROM", "ALLOWED"];
    let problems = groups.iter().filter_map(|group| group.problem.as_deref());
    let problems = problems.map(|problem| format!("\n\n{}", printable(problem)));
    terminal::table(heads, rows) + &String::from_iter(problems)
}

fn keys(group: &GroupKeys) -> String {
    let rows = group.keys.iter().map(|key| {
        let mark = if key.token == group.current_token { " (current)" } else { "" };
        [format!("{}{mark}", key.token), printable(&key.key_data)]
    });
    terminal::table(["TOKEN", "KEY DATA"], rows)
}
