//! What a writer group puts on the wire.

use std::collections::BTreeSet;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use plantmesh_pubsub::redundancy::{Counter, Denied, KeyError, KeyStore, Permit};
use plantmesh_pubsub::security::{Key, Policy, SecurityMode};
use plantmesh_pubsub::uadp::MessageKind::{DeltaFrame, Event, KeepAlive, KeyFrame};
use plantmesh_pubsub::uadp::*;
use plantmesh_pubsub::*;

const INTERVAL: Duration = Duration::from_millis(100);
const VERSION: ConfigurationVersion = ConfigurationVersion { major: 0x11, minor: 0x22 };
const BAD: DataValue = DataValue::new(Value::Null, StatusCode::BAD_NO_COMMUNICATION);

fn key(token: u32) -> Key {
    Key::new(Policy::Aes256Ctr, token, &[token as u8; 68]).unwrap()
}

/// The current token, where 0 is none.
struct Keys(u32);

impl KeyStore for Keys {
    fn current(&self, group: &str) -> Result<Arc<Key>, KeyError> {
        self.key(group, self.0)
    }

    fn key(&self, _: &str, token: u32) -> Result<Arc<Key>, KeyError> {
        if token == 0 { Err(KeyError::NoKeys) } else { Ok(key(token).into()) }
    }
}

struct Numbers {
    /// The group's, the nonce's, and then the writers'.
    next: Vec<u64>,
    checks_left: usize,
}

fn place(counter: Counter) -> usize {
    match counter {
        Counter::Group => 0,
        Counter::Nonce => 1,
        Counter::Writer(position) => 2 + position,
    }
}

impl Permit for Numbers {
    fn next(&self, counter: Counter) -> u64 {
        self.next[place(counter)]
    }

    fn nonce_prefix(&self) -> [u8; 4] {
        *b"pref"
    }

    fn authorise(&mut self, used: &[Counter]) -> Result<(), Denied> {
        self.checks_left = self.checks_left.checked_sub(1).ok_or(Denied::NoSupport)?;
        used.iter().for_each(|counter| self.next[place(*counter)] += 1);
        Ok(())
    }
}

/// Every writer gets the same fields.
struct Rig {
    group: GroupWriter,
    keys: Keys,
    permit: Numbers,
    now: Duration,
    fields: Vec<DataValue>,
    can_send: bool,
    sent: Vec<Vec<u8>>,
}

fn writer(id: u16, field_count: usize, key_frame_count: u32) -> WriterSettings {
    let types = DataSetMetaData::of_types(vec![BuiltInType::Double; field_count]);
    let metadata = DataSetMetaData { version: VERSION, ..types };
    WriterSettings { key_frame_count, ..WriterSettings::new(id, metadata) }
}

fn settings(writers: impl IntoIterator<Item = WriterSettings>) -> GroupSettings {
    let writers = writers.into_iter().collect();
    let group = GroupSettings::new(PublisherId::UInt16(1), 100, INTERVAL, writers);
    GroupSettings { keep_alive: 3 * INTERVAL, ..group }
}

fn secured(settings: GroupSettings, mode: SecurityMode) -> GroupSettings {
    GroupSettings { security: Some(GroupSecurity { group: "line".into(), mode }), ..settings }
}

fn double(number: f64) -> DataValue {
    Value::Double(number).into()
}

impl Rig {
    fn new(settings: GroupSettings) -> Self {
        Self {
            fields: vec![double(1.0); settings.writers[0].metadata.fields.len()],
            permit: Numbers { next: vec![7; 2 + settings.writers.len()], checks_left: usize::MAX },
            group: GroupWriter::new(settings).unwrap(),
            keys: Keys(1),
            now: Duration::ZERO,
            can_send: true,
            sent: Vec::new(),
        }
    }

    fn publish(&mut self) -> Result<(), PublishError> {
        self.sent.clear();
        self.now += INTERVAL;
        let fill = |_, fields: &mut Fields| self.fields.iter().for_each(|it| fields.push(it));
        let send = |datagram: &[u8]| {
            self.sent.extend(self.can_send.then(|| datagram.to_vec()));
            self.can_send.then_some(()).ok_or(io::ErrorKind::NetworkDown.into())
        };
        self.group.publish(self.now, DateTime(5), fill, &self.keys, &mut self.permit, send)
    }

    fn messages(&mut self) -> Vec<Message> {
        self.publish().unwrap();
        self.sent.iter().map(|it| Message::decode(it, &[key(1), key(2)], &[]).unwrap()).collect()
    }

