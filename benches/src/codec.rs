//! The time to encode and to decode one UADP message of 100 Doubles, through the public API.

use std::hint::black_box;
use std::time::Instant;

use plantmesh_pubsub::security::{Key, Nonce, Policy, SecurityMode};
use plantmesh_pubsub::uadp::{
    DataSetEncoder, DataSetHeader, DatagramEncoder, Envelope, GroupHeader, NetworkHeader,
    NetworkMessage, Payload, Seal,
};
use plantmesh_pubsub::{DataValue, DateTime, PublisherId, Value};

use crate::allocations;
use crate::report::{self, Spread, figure, verdict};

const FIELDS: u32 = 100;
/// A batch is far shorter than a time slice, so the median one is not interrupted.
const BATCH: u32 = 100;
const BATCHES: u32 = 5000;
/// Half of what open62541 1.5.7 takes.
const ENCODE_NS_MAX: f64 = 358.0;
const DECODE_NS_MAX: f64 = 567.0;

#[derive(Default)]
struct Publisher {
    fields: DataSetEncoder,
    datagrams: DatagramEncoder,
}

impl Publisher {
    fn encode(&mut self, values: &[DataValue], seal: Option<Seal>) -> &[u8] {
        let sequence_number = black_box(Some(7));
        let timestamp = black_box(Some(DateTime(134_116_992_000_000_000)));
        self.fields.clear();
        self.fields.begin(&DataSetHeader { sequence_number, timestamp, ..Default::default() });
        black_box(values).iter().for_each(|value| self.fields.push_variant(value));
        self.fields.finish(0).unwrap();
        let group = GroupHeader { writer_group_id: Some(1), sequence_number, ..Default::default() };
        let publisher_id = Some(PublisherId::UInt16(2234));
        let header = NetworkHeader { publisher_id, group: Some(group), ..Default::default() };
        self.datagrams.data_sets(&header, &[1], [self.fields.bytes()], seal).unwrap()
    }
}

pub fn run() {
    let values = Vec::from_iter((0..FIELDS).map(|n| Value::Double(f64::from(n) / 3.0).into()));
    let key = Key::new(Policy::Aes256Ctr, 1, &[7; 68]).unwrap();
    let seal = Some(Seal::new(&key, SecurityMode::SignAndEncrypt, Nonce::default()));
    let mut publisher = Publisher::default();
    let [plain, secured] = [None, seal].map(|seal| publisher.encode(&values, seal).to_vec());
    let whole = NetworkMessage::decode(&plain).unwrap();
    assert!(whole.data_sets[0].fields.iter().map(|field| &field.data).eq(&values));

    let mut table = report::table(["", "Step", "ns", "Allocations", "Target", "Met"]);
    let mut add = |step: &str, ns_max: Option<f64>, (ns, allocations): (f64, f64)| {
        let id = ns_max.map_or("", |_| "T5");
        let target = ns_max.map_or_else(String::new, |max| format!("at most {max}"));
        let met = ns_max.map_or("", |max| verdict(ns <= max));
        table.add_row([id, step, &figure(ns), &format!("{allocations:.0}"), &target, met]);
    };
    let (mut reused, mut buffer, mut opened) = (NetworkMessage::default(), Vec::new(), Vec::new());
    add("Encode", Some(ENCODE_NS_MAX), time(|| publisher.encode(&values, None).len()));
    add(
        "Decode",
        Some(DECODE_NS_MAX),
        time(|| reused.decode_from(black_box(&plain), &[]).unwrap()),
    );
    add("Encode into new memory", None, time(|| black_box(&whole).encode().unwrap()));
    add(
        "Decode into new memory",
        None,
        time(|| NetworkMessage::decode(black_box(&plain)).unwrap()),
    );
    add("Encode with Aes256-CTR", None, time(|| publisher.encode(&values, seal).len()));
    let open = || match Envelope::read(black_box(&secured)).unwrap().open(&key, &mut buffer) {
        Ok(Payload::DataSets(data_sets)) => data_sets.read_all(&[], &mut opened).unwrap(),
        other => panic!("{other:?}"),
    };
    add("Decode with Aes256-CTR", None, time(open));
    assert_eq!([&reused.data_sets, &opened], [&whole.data_sets; 2]);
    let bytes = plain.len();
    println!("{FIELDS} Doubles in {bytes} bytes; the median of {BATCHES} batches\n\n{table}");
}

/// The nanoseconds and allocations of one call.
fn time<T>(mut step: impl FnMut() -> T) -> (f64, f64) {
    let mut batches = Vec::with_capacity(BATCHES as usize);
    step();
    let allocated = allocations::count();
    for _ in 0..BATCHES {
        let started = Instant::now();
        (0..BATCH).for_each(|_| drop(black_box(step())));
        batches.push(started.elapsed().as_nanos() as f64 / f64::from(BATCH));
    }
    let allocations = (allocations::count() - allocated) as f64 / f64::from(BATCHES * BATCH);
    (Spread::of(batches).median, allocations)
}
