//! Publishes a signed and encrypted stream over loopback UDP, with no mesh and no executor, and
//! prints what arrives.
//!
//! `publish` knows only the traits, so it runs unchanged under a real election.

use std::error::Error;
use std::net::UdpSocket;
use std::time::{Duration, Instant, SystemTime};

use plantmesh_pubsub::redundancy::{
    Activation, ActivationCoordinator, AlwaysActive, Claim, Claims, KeyStore, LocalKeyStore,
    LocalLeaseStore, LocalStateStore, Permit, PubSubState, RuntimeStateStore,
};
use plantmesh_pubsub::security::{Key, Policy, SecurityMode};
use plantmesh_pubsub::uadp::{Content, Message};
use plantmesh_pubsub::{
    BuiltInType, DATAGRAM_BYTES_MAX, DataSetMetaData, FieldMetaData, Fields, GroupSecurity,
    GroupSettings, GroupWriter, PublisherId, Value, WriterSettings,
};

const COMPONENT: &str = "oven/fast";
const SECURITY_GROUP: &str = "line1";
const PUBLISHER: PublisherId = PublisherId::UInt16(2234);
const GROUP_ID: u16 = 100;
const WRITER_ID: u16 = 1;
const INTERVAL: Duration = Duration::from_millis(20);

type Result<T> = std::result::Result<T, Box<dyn Error>>;

fn main() -> Result<()> {
    for message in run(&rand::random(), &[21.5, 21.7, 22.0])? {
        if let Content::DataSets(data_sets) = message.content {
            let (header, fields) = (&data_sets[0].header, &data_sets[0].fields);
            println!("{:?}: {:?}", header.sequence_number, fields[0].data.value);
        }
    }
    Ok(())
}

/// Publishes one temperature in each interval, and returns the messages as a subscriber reads them.
pub fn run(key_data: &[u8; 68], temperatures: &[f64]) -> Result<Vec<Message>> {
    let key = || Key::new(Policy::Aes256Ctr, 1, key_data);
    let (keys, states) = (LocalKeyStore::default(), LocalStateStore::default());
    keys.set(SECURITY_GROUP, key()?, []);

    let mut claims = Claims::default();
    let sequences =
        [Claim::group(&PUBLISHER, GROUP_ID, 4096), Claim::writer(&PUBLISHER, WRITER_ID, 4096)];
    let group = claims.add_group(&sequences, Some(Claim::nonce(&PUBLISHER, SECURITY_GROUP)));
    let leases = LocalLeaseStore::new(rand::random());
    let mut lease = leases.try_acquire(COMPONENT, claims.list()).ok_or("the lease is held")?;

    let (sender, receiver) = (UdpSocket::bind("127.0.0.1:0")?, UdpSocket::bind("127.0.0.1:0")?);
    sender.connect(receiver.local_addr()?)?;
    let permit = &mut group.permit(&mut *lease);
    let count = publish(temperatures, &sender, &AlwaysActive, permit, &keys, &states)?;
    println!("{COMPONENT} is {}", states.state(COMPONENT).unwrap_or(PubSubState::Disabled));

    receiver.set_read_timeout(Some(Duration::from_secs(10)))?;
    let (mut buffer, keys) = (vec![0; DATAGRAM_BYTES_MAX], [key()?]);
    let receive = |_| {
        let length = receiver.recv(&mut buffer)?;
        Ok(Message::decode(&buffer[..length], &keys, &[])?)
    };
    (0..count).map(receive).collect()
}

/// Returns how many datagrams it has sent.
fn publish(
    temperatures: &[f64],
    socket: &UdpSocket,
    coordinator: &dyn ActivationCoordinator,
    permit: &mut dyn Permit,
    keys: &dyn KeyStore,
    states: &dyn RuntimeStateStore,
) -> Result<usize> {
    let fields = vec![FieldMetaData::new("Temperature", BuiltInType::Double)];
    let metadata = DataSetMetaData { name: "oven".into(), fields, ..Default::default() };
    let security =
        GroupSecurity { group: SECURITY_GROUP.into(), mode: SecurityMode::SignAndEncrypt };
    let mut writer = GroupWriter::new(GroupSettings {
        security: Some(security),
        ..GroupSettings::new(
            PUBLISHER,
            GROUP_ID,
            INTERVAL,
            vec![WriterSettings::new(WRITER_ID, metadata)],
        )
    })?;

    let (start, mut count) = (Instant::now(), 0);
    for temperature in temperatures {
        if let Activation::Active { token } = coordinator.role(COMPONENT) {
            let fill = |_, fields: &mut Fields| fields.push(&Value::Double(*temperature).into());
            let send = |datagram: &[u8]| socket.send(datagram).map(|_| count += 1);
            let result =
                writer.publish(start.elapsed(), SystemTime::now().into(), fill, keys, permit, send);
            let state = if result.is_ok() { PubSubState::Operational } else { PubSubState::Error };
            states.set_state(COMPONENT, token, state);
            result?;
        } else {
            writer.restart();
        }
        std::thread::sleep(INTERVAL);
    }
    Ok(count)
}