    /// Those of one interval, with chunks put together.
    fn data_sets(&mut self) -> Vec<DataSetMessage> {
        let (mut all, mut pieces) = (Vec::new(), Vec::new());
        for message in self.messages() {
            match message.content {
                Content::DataSets(data_sets) => all.extend(data_sets),
                Content::Chunk(chunk @ Chunk { of: ChunkOf::DataSet(id), .. }) => {
                    assert_eq!(chunk.offset as usize, pieces.len());
                    pieces.extend_from_slice(&chunk.data);
                    if pieces.len() == chunk.total_size as usize {
                        let whole = DataSetMessage::decode(id, &pieces, None).unwrap();
                        assert_eq!(whole.header.sequence_number, Some(chunk.sequence_number));
                        all.push(whole);
                        pieces.clear();
                    }
                }
                _ => {}
            }
        }
        all
    }

    /// The first writer's message in one interval: its kind, its number and its fields' places.
    fn outline(&mut self) -> Option<(MessageKind, u16, Vec<u16>)> {
        let set = self.data_sets().into_iter().next()?;
        let places = set.fields.iter().map(|field| field.index).collect();
        Some((set.header.kind, set.header.sequence_number?, places))
    }

    /// The writers whose metadata goes out in one interval.
    fn announced(&mut self) -> Vec<u16> {
        let ids = self.messages().into_iter().filter_map(|message| match message.content {
            Content::Announcement(Announcement {
                content: Announced::MetaData { writer_id, .. },
                ..
            }) => Some(writer_id),
            _ => None,
        });
        ids.collect()
    }

    fn probe(&mut self, publisher: u16, writer_ids: &[u16], seal: Option<Seal>) {
        let publisher_id = Some(PublisherId::UInt16(publisher));
        let header = NetworkHeader { publisher_id, ..NetworkHeader::default() };
        let (mut encoder, probe) = (DatagramEncoder::default(), Probe::MetaData(writer_ids.into()));
        self.group.hear(encoder.probe(&header, &probe, seal).unwrap(), &self.keys);
    }
}

#[test]
fn a_key_frame_has_its_ids_its_version_and_the_low_bits_of_its_numbers() {
    let mut rig = Rig::new(settings([writer(1, 1, 1)]));
    (rig.permit.next, rig.fields) = (vec![0x1_0007, 0, 0x2_0008], vec![Value::Int32(42).into()]);
    assert_eq!(rig.announced(), [1]);
    let expected = "f1 01 0100 09 6400 0700 01 0100 \
                    f9 10 0800 0500000000000000 0000 11000000 22000000 0100 06 2a000000";
    assert_eq!(hex::encode(&rig.sent[1]), expected.replace(' ', ""));
}

#[test]
fn a_field_that_is_not_good_shows_it_in_every_encoding() {
    let uncertain = DataValue::new(Value::Double(1.0), StatusCode(0x4090_0000));
    let too_deep =
        (0..=NESTING_MAX).fold(Value::Null, |inner, _| Value::DataValue(Box::new(inner.into())));
    let too_long = Value::ByteString(Some(vec![0; DATA_SET_BYTES_MAX].into()));
    let encodings = [FieldEncoding::Variant, FieldEncoding::DataValue, FieldEncoding::RawData];
    let writers = encodings.map(|encoding| WriterSettings { encoding, ..writer(1, 5, 1) });
    let mut rig = Rig::new(settings(writers));
    rig.fields = vec![uncertain.clone(), BAD, too_deep.into(), too_long.into(), double(4.0)];

    let [variant, full, raw] = &rig.data_sets()[..] else { panic!() };
    let refused = StatusCode::BAD_ENCODING_LIMITS_EXCEEDED;
    let statuses = [uncertain.status, BAD.status, refused, refused, StatusCode::GOOD];
    assert!(full.fields.iter().map(|field| field.data.status).eq(statuses));
    let [bad, refused] = [BAD.status, refused].map(Value::StatusCode);
    let values =
        [Value::DataValue(uncertain.into()), bad, refused.clone(), refused, Value::Double(4.0)];
    assert!(variant.fields.iter().map(|field| &field.data.value).eq(&values));
    assert_eq!(raw.undecoded, Some([1.0, 0.0, 0.0, 0.0, 4.0].map(f64::to_le_bytes).concat()));
    assert_eq!(raw.header.status, Some(0x4095));

    rig.fields.fill(BAD);
    assert_eq!(rig.data_sets()[2].header.status, Some(0x8000));
    rig.fields.fill(double(0.0));
    assert_eq!(rig.data_sets()[2].header.status, Some(0));
}

