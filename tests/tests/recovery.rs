//! A mesh that has lost its quorum, or all its PCs, for good.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use plantmesh_mesh::Identity;
use plantmesh_tests::{Cluster, KEEP_ALIVE, Line, Machine, Node, search, wait_until};
use serde_json::{Value, json};

const SECRET: &str = "the press's own password, 7 words long";
const KEYS: [(&str, &str); 2] = [("recipes/door", "an eventual value"), ("strong/batch", "4711")];

struct Plant {
    line: Line,
    revision: Option<String>,
    token: u64,
}

impl Plant {
    fn running() -> Self {
        let mut line = Line::running("standard");
        // Of two equal copies of a write the lower id's wins, so the last node is the hardest
        // survivor, and the first the hardest writer.
        line.cluster.nodes.sort_by_key(|node| {
            let key = fs::read_to_string(node.dir.join("node.key")).unwrap();
            Identity::from_pem(&key).unwrap().public_key().id()
        });
        let writer = &line.cluster.nodes[0];
        wait_until("all to hold the key ring", || {
            writer.plantmesh(&["keys", "--json"]).json::<Value>()["holders"]
                == json!(["a", "b", "c"])
        });
        writer.plantmesh_with_input(&["secret", "set", "press"], SECRET).success();
        for (key, value) in KEYS {
            writer.plantmesh(&["kv", "put", key, value]).success();
        }
        let plant = Self { revision: writer.status().revision, token: line.token(), line };
        plant.wait_for_contents();
        plant
    }

    fn wait_for_contents(&self) {
        for node in &self.line.cluster.nodes {
            node.wait_for_status("the revision", |status| status.revision == self.revision);
            for (key, value) in KEYS {
                wait_until(key, || node.plantmesh(&["kv", "get", key]).stdout.trim() == value);
            }
            wait_until("the secret", || {
                node.plantmesh_with_input(&["secret", "check", "press"], SECRET).status.success()
            });
        }
    }

    /// `sent` is how many messages the old mesh had sent when it fell silent.
    fn expect_new_life(&mut self, sent: usize) {
        self.line.wait_for_fresh_values();
        let messages = self.line.subscriber.messages();
        let silence = messages[sent].time_since(&messages[sent - 1]);
        assert!(silence >= KEEP_ALIVE * 2, "subscribers had only {silence:?} to reset");
        self.wait_for_contents();
        let token = self.line.token();
        assert!(token > self.token, "{token} is not above {}", self.token);
        self.token = token;
    }

    fn add_nodes(&mut self, names: [&str; 2]) {
        for name in names {
            self.line.cluster.add(Node::new(name, &self.line.machine), &[]);
        }
        self.line.cluster.wait_until_whole();
        self.wait_for_contents();
    }

    /// The scratch directory holds every data directory, log and backup.
    fn assert_no_secret_in_clear(&mut self) {
        self.line.cluster.nodes.iter_mut().for_each(Node::kill);
        let files = search::files_under(self.line.machine.scratch.path());
        assert!(search::holds(&files, KEYS[1].0), "the search misses the data directories");
        assert!(search::holds(&files, "the node is running"), "the search misses the logs");
        assert!(!search::holds(&files, SECRET));
    }
}

#[test]
fn a_survivor_recovers_whether_it_runs_or_not() {
    let mut plant = Plant::running();
    let mut lost = Vec::from_iter(plant.line.cluster.nodes.drain(..2));
    let survivor = &mut plant.line.cluster.nodes[0];
    let first_survivor = survivor.name.clone();
    survivor.plantmesh(&["recover"]).assert_refused(&["quorum is available", "remove"]);
    lost.iter_mut().for_each(Node::kill);
    survivor.wait_for_warning(&["No quorum", "plantmesh recover"]);
    let sent = plant.line.subscriber.catch_up().len();

    let recovered = survivor.plantmesh(&["recover"]);
    lost.sort_by_key(|node| node.name.clone());
    let (said, removed) =
        (recovered.success(), format!("Removed: {}, {}", lost[0].name, lost[1].name));
    assert!(said.contains(&removed) && said.contains("plantmesh join"), "{said}");
    survivor.process().assert_running();
    let audited: Value = survivor.plantmesh(&["audit", "--action", "recover", "--json"]).json();
    assert_eq!(audited[0]["detail"], format!("removes {}, {}", lost[0].name, lost[1].name));
    plant.expect_new_life(sent);
    lost[0].launch();
    lost[0].wait_for_failure(&["removed from the mesh"]);
    plant.add_nodes(["d", "e"]);

    plant.token = plant.line.token();
    plant.line.cluster.nodes.iter_mut().for_each(Node::kill);
    let _lost = [&first_survivor, "d"].map(|name| plant.line.cluster.take(name));
    let sent = plant.line.subscriber.catch_up().len();
    let recovered: Value =
        plant.line.cluster["e"].plantmesh(&["recover", "--yes", "--json"]).json();
    assert_eq!(recovered, json!({"removed": [first_survivor, "d"], "running": false}));
    plant.line.cluster["e"].start();
    plant.line.cluster["e"].wait_for_event("recover", "on the stopped node");
    plant.expect_new_life(sent);
    plant.assert_no_secret_in_clear();
}

