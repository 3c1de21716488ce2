//! A whole production line: a PLC, a mesh that publishes it, and a subscriber.

use std::time::Duration;

use crate::stream::{self, Takeover};
use crate::{Cluster, MULTICAST_GROUP, Machine, Message, Plc, Subscriber, wait_for};

pub const PUBLISHER_ID: u16 = 2234;
pub const GROUP_ID: u16 = 100;
/// The first has the count, and the second has the constants.
pub const WRITER_IDS: [u16; 2] = [1, 2];
pub const INTERVAL: Duration = Duration::from_millis(10);
pub const KEEP_ALIVE: Duration = Duration::from_secs(1);

pub struct Line {
    pub cluster: Cluster,
    pub plc: Plc,
    pub subscriber: Subscriber,
    /// Where the PLC and the subscriber run.
    pub machine: Machine,
}

impl Line {
    /// Three nodes on loopback, with the plant deployed and values flowing.
    pub fn running(timing: &str) -> Self {
        let machine = Machine::loopback();
        let mut line = Self::around(Cluster::of_three(&machine, timing), machine);
        line.start();
        line
    }

    /// Deploys the plant, and waits until values flow.
    #[track_caller]
    pub fn start(&mut self) {
        self.cluster.deploy(&self.plant_file(INTERVAL));
        self.cluster.wait_until_whole();
        self.wait_for_fresh_values();
    }

    /// The fencing token of the one stream.
    #[track_caller]
    pub fn token(&self) -> u64 {
        let status = self.cluster.any().wait_for_status("a holder", |status| {
            status.streams.first().is_some_and(|stream| stream.active.is_some())
        });
        let lease =
            status.leases.iter().find(|lease| lease.key == status.streams[0].lease).unwrap();
        assert!(lease.key.starts_with("lease/pubsub/"), "{}", lease.key);
        lease.token
    }

    /// Adds the outside peers to a mesh, and deploys nothing.
    pub fn around(cluster: Cluster, machine: Machine) -> Self {
        Self {
            cluster,
            plc: Plc::start(&machine),
            subscriber: Subscriber::start(&machine),
            machine,
        }
    }

    /// The same on a [`Network`](crate::Network), where the stream is sent to a multicast group.
    pub fn multicast_around(cluster: Cluster, machine: Machine) -> Self {
        let subscriber = Subscriber::start_at(&machine, MULTICAST_GROUP.into());
        Self { cluster, plc: Plc::start(&machine), subscriber, machine }
    }

    /// Writes the line's plant file, and returns its path.
    pub fn plant_file(&self, interval: Duration) -> String {
        let constants = Plc::constants().map(|(name, _)| name);
        let tags = ["Count"].iter().chain(&constants).map(|name| {
            format!(r#"{{ name = "{name}", node = "nsu=urn:example:press;s={name}" }}"#)
        });
        let text = format!(
            r#"
            [[source]]
            name = "press"
            endpoint = "{endpoint}"
            security = "none"
            sampling = "20ms"
            tags = [{tags}]

            [[publisher]]
            name = "live"
            url = "opc.udp://{destination}"
            publisher-id = {PUBLISHER_ID}

            [[publisher.group]]
            name = "fast"
            id = {GROUP_ID}
            interval = "{interval:?}"
            keep-alive = "{KEEP_ALIVE:?}"
            writer = [
              {{ name = "count", id = {count_id}, tags = ["press/Count"] }},
              {{ name = "constants", id = {constants_id}, tags = {constants:?} }},
            ]
            "#,
            endpoint = self.plc.endpoint,
            tags = tags.collect::<Vec<_>>().join(", "),
            destination = self.subscriber.address,
            count_id = WRITER_IDS[0],
            constants_id = WRITER_IDS[1],
            constants = constants.map(|name| format!("press/{name}")),
        );
        self.machine.scratch.write("plant.toml", text)
    }

    /// Waits for a message with no Bad field, and a count that the PLC has yet to reach.
    #[track_caller]
    pub fn wait_for_fresh_values(&mut self) -> Message {
        let now = self.plc.count();
        self.subscriber.wait_for("the PLC's present values", |message| {
            count_in(message).is_some_and(|count| count > now)
                && !message.fields().any(|field| field.is_bad())
        })
    }

    /// Does something to the mesh, and waits for the takeover that it must cause.
    #[track_caller]
    pub fn takeover_after(&mut self, fault: impl FnOnce(&mut Cluster)) -> Takeover {
        let start = self.subscriber.catch_up().len();
        let predecessor = self.subscriber.messages()[start - 1].sender;
        fault(&mut self.cluster);
        wait_for("another sender", || {
            self.subscriber.messages()[start..]
                .iter()
                .any(|m| m.sender != predecessor)
                .then_some(())
        });
        let takeover = self.takeovers().into_iter().find(|takeover| takeover.index >= start);
        takeover.expect("the other sender was only a late message")
    }

    /// Judges the numbering of all that has arrived, and lists its changes of sender.
    #[track_caller]
    pub fn takeovers(&mut self) -> Vec<Takeover> {
        match stream::judge(self.subscriber.catch_up(), KEEP_ALIVE) {
            Ok(takeovers) => takeovers,
            Err(fault) => panic!("{fault}"),
        }
    }

    /// Checks every message's headers, and that each field is either Bad or the PLC's.
    #[track_caller]
    pub fn check_contents(&mut self) {
        let constants = Plc::constants();
        for message in self.subscriber.catch_up() {
            let publisher = (message.publisher_id.clone(), message.publisher_id_type.as_str());
            assert_eq!(publisher, (PUBLISHER_ID.into(), "UInt16"));
            assert_eq!(message.group_id, GROUP_ID);
            let writers: Vec<_> =
                message.data_sets.iter().map(|set| (set.writer_id, set.fields.len())).collect();
            assert_eq!(writers, [(WRITER_IDS[0], 1), (WRITER_IDS[1], constants.len())]);

            let counted = count_in(message).is_some_and(|count| self.plc.has_counted(count));
            assert!(counted || message.data_sets[0].fields[0].is_bad(), "{message:?}");
            for (field, (name, constant)) in message.data_sets[1].fields.iter().zip(&constants) {
                assert!(field == constant || field.is_bad(), "{name} in {message:?}");
            }
        }
    }
}

fn count_in(message: &Message) -> Option<i64> {
    message.fields().next().filter(|field| field.data_type == "Int64")?.value.as_i64()
}