#[test]
fn between_key_frames_only_changes_and_keep_alives_go_out() {
    let mut rig = Rig::new(settings([writer(1, 3, 8)]));
    rig.fields[0] = double(f64::NAN);
    assert_eq!(rig.group.due(), None);
    assert_eq!(rig.outline(), Some((KeyFrame, 7, vec![0, 1, 2])));
    assert_eq!(rig.outline(), None);
    rig.fields[2] = Value::String(Some("longer than a Double".into())).into();
    assert_eq!(rig.outline(), Some((DeltaFrame, 8, vec![2])));
    rig.fields[1].status = StatusCode(0x0096_0000);
    assert_eq!(rig.outline(), Some((DeltaFrame, 9, vec![1])));
    assert_eq!(rig.group.due(), Some(rig.now + 3 * INTERVAL));
    assert_eq!([rig.outline(), rig.outline()], [None, None]);
    assert_eq!(rig.outline(), Some((KeepAlive, 10, vec![])));
    assert_eq!(rig.group.due(), Some(rig.now + 2 * INTERVAL));
    assert_eq!(rig.outline(), None);
    assert_eq!(rig.outline(), Some((KeyFrame, 10, vec![0, 1, 2])));
    rig.group.restart();
    assert_eq!(rig.outline(), Some((KeyFrame, 11, vec![0, 1, 2])));
}

#[test]
fn a_silent_writer_sends_keep_alives_beside_a_busy_one() {
    let mut rig = Rig::new(settings([writer(1, 2, 0), writer(2, 2, 1)]));
    let mut kinds = |change| {
        rig.fields[1] = double(change);
        Vec::from_iter(rig.data_sets().iter().map(|set| (set.header.kind, set.fields.len())))
    };
    let (busy, event) = ((KeyFrame, 2), (Event, 2));
    assert_eq!([kinds(0.0), kinds(1.0)], [[event, busy]; 2]);
    assert_eq!([kinds(1.0), kinds(1.0)], [[busy]; 2]);
    assert_eq!(kinds(1.0), [(KeepAlive, 0), busy]);
}

#[test]
fn no_change_is_lost_to_a_failed_send_or_lease_check() {
    for (key_frame_count, whole) in [(100, KeyFrame), (0, Event)] {
        let mut rig = Rig::new(settings([writer(1, 2, key_frame_count)]));
        rig.outline();
        (rig.fields[0], rig.can_send) = (double(2.0), false);
        assert!(matches!(rig.publish(), Err(PublishError::Output(_))));
        rig.can_send = true;
        assert_eq!(rig.outline(), Some((whole, 9, vec![0, 1])));

        rig.permit.checks_left = 0;
        assert!(matches!(rig.publish(), Err(PublishError::Denied(_))), "with nothing to send");
        rig.fields[0] = double(3.0);
        assert!(rig.publish().is_err() && rig.sent.is_empty());
        rig.permit.checks_left = 1;
        assert_eq!(rig.outline(), Some((whole, 10, vec![0, 1])));
    }
}

#[test]
fn every_datagram_has_a_lease_check_of_its_own() {
    let small = GroupSettings { max_message_size: 256, ..settings([writer(1, 60, 1)]) };
    let count = Rig::new(small.clone()).messages().len();
    assert!(count > 10, "both the metadata and the data should be in chunks");
    for checks_left in 0..count {
        let mut rig = Rig::new(small.clone());
        rig.permit.checks_left = checks_left;
        assert!(rig.publish().is_err());
        assert_eq!(rig.sent.len(), checks_left);
    }
}

/// Field cases 6 and 12.
#[test]
fn at_any_size_limit_each_number_rises_by_one_and_wraps() {
    for (max_message_size, is_secured) in (100..420).flat_map(|size| [(size, false), (size, true)])
    {
        let plain =
            GroupSettings { max_message_size, ..settings((1..=3).map(|id| writer(id, 9, 1))) };
        let mut rig =
            Rig::new(if is_secured { secured(plain, SecurityMode::SignAndEncrypt) } else { plain });
        rig.permit.next.fill(65_535);
        let mut group_numbers = Vec::new();
        for number in [65_535, 0] {
            let sets = rig.data_sets().into_iter();
            let seen =
                sets.map(|set| (set.writer_id, set.header.sequence_number, set.fields.len()));
            assert!(seen.eq((1..=3).map(|id| (Some(id), Some(number), 9))));
            assert!(rig.sent.iter().all(|datagram| datagram.len() <= max_message_size));
            let groups = rig.sent.iter().filter_map(|it| Envelope::read(it).unwrap().header.group);
            group_numbers.extend(groups.map(|group| group.sequence_number.unwrap()));
        }
        assert!(group_numbers.windows(2).all(|pair| pair[1] == pair[0].wrapping_add(1)));
    }
}

