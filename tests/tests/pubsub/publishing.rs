//! What a mesh puts on the wire, as asyncua reads it.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{SocketAddr, UdpSocket};
use std::time::Instant;

use plantmesh_tests::{Cluster, Machine, Plc, Port, Process, wait_for, wait_until};
use serde_json::{Value, json};

use crate::wire::{DataSet, PROBE, Wire};

const VARIANT: u16 = 1;
const DATA_VALUE: u16 = 2;
const RAW: u16 = 3;
const DELTA: u16 = 4;
const QUIET: u16 = 5;
const EVENT: u16 = 6;
const CHUNKED: u16 = 7;
/// Any two fit into one datagram, and the three do not.
const SPLIT: [u16; 3] = [8, 9, 10];

const CHUNKED_FIELDS: usize = 460;
const MESSAGE_SIZE: usize = 1400;
const FORCE: f64 = 1234.5678;
const BAD_NO_COMMUNICATION: u32 = 0x8031_0000;

struct Bench {
    machine: Machine,
    plc: Plc,
    cluster: Cluster,
    wire: Wire,
    /// asyncua's own subscriber.
    reader: Process,
    ports: [Port; 2],
}

#[test]
fn every_kind_of_message_is_read_by_an_outside_stack() {
    let (machine, ports) = (Machine::loopback(), [(); 2].map(|()| Port::reserve()));
    let mut reader = machine.start_peer("data_set_reader.py", &[&ports[1].number.to_string(), "2"]);
    let cluster = Cluster::of_three(&machine, "relaxed");
    let (plc, wire) = (Plc::start(&machine), Wire::start(&machine, machine.ip, ports[0].number));
    wait_for("asyncua to listen", || reader.next_line());
    let mut bench = Bench { machine, plc, cluster, wire, reader, ports };
    bench.deploy(r#"["press/Count", "press/Recipe"]"#);
    bench.cluster.wait_until_whole();

    bench.each_field_encoding_has_the_values();
    bench.deltas_events_and_keep_alives_follow_the_changes();
    bench.a_large_group_is_split_and_chunked();
    bench.probes_are_answered_at_the_destination_and_not_each_time();
    bench.a_deployment_announces_what_it_changed();
    bench.asyncua_follows_a_takeover();
    bench.numbers_rise_by_one_but_for_the_takeover();
    bench.no_encoding_shows_a_lost_plc_as_good();
    bench.metadata_comes_before_its_data();
}

impl Bench {
    fn deploy(&self, variant_tags: &str) {
        let tag = |name: &str, node: &str, more: &str| {
            format!(r#"{{ name = "{name}", node = "nsu=urn:example:press;s={node}"{more} }},"#)
        };
        let copies = Vec::from_iter((0..CHUNKED_FIELDS).map(|n| format!("F{n}")));
        let tags = tag("Count", "Count", ", type = 'Int64'")
            + &tag("Force", "Force", ", type = 'Double'")
            + &tag("Recipe", "Recipe", "")
            + &String::from_iter(copies.iter().map(|name| tag(name, "Force", "")));
        let all = Vec::from_iter(copies.iter().map(|name| format!("press/{name}")));
        let some = &all[..60];
        let split = SPLIT.map(|id| format!("{{ name = 'w{id}', id = {id}, tags = {some:?} }},"));
        let ([to_wire, to_reader], split) =
            (self.ports.each_ref().map(|p| p.number), split.concat());
        let (endpoint, both) = (&self.plc.endpoint, r#"tags = ["press/Force", "press/Count"]"#);
        let text = format!(
            r#"
            [[source]]
            name = "press"
            endpoint = "{endpoint}"
            security = "none"
            sampling = "50ms"
            tags = [{tags}]

            [[publisher]]
            name = "wire"
            url = "opc.udp://127.0.0.1:{to_wire}"
            publisher-id = 1
            lease = "instance"

            [[publisher.group]]
            name = "kinds"
            id = 1
            interval = "50ms"
            keep-alive = "200ms"
            writer = [
              {{ name = "variant", id = {VARIANT}, tags = {variant_tags} }},
              {{ name = "full", id = {DATA_VALUE}, {both}, fields = "data-value" }},
              {{ name = "raw", id = {RAW}, {both}, fields = "raw" }},
              {{ name = "delta", id = {DELTA}, {both}, key-frame-count = 8 }},
              {{ name = "quiet", id = {QUIET}, tags = ["press/Force"], key-frame-count = 14 }},
              {{ name = "event", id = {EVENT}, tags = ["press/Recipe"], key-frame-count = 0 }},
            ]

            [[publisher.group]]
            name = "large"
            id = 2
            interval = "500ms"
            max-message-size = {MESSAGE_SIZE}
            writer = [{{ name = "chunked", id = {CHUNKED}, tags = {all:?} }}, {split}]

            [[publisher]]
            name = "defaults"
            url = "opc.udp://127.0.0.1:{to_reader}"
            publisher-id = 2
            lease = "instance"

            [[publisher.group]]
            name = "count"
            id = 1
            interval = "50ms"
            writer = [{{ name = "count", id = 1, tags = ["press/Count"] }}]
            "#
        );
        self.cluster.deploy(&self.machine.scratch.write("plant.toml", text));
    }

    fn each_field_encoding_has_the_values(&mut self) {
        let variant = self.wire.next(VARIANT, |set| set.fields[1]["type"] == "String");
        assert_eq!((&*variant.kind, &*variant.encoding, variant.status), ("key", "variant", 0));
        assert!(self.plc.has_counted(variant.fields[0]["value"].as_i64().unwrap()));
        assert_eq!(variant.fields[1]["value"], "Tür 7");

        let full = self.wire.next(DATA_VALUE, |set| set.fields[0]["status"] == 0);
        let force =
            json!({"index": 0, "type": "Double", "value": FORCE, "status": 0, "has_time": true});
        assert_eq!((&*full.encoding, &full.fields[0]), ("data-value", &force));

        let raw = self.wire.next(RAW, |set| set.status == 0).raw;
        assert_eq!(raw[..8], FORCE.to_le_bytes());
        assert!(self.plc.has_counted(i64::from_le_bytes(raw[8..].try_into().unwrap())));

        let metadata = self.wire.announcements(1, VARIANT).remove(0);
        assert_eq!(metadata.name, "variant");
        assert_eq!(metadata.fields, [["press/Count", "Int64"], ["press/Recipe", "Variant"]]);
    }

    /// Field case 9.
    fn deltas_events_and_keep_alives_follow_the_changes(&mut self) {
        let delta = self.wire.next(DELTA, |set| set.kind == "delta");
        assert_eq!(Vec::from_iter(delta.fields.iter().map(|field| &field["index"])), [1]);
        assert_eq!(self.wire.next(DELTA, |set| set.kind == "key").fields.len(), 2);

        let keep_alive = self.wire.next(QUIET, |set| set.kind == "keep-alive");
        let is_the_next = |set: &DataSet| set.kind == "key" && set.sequence == keep_alive.sequence;
        wait_until("a key frame with the number that was announced", || {
            self.wire.data_sets(QUIET).iter().any(is_the_next)
        });
        assert!(self.wire.data_sets(QUIET).iter().all(|set| set.kind != "delta"));
        assert!(self.wire.data_sets(VARIANT).iter().all(|set| set.kind == "key"));

        self.wire.next(EVENT, |set| set.kind == "keep-alive");
        assert_eq!(self.events().iter().filter(|value| *value == "Tür 7").count(), 1);
    }

    /// Field case 12.
    fn a_large_group_is_split_and_chunked(&mut self) {
        let whole = self.wire.next(CHUNKED, |set| set.fields.iter().all(|it| it["value"] == FORCE));
        assert_eq!(whole.fields.len(), CHUNKED_FIELDS);
        self.wire.next(SPLIT[2], |_| true);
        assert_eq!(self.wire.announcements(1, CHUNKED)[0].fields.len(), CHUNKED_FIELDS);

        let datagrams = self.wire.datagrams();
        assert!(datagrams.iter().all(|datagram| datagram.size <= MESSAGE_SIZE));
        let large = datagrams.iter().filter(|datagram| datagram.group_id == Some(2));
        let layout = Vec::from_iter(large.map(|it| (it.is_chunk, it.data_sets.len())));
        let expected = [(true, 0), (true, 0), (true, 0), (true, 1), (false, 2), (false, 1)];
        assert!(layout.windows(6).any(|interval| interval == expected), "{layout:?}");
    }

    fn probes_are_answered_at_the_destination_and_not_each_time(&mut self) {
        let [active] = self.senders()[..] else { panic!("a standby has sent something") };
        let prober = UdpSocket::bind("127.0.0.1:0").unwrap();
        let (began, mut probes) = (Instant::now(), 0);
        wait_until("two answers", || {
            probes += 1;
            prober.send_to(&PROBE, active).unwrap();
            self.wire.announcements(1, VARIANT).len() >= 3
        });
        let answers = self.wire.announcements(1, VARIANT).len() as u128 - 1;
        assert!(answers <= began.elapsed().as_millis() / 500 + 2, "{answers} to {probes} probes");
        assert_eq!(self.wire.announcements(1, RAW).len(), 1, "nobody asked for it");
        prober.set_nonblocking(true).unwrap();
        prober.recv(&mut [0]).expect_err("an answer went to the source of the probe");
    }

    fn a_deployment_announces_what_it_changed(&mut self) {
        let (before, events) = (self.wire.next(VARIANT, |_| true).version, self.events());
        self.deploy(r#"["press/Count", "press/Recipe", "press/Force"]"#);
        let after = self.wire.next(VARIANT, |set| set.fields.len() == 3).version;
        assert!(after[0] == before[0] && after[1] > before[1], "{before:?}, then {after:?}");
        assert_eq!(self.wire.announcements(1, VARIANT).pop().unwrap().fields.len(), 3);
        assert_eq!((self.wire.announcements(1, RAW).len(), self.events()), (1, events));
    }

    fn asyncua_follows_a_takeover(&mut self) {
        self.wait_for_asyncua();
        let (active, before) = (self.cluster.active(), self.wire.announcements(1, RAW));
        self.cluster[&active].kill();
        self.wait_for_asyncua();
        wait_until("the successor's metadata", || self.wire.announcements(1, RAW).len() == 2);
        assert_eq!(self.wire.announcements(1, RAW)[1], before[0]);
        assert_eq!(self.senders().len(), 2);
    }

    /// Promise P8.
    fn no_encoding_shows_a_lost_plc_as_good(&mut self) {
        self.plc.switch_off();
        let is_bad = |field: &Value| field["value"] == BAD_NO_COMMUNICATION;
        self.wire.next(VARIANT, |set| set.fields.iter().all(is_bad));
        let has_bad_status = |field: &Value| field["status"] == BAD_NO_COMMUNICATION;
        self.wire.next(DATA_VALUE, |set| set.fields.iter().all(has_bad_status));
        assert_eq!(self.wire.next(RAW, |set| set.status == 0x8000).raw, [0; 16]);
        for writer in [DELTA, QUIET, EVENT] {
            let fields = self.wire.data_sets(writer).into_iter().flat_map(|set| set.fields);
            assert!(is_bad(&fields.last().unwrap()), "writer {writer}");
        }
    }

    /// Field case 6.
    fn numbers_rise_by_one_but_for_the_takeover(&mut self) {
        self.wire.next(CHUNKED, |_| true);
        let log = self.cluster[self.cluster.active()].log();
        let reported = log.iter().find_map(|entry| entry["skipped"].as_u64()).unwrap();
        assert!(reported < 16_384);
        let (mut expected, mut jumped) = (BTreeMap::new(), BTreeSet::new());
        for datagram in self.wire.datagrams() {
            let group = datagram.group_id.zip(datagram.sequence);
            let group = group.map(|(id, number)| (("group", id), number, true));
            let writers = (datagram.data_sets.iter())
                .map(|set| (("writer", set.writer_id), set.sequence, set.kind != "keep-alive"));
            for (counter, number, is_used) in writers.chain(group) {
                let next = (datagram.sender, number.wrapping_add(is_used.into()));
                match expected.insert(counter, next) {
                    Some((sender, due)) if sender == datagram.sender => {
                        assert_eq!(number, due, "{counter:?}");
                    }
                    Some((_, due)) => {
                        let skipped = u64::from(number.wrapping_sub(due));
                        assert!(skipped <= reported && jumped.insert(counter), "{counter:?}");
                    }
                    None => {}
                }
            }
        }
        assert_eq!(jumped.len(), 12, "two groups and ten writers, but for {jumped:?}");
    }

    fn metadata_comes_before_its_data(&mut self) {
        let mut announced = BTreeSet::new();
        for datagram in self.wire.datagrams() {
            let sender = datagram.sender;
            announced.extend(datagram.metadata.iter().map(|it| (sender, it.writer_id, it.version)));
            for set in &datagram.data_sets {
                assert!(set.version[0] > 0, "{set:?}");
                assert!(announced.contains(&(sender, set.writer_id, set.version)), "{set:?}");
            }
        }
    }

    /// Until its application has a count that the PLC has yet to reach.
    fn wait_for_asyncua(&mut self) {
        let now = self.plc.count() + 1;
        let count = wait_for("a fresh value at asyncua's subscriber", || {
            self.reader.assert_running();
            let lines = std::iter::from_fn(|| self.reader.next_line());
            lines.filter_map(|line| line.parse::<i64>().ok()).find(|count| *count > now)
        });
        assert!(self.plc.has_counted(count));
    }

    fn events(&mut self) -> Vec<Value> {
        let events = self.wire.data_sets(EVENT).into_iter().filter(|set| set.kind == "event");
        events.map(|set| set.fields[0]["value"].clone()).collect()
    }

    fn senders(&mut self) -> Vec<SocketAddr> {
        let senders = self.wire.datagrams().iter().map(|datagram| datagram.sender);
        BTreeSet::from_iter(senders).into_iter().collect()
    }
}
