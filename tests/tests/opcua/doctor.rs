//! `plantmesh doctor`, with each fault brought about for real.

use std::fs;
use std::net::{TcpListener, UdpSocket};
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use plantmesh_core::doctor::Diagnosis;
use plantmesh_tests::{
    Client, Cluster, Cut, Login, Machine, Mounts, Network, Node, Plc, wait_for, wait_until,
};

/// Delays each sync while the file that SLOW_WHILE names exists, and stalls while it is executable.
const SLOW_DISK: &str = r#"
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>
int fdatasync(int file) {
    if (access(getenv("SLOW_WHILE"), F_OK) == 0) usleep(80000);
    while (access(getenv("SLOW_WHILE"), X_OK) == 0) usleep(10000);
    return syscall(SYS_fdatasync, file);
}
"#;

/// Waits for a diagnosis that has a finding for each entry: a line of the form
/// `severity check: cause cure` that holds all the entry's parts, which `…` separates.
#[track_caller]
fn expect(node: &Node, expected: &[&str]) -> Diagnosis {
    struct Last(Vec<String>);
    impl Drop for Last {
        fn drop(&mut self) {
            if std::thread::panicking() {
                eprintln!("---- the last diagnosis ----\n{}", self.0.join("\n"));
            }
        }
    }
    let mut last = Last(Vec::new());
    wait_for(&format!("{expected:#?}"), || {
        let output = node.plantmesh(&["doctor", "--json"]);
        let diagnosis: Diagnosis = output.json();
        last.0 = Vec::from_iter(diagnosis.findings.iter().map(|found| {
            let cure = found.cure.as_deref().unwrap_or_default();
            format!("{} {}: {} {cure}", found.severity, found.check, found.cause)
        }));
        let is_broken = last.0.iter().any(|line| line.starts_with("broken"));
        assert_eq!((output.status.code(), diagnosis.broken), (Some(is_broken.into()), is_broken));
        let is_found = |entry: &&str| {
            last.0.iter().any(|line| entry.split('…').all(|part| line.contains(part)))
        };
        expected.iter().all(is_found).then_some(diagnosis)
    })
}

#[test]
fn faults_of_clocks_certificates_sources_and_links_are_named_with_their_cures() {
    let mut network = Network::create();
    let [a, b, c, outside] = [(); 4].map(|()| network.add_machine());
    let mut client = Client::start(&outside);
    let nodes = [("a", a), ("b", b.with_clock("+10m")), ("c", c.in_year(1970))];
    let mut cluster = Cluster::form(nodes.map(|(n, pc)| Node::new(n, &pc)).into(), "standard");
    let plc = Plc::start(&outside.with_clock("-3h"));
    let source = |name: &str, endpoint: &str, settings: &str, tag: &str| {
        format!(
            "[[source]]\nname = '{name}'\nendpoint = '{endpoint}'\n{settings}\n\
             tags = [{{ name = '{tag}', node = 'nsu=urn:example:press;s={tag}' }}]\n"
        )
    };
    let (open, closed) = ("security = 'none'", format!("opc.tcp://{}:1", outside.ip));
    let login = "security = 'none'\nuser = 'me'\npassword-secret = 'plc'";
    let plant = [
        source("good", &plc.endpoint, open, "Count"),
        source("lacking", &plc.endpoint, open, "Vanished"),
        source("closed", &closed, open, "Count"),
        source("nameless", "opc.tcp://plc.invalid", open, "Count"),
        source("orphan", &plc.endpoint, "cell = 'empty'", "Count"),
        source("secured", &plc.endpoint, "", "Count"),
        source("guarded", &plc.endpoint, login, "Count"),
        format!(
            "[[publisher]]\nname = 'live'\nurl = 'opc.udp://{}'\npublisher-id = 1\n\
             [[publisher.group]]\nname = 'all'\nid = 1\ninterval = '1s'\n\
             writer = [{{ name = 'all', id = 1, tags = ['good/*'] }}]\n",
            outside.ip
        ),
    ];
    cluster["a"].plantmesh_with_input(&["secret", "set", "plc"], "hunter2").success();
    cluster.deploy(&outside.scratch.write("plant.toml", plant.concat()));
    for command in ["export", "renew --client --valid-for 30d", "renew --client --switch"] {
        let arguments = Vec::from_iter(["trust"].into_iter().chain(command.split(' ')));
        cluster["a"].plantmesh(&arguments).success();
    }
    let certificate = Some(outside.scratch.path().join("scada.der"));
    client
        .connect(&cluster["a"].endpoint(), &Login { certificate, ..Login::default() })
        .unwrap_err();
    expect(
        &cluster["a"],
        &[
            "ok peers: All 3 nodes reach each other",
            "ok quorum",
            "warning clocks: The clock of node b is 10m ahead of that of node a…NTP",
            "broken clocks: The clock of node c says 1970…Set it",
            "warning clocks: At source good…3 hours behind…NTP",
            "warning certificates…cell default expires on…trust renew --client",
            "warning certificates…not trusted yet…trust accept",
            "ok sources: Source good gives all 1 tags on nodes a, b and c",
            "broken sources: Source lacking gives 0 of 1 tags…Vanished…plantmesh browse",
            "broken sources: Source closed is down on nodes a, b and c…refused…PLC is on",
            "broken sources: Source nameless is down…does not resolve",
            "broken sources: Source secured is down…does not offer the security…set `security`",
            "broken sources: Source guarded is down…password",
            "broken sources: Source orphan is read by no node…cell empty…correct `cell`",
            "ok streams",
        ],
    );

    expect(&cluster["c"], &["broken certificates…cell default…clock"]);

    network
        .cut(&[Cut::Separate(&cluster["b"], &cluster["c"]), Cut::Unplug(&cluster["b"], &outside)]);
    let cut = expect(
        &cluster["a"],
        &[
            "broken peers: Nodes b and c run, but cannot reach each other…UDP",
            "broken sources: Source good is down on node b…serves nodes a and c",
        ],
    );
    assert_eq!(cut.findings.iter().filter(|f| f.check.to_string() == "peers").count(), 1);

    cluster["c"].kill();
    expect(
        &cluster["a"],
        &[
            "broken peers: Node c at…does not answer nodes a and b…--replace c",
            "warning quorum: Without node c, one more failure",
        ],
    );
    cluster["b"].kill();
    expect(&cluster["a"], &["broken quorum: No quorum…recover", "broken streams…live/all"]);
}

