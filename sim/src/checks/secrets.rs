//! One secret is set at the start. Whatever happens, members can read it and no disk shows it.

use super::{Findings, agreement};
use crate::record::Promise;
use crate::world::World;

pub(crate) const NAME: &str = "press";
pub(crate) const VALUE: &[u8] = b"correct horse battery staple";

pub(crate) fn judge(world: &World, settled: &[usize], findings: &mut Findings) {
    for machine in world.machines().iter() {
        if machine.disk.contains(VALUE) {
            findings.violated(
                Promise::Secrets,
                world.now(),
                format!("{}'s disk shows a secret", machine.name),
            );
        }
    }
    if !agreement::is_whole(world, settled) {
        return;
    }
    let has_left = world.machines().iter().any(|machine| machine.has_departed());
    for machine in settled.iter().map(|index| world.machine(*index)) {
        let Some(secrets) = machine.node().map(|node| node.mesh().secrets().clone()) else {
            continue;
        };
        findings.checked(Promise::Secrets);
        let problem = match secrets.get(NAME) {
            Ok(secret) if secret.expose() != VALUE => "reads a wrong secret".to_owned(),
            Ok(_) if has_left && secrets.status().key_id == 1 => {
                "still uses a key that a removed node has".into()
            }
            Ok(_) => continue,
            Err(error) => format!("cannot read the secret: {error}"),
        };
        findings.violated(Promise::Secrets, world.now(), format!("{} {problem}", machine.name));
    }
}
