//! The server's endpoints, and who may use them.

mod gate;
mod logins;

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
pub use gate::{Gate, Guard};
pub use logins::{Logins, check_may_read};
use opcua::crypto::SecurityPolicy;
use opcua::server::{ANONYMOUS_USER_TOKEN_ID, ServerBuilder, ServerEndpoint};
use opcua::types::MessageSecurityMode;
use plantmesh_core::trust::{Certificate, Trust};
use tracing::error;

use super::{Setup, application_uri};
use crate::pki::{self, Folder};

const POLICIES: [SecurityPolicy; 3] = [
    SecurityPolicy::Basic256Sha256,
    SecurityPolicy::Aes128Sha256RsaOaep,
    SecurityPolicy::Aes256Sha256RsaPss,
];
const RETRY_PAUSE: Duration = Duration::from_secs(5);

/// Runs on the server's thread, before it accepts a client. Every client must then pass the gate.
pub async fn configure(
    builder: ServerBuilder,
    setup: &Setup,
    logins: Logins,
) -> (ServerBuilder, Arc<Gate>) {
    let folder = loop {
        match prepare_certificate(setup) {
            Ok(folder) => break folder,
            Err(error) => error!("the OPC UA server cannot start, and keeps trying: {error:#}"),
        }
        tokio::time::sleep(RETRY_PAUSE).await;
    };
    let trust = setup.pki.trust();
    // The gate checks the dates, and knows the exceptions.
    let mut builder = (builder.pki_dir(folder.path()).check_cert_time(false))
        .with_authenticator(Arc::new(logins.clone()))
        .with_node_manager(logins.observer());
    for policy in POLICIES {
        let endpoint = ServerEndpoint::new("/", policy, MessageSecurityMode::SignAndEncrypt, &[]);
        builder = builder.add_endpoint(policy.to_str(), endpoint);
    }
    if setup.is_insecure {
        let anonymous = [ANONYMOUS_USER_TOKEN_ID.to_owned()];
        builder = builder.add_endpoint("insecure", ServerEndpoint::new_none("/", &anonymous));
    }
    // Listed for a client whose own idea of the URL does not parse.
    let builder = builder.default_endpoint(POLICIES[0].to_str());
    (builder, Gate::new(trust.clone(), logins, folder, setup.is_insecure))
}

fn prepare_certificate(setup: &Setup) -> Result<Folder> {
    let mesh = setup.node.mesh();
    let uri = application_uri(mesh, &mesh.me().profile.name);
    let credentials = pki::server::load_or_make(&setup.dir, &uri, &setup.host)?;
    let folder = Folder::new(&setup.dir, &credentials)?;
    tokio::spawn(announce(setup.pki.trust().clone(), credentials.certificate));
    Ok(folder)
}

async fn announce(trust: Trust, certificate: Certificate) {
    while trust.announce_server(&certificate).await.is_err() {
        tokio::time::sleep(RETRY_PAUSE).await;
    }
}