#[test]
fn a_slow_or_full_disk_is_named_and_so_is_all_that_stops_a_start() {
    const DISK_BYTES: usize = 16 << 20;
    let mounts = Mounts::create();
    let scratch = &mounts.machine().scratch;
    let [library, flag] = ["slow.so", "slow"].map(|name| scratch.path().join(name));
    let mut compile = Command::new("cc");
    compile.args(["-shared", "-fPIC", &scratch.write("slow.c", SLOW_DISK), "-o"]).arg(&library);
    assert!(compile.status().unwrap().success());
    let preload = [
        "env".into(),
        format!("LD_PRELOAD={}", library.display()),
        format!("SLOW_WHILE={}", flag.display()),
    ];
    let prefix = [&mounts.machine().prefix[..], &preload].concat();
    let mut node = Node::new("a", &Machine { prefix, ..mounts.machine().clone() });
    expect(&node, &["broken node…holds no node…plantmesh init"]);

    let disk = mounts.add_disk(&node.dir, DISK_BYTES);
    node.init("standard");
    expect(&node, &["broken node…nothing here stops it…plantmesh run", "warning disk…MiB free"]);
    let token = fs::read(disk.join("admin.token")).unwrap();
    fs::write(disk.join("admin.token"), "short").unwrap();
    let holders = (UdpSocket::bind(node.listen).unwrap(), TcpListener::bind(node.opcua).unwrap());
    expect(
        &node,
        &[
            "broken node…admin.token holds no usable token",
            "broken node: UDP port…already in use…config set listen",
            "broken node: TCP port…already in use…config set opcua",
        ],
    );
    drop(holders);
    fs::write(disk.join("admin.token"), token).unwrap();

    node.start();
    let alone = expect(&node, &["warning quorum: One node alone", "warning sources: No source"]);
    assert!(!alone.broken);
    let table = node.plantmesh(&["doctor"]);
    assert!(table.success().contains("Cure: Add two nodes"));

    fs::write(&flag, "").unwrap();
    wait_until("the syncs to count as slow", || {
        node.plantmesh(&["kv", "put", "key", "value"]).success();
        let said = node.plantmesh(&["doctor"]).stdout;
        said.contains("standard timing counts on at most 50ms") && said.contains("timing relaxed")
    });
    fs::set_permissions(&flag, fs::Permissions::from_mode(0o700)).unwrap();
    let write = node.start_plantmesh(&["kv", "put", "key", "stalled"]);
    expect(&node, &["broken disk: A write on node a has waited…I/O errors"]);
    fs::remove_file(&flag).unwrap();
    drop(write);

    let mut leaver = Node::new("b", mounts.machine());
    leaver.join(&node.invite()).success();
    leaver.start();
    node.plantmesh(&["drain", "b"]).success();
    expect(&node, &["warning peers…maintenance…resume b", "warning quorum: Two nodes…witness"]);
    node.plantmesh(&["remove", "b"]).success();
    leaver.wait_for_failure(&["removed"]);
    expect(&leaver, &["broken node: This node has been removed…empty data directory"]);

    fs::write(disk.join("ballast"), vec![1; DISK_BYTES]).unwrap_err();
    expect(&node, &["broken disk"]);
    // The state file has some room of its own.
    let value = "v".repeat(30_000);
    let put =
        |key: usize| node.plantmesh(&["kv", "put", &key.to_string(), &value]).status.success();
    assert!(!(0..100).all(put), "the disk never filled");
    expect(&node, &["broken disk: Node a cannot write to its disk…No space left…Free some space"]);
}