#[test]
fn a_datagram_fills_to_its_last_byte_and_its_255th_writer() {
    let lengths = |max_message_size, count| {
        let writers = (1..=count).map(|id| writer(id, 1, 1));
        let mut rig = Rig::new(GroupSettings { max_message_size, ..settings(writers) });
        rig.publish().and_then(|()| rig.publish()).unwrap();
        Vec::from_iter(rig.sent.iter().map(Vec::len))
    };
    for count in [1, 2, 3] {
        let [exact] = lengths(DATAGRAM_BYTES_MAX, count)[..] else { panic!() };
        assert_eq!(lengths(exact, count), [exact]);
        assert_eq!(lengths(exact - 1, count).len(), 2);
    }
    assert_eq!([255, 256].map(|count| lengths(DATAGRAM_BYTES_MAX, count).len()), [1, 2]);
}

#[test]
fn settings_and_fields_that_cannot_work_are_refused() {
    assert_eq!(GroupWriter::new(settings([])).unwrap_err(), EncodeError::WriterCount(0));
    let tiny = GroupSettings { max_message_size: 20, ..settings([writer(1, 1, 1)]) };
    assert_eq!(GroupWriter::new(tiny).unwrap_err(), EncodeError::NoRoom(20));
    for count in [1, 3] {
        let mut rig = Rig::new(settings([writer(1, 2, 1)]));
        rig.fields = vec![BAD; count];
        assert!(matches!(rig.publish(), Err(PublishError::Encoding(_))));
    }
}

#[test]
fn metadata_and_data_are_secured_with_the_current_key_and_fresh_nonces() {
    for mode in [SecurityMode::Sign, SecurityMode::SignAndEncrypt] {
        let small = GroupSettings { max_message_size: 256, ..settings([writer(1, 40, 1)]) };
        let mut rig = Rig::new(secured(small, mode));
        rig.keys = Keys(0);
        assert!(matches!(rig.publish(), Err(PublishError::Key(_))) && rig.sent.is_empty());
        let mut counters = BTreeSet::new();
        for token in [1, 1, 2] {
            rig.keys = Keys(token);
            for security in rig.messages().iter().map(|message| message.security.unwrap()) {
                assert_eq!((security.mode, security.token_id), (mode, token));
                assert!(
                    security.nonce.prefix == *b"pref" && counters.insert(security.nonce.counter)
                );
            }
        }
        assert!(counters.into_iter().eq(7..rig.permit.next(Counter::Nonce) as u32));
    }
}

#[test]
fn a_probe_is_answered_for_the_writers_it_names_and_not_too_often() {
    let mut rig =
        Rig::new(secured(settings([writer(1, 1, 1), writer(2, 1, 1)]), SecurityMode::Sign));
    assert_eq!(rig.announced(), [1, 2]);
    let answers = (0..20).flat_map(|_| {
        rig.probe(1, &[9, 2], None);
        rig.announced()
    });
    assert_eq!(Vec::from_iter(answers), [2; 4]);

    let mut answer = |publisher, writer_ids: &[u16], key: Option<&Key>| {
        let seal = key.map(|key| Seal::new(key, SecurityMode::SignAndEncrypt, Default::default()));
        rig.now += ANNOUNCEMENT_GAP;
        rig.probe(publisher, writer_ids, seal);
        rig.announced()
    };
    assert_eq!(answer(1, &[], None), [1, 2]);
    assert_eq!(answer(1, &[1], Some(&key(1))), [1]);
    assert!(answer(1, &[1], Some(&Key::new(Policy::Aes256Ctr, 1, &[9; 68]).unwrap())).is_empty());
    assert!(answer(2, &[1], None).is_empty());
    rig.group.restart();
    assert_eq!(rig.announced(), [1, 2]);
}

#[test]
fn new_settings_disturb_only_the_writers_that_they_change() {
    let mut rig = Rig::new(settings([writer(1, 1, 0), writer(2, 1, 0)]));
    rig.publish().unwrap();
    let mut changed = writer(1, 1, 0);
    changed.metadata.version.minor += 1;
    let next = GroupWriter::new(settings([writer(2, 1, 0), changed])).unwrap();
    let earlier = std::mem::replace(&mut rig.group, next);
    rig.group.succeed(earlier);
    assert_eq!(rig.announced(), [1]);
    assert!(Envelope::read(&rig.sent[1]).unwrap().writer_ids().eq([1]));
}
