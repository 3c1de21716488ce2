use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;

use super::handshake::{self, Hello};
use super::{FileDisk, Identity, Quic, Threads, join, tls};
use crate::host::{Greeting, MESSAGE_BYTES_MAX};
use crate::membership::sentry::Lineage;
use crate::{Mesh, NodeOptions, Profile, Storage, Timing, found};

/// [`Quic`] never sends such a message, so the peer here is a bare connection.
#[tokio::test]
async fn an_oversized_message_is_counted_and_the_node_goes_on() -> anyhow::Result<()> {
    let (folder, threads) = (tempfile::tempdir()?, Threads::start()?);
    let (identity, peer) = (Identity::generate()?, Identity::generate()?);
    let (host, loopback, minute) =
        (threads.host(), "127.0.0.1:0".parse()?, Duration::from_secs(60));
    let network = Quic::bind(&threads, &identity, loopback)?;
    let (address, socket) = (network.local_address()?, tls::endpoint(&peer, loopback, false)?);
    let profile = |name: &str, address: std::net::SocketAddr| Profile {
        name: name.into(),
        address: address.to_string().parse().unwrap(),
        cell: "line".into(),
        is_witness: false,
    };
    let storage = Storage::open(&host, Arc::new(FileDisk::new(folder.path().join("a"))?)).await?;
    found(&host, &storage, identity.member(profile("a", address)), Timing::Relaxed).await?;
    let options = NodeOptions { sealing: identity.sealing_key(), address: None, cell: None };
    let mesh = Mesh::start(host, storage, network, options).await?;
    mesh.catch_up(minute).await?;
    let invitation = mesh.invite(minute).await?;
    let enrolment = join(&peer, &invitation, profile("b", socket.local_addr()?), false).await?;

    let mut lineage = Lineage::default();
    lineage.begin_run(1, 0);
    let hello = Hello::Member(Greeting { mesh: enrolment.mesh, lineage });
    let dialled = handshake::dial(&socket, address, identity.public_key(), hello).await;
    let (connection, _) = dialled.ok().expect("a member is let in");
    let mut stream = connection.open_uni().await?;
    stream.write_chunk(Bytes::from(vec![0; MESSAGE_BYTES_MAX + 1])).await?;
    // The stream is left open, so the count cannot come from reading the message.
    assert!(stream.stopped().await?.is_some());
    mesh.store().put("strong/after", "1".into()).await?;
    assert_eq!(mesh.malformed_messages(), 1);
    Ok(())
}
