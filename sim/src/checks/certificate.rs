//! Every node of a cell offers a client certificate until the cell has one. A PLC must only ever be
//! shown one of them.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use plantmesh_core::trust::{Certificate, Credentials, Generation, Trust};
use plantmesh_mesh::Mesh;

use super::{pace, secrets};
use crate::record::Promise;
use crate::world::World;

/// The mean time between looks, over all nodes together.
const PACE: Duration = Duration::from_secs(4);

/// By cell, the thumbprint that a node was first seen to use.
#[derive(Default)]
pub(crate) struct Shown(BTreeMap<String, String>);

/// Runs inside a node's process, and dies with it.
pub(crate) async fn run_client(world: Arc<World>, index: usize, mesh: Mesh) {
    let (trust, cell) = (Trust::start(&mesh), &mesh.me().profile.cell);
    let mut has_offered = false;
    while pace(&world, mesh.host(), PACE).await {
        let used = trust.client_credentials(cell, Generation::Current).ok().flatten();
        if let Some(Credentials { certificate: Certificate { thumbprint, .. }, .. }) = used {
            let first =
                world.shown.lock().0.entry(cell.clone()).or_insert(thumbprint.clone()).clone();
            let findings = &mut world.observer.lock().findings;
            findings.checked(Promise::Certificate);
            if first != thumbprint {
                let name = &world.machine(index).name;
                let detail = format!("{name} shows {thumbprint}, and its cell has shown {first}");
                findings.violated(Promise::Certificate, world.now(), detail);
            }
        }
        // Also if the cell has one by now, like a node that was slow to make its key.
        if !has_offered {
            let own = invent(&trust, mesh.host().random());
            let offer = trust.propose_client_credentials(cell, Generation::Current, &own);
            has_offered = offer.await.is_ok();
        }
    }
}

/// Its key is the secret that no disk may show.
fn invent(trust: &Trust, random: u64) -> Credentials {
    let certificate = Certificate {
        thumbprint: format!("{random:016x}"),
        subject: "plantmesh".into(),
        issuer: "plantmesh".into(),
        uri: None,
        hosts: Vec::new(),
        not_before: trust.now(),
        not_after: trust.now(),
        der: Vec::new(),
    };
    Credentials { certificate, key_pem: String::from_utf8_lossy(secrets::VALUE).into_owned() }
}