#[test]
fn a_backup_brings_the_plant_back_on_new_machines() {
    let mut plant = Plant::running();
    let scratch = plant.line.machine.scratch.clone();
    let file = scratch.path().join("plant.backup").to_str().unwrap().to_owned();
    let saved: Value = plant.line.cluster["b"].plantmesh(&["backup", &file, "--json"]).json();
    let passphrase =
        scratch.write("passphrase", format!("{}\r\n", saved["passphrase"].as_str().unwrap()));
    assert!(!search::holds(&fs::read(&file).unwrap(), KEYS[1].0));

    // The old mesh's tokens go on rising after the backup.
    let active = plant.line.cluster.active();
    plant.line.takeover_after(|cluster| cluster[&active].kill());
    plant.token = plant.line.token();
    let mut old = std::mem::take(&mut plant.line.cluster.nodes);
    old.iter_mut().filter(|node| node.is_running()).for_each(Node::kill);
    let sent = plant.line.subscriber.catch_up().len();

    let mut x = Node::new("x", &plant.line.machine);
    x.enrol(&["restore", &file, "--passphrase-file", &passphrase]).success();
    x.start();
    assert_eq!(["init", "restore"].map(|action| x.wait_for_event(action, "").node), ["a", "x"]);
    plant.line.cluster.nodes.push(x);
    plant.expect_new_life(sent);
    plant.add_nodes(["y", "z"]);
    let active = plant.line.cluster.active();
    plant.line.cluster[&active].kill();
    plant.line.cluster.active();
    plant.line.wait_for_fresh_values();
    plant.line.cluster[&active].start();
    plant.assert_no_secret_in_clear();
}

#[test]
fn backup_and_restore_overwrite_nothing_and_leave_nothing_half_done() {
    let machine = Machine::loopback();
    let prefix = vec!["env".into(), "PLANTMESH_PASSPHRASE=from the environment".into()];
    let knowing = Machine { prefix, ..machine.clone() };
    let cluster = Cluster::form(vec![Node::new("a", &knowing)], "relaxed");
    let (a, new) = (&cluster["a"], Node::new("new", &machine));

    let file = machine.scratch.write("plant.backup", "something else");
    a.plantmesh(&["backup", &file]).assert_refused(&["already exists", "--force"]);
    new.enrol(&["restore", &file]).assert_refused(&["not a plantmesh backup"]);
    let saved: Value = a.plantmesh(&["backup", &file, "--force", "--json"]).json();
    assert_eq!(saved["passphrase"], Value::Null);
    assert_eq!(fs::metadata(&file).unwrap().permissions().mode() & 0o777, 0o600);

    let restore = |file: &str, passphrase: &str| {
        let passphrase = machine.scratch.write("passphrase", passphrase);
        new.enrol(&["restore", file, "--passphrase-file", &passphrase])
    };
    new.enrol(&["restore", &file]).assert_refused(&["PLANTMESH_PASSPHRASE"]);
    restore(&file, "a guess").assert_refused(&["passphrase is wrong"]);
    let bytes = fs::read(&file).unwrap();
    let torn = machine.scratch.write("torn", &bytes[..bytes.len() - 1]);
    restore(&torn, "from the environment").assert_refused(&["damaged"]);
    fs::File::options().write(true).open(&torn).unwrap().set_len(3 << 30).unwrap();
    restore(&torn, "from the environment").assert_refused(&["larger than"]);
    assert!(!new.dir.exists());

    restore(&file, "from the environment").success();
    restore(&file, "from the environment").assert_refused(&["already holds a node"]);
}
