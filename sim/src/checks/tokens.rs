//! An administrator on every node makes admin tokens and revokes the ones in sight. In the end each
//! must work on every node, or on none.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use plantmesh_core::Node;
use plantmesh_core::tokens::{Role, Tokens};

use super::{Findings, pace};
use crate::record::Promise;
use crate::world::World;

/// The mean time between operations, over all nodes together.
const PACE: Duration = Duration::from_secs(6);
const TOKENS_MAX: usize = 6;

/// By which machine, and when, a token's making and its revocation were acknowledged.
#[derive(Default)]
struct Life {
    made: Option<(String, usize, Duration)>,
    revocation_tried: bool,
    revoked: Vec<(usize, Duration)>,
}

#[derive(Default)]
pub(crate) struct Issued {
    by_name: BTreeMap<String, Life>,
    /// What each machine's admin API would ask, in its latest run.
    gates: BTreeMap<usize, Tokens>,
}

impl Issued {
    /// `settled` are all the members, and have had time to agree.
    pub fn judge(&self, world: &World, settled: &[usize], findings: &mut Findings) {
        let survives = |machine: usize, at: Duration| world.machine(machine).has_passed_on(at);
        for machine in settled.iter().map(|index| world.machine(*index)) {
            let Some(tokens) = self.gates.get(&machine.index) else { continue };
            for (name, life) in &self.by_name {
                let Some((text, maker, made_at)) = &life.made else { continue };
                findings.checked(Promise::Tokens);
                let works = tokens.check(text).now_or_never().flatten().is_some();
                let problem = match works {
                    true if life.revoked.iter().any(|(by, at)| survives(*by, *at)) => "revoked",
                    false if !life.revocation_tried && survives(*maker, *made_at) => "valid",
                    _ => continue,
                };
                let verb = if works { "accepts" } else { "refuses" };
                let detail = format!("{} {verb} the {problem} token {name}", machine.name);
                findings.violated(Promise::Tokens, world.now(), detail);
            }
        }
    }
}

/// Runs inside a node's process, and dies with it.
pub(crate) async fn run_client(world: Arc<World>, index: usize, node: Node) {
    let host = node.mesh().host();
    let tokens = match Tokens::start(node.mesh()) {
        Ok(tokens) => tokens,
        Err(error) => return host.fail(error.to_string()),
    };
    world.issued.lock().gates.insert(index, tokens.clone());
    while pace(&world, host, PACE).await {
        let seen = tokens.list().await;
        if let Some(token) = seen.get(host.random() as usize % (seen.len() + 2)) {
            world.issued.lock().by_name.entry(token.name.clone()).or_default().revocation_tried =
                true;
            if tokens.revoke(&token.name).await.is_ok() {
                let issued = &mut world.issued.lock().by_name;
                issued.entry(token.name.clone()).or_default().revoked.push((index, world.now()));
            }
        } else if world.issued.lock().by_name.len() < TOKENS_MAX {
            let name = format!("{:016x}", host.random());
            if let Ok((_, text)) = tokens.create(&name, Role::Viewer, "administrator").await {
                world.issued.lock().by_name.entry(name).or_default().made =
                    Some((text, index, world.now()));
            }
        }
    }
}
