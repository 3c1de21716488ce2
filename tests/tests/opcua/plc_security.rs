//! Secured PLCs: trust in both directions, passwords, wrong clocks and expired certificates.

use std::fs;
use std::path::{Path, PathBuf};

use plantmesh_core::report::{SourceState, SourceStatus};
use plantmesh_tests::{
    Cluster, Machine, Node, Output, Port, Process, Subscriber, binary, repository, wait_for,
    wait_until,
};
use serde::Deserialize;

const PASSWORD: &str = "Tür auf, 7!";
const YEAR_S: i64 = 365 * 24 * 60 * 60;

/// What tests/peers/secure_plc.py reports.
#[derive(Clone, Debug, Default, Deserialize)]
struct Counts {
    thumbprint: String,
    logins: u32,
    wrong_passwords: u32,
    policy: String,
    renewals: u32,
    early_renewals: u32,
}

struct SecurePlc {
    url: String,
    folder: PathBuf,
    serial: u32,
    counts: Option<Counts>,
    process: Process,
    _port: Port,
}

impl SecurePlc {
    fn launch(machine: &Machine, expiry_year: &str, policies: &[&str]) -> Self {
        let (port, serial) = (Port::reserve(), rand::random::<u32>());
        let url = format!("opc.tcp://{}:{}", machine.ip, port.number);
        let folder = machine.scratch.path().join(format!("plc-{}", port.number));
        let arguments =
            [&url, folder.to_str().unwrap(), PASSWORD, &serial.to_string(), expiry_year];
        let process = machine.start_peer("secure_plc.py", &[&arguments, policies].concat());
        Self { url, folder, serial, counts: None, process, _port: port }
    }

    /// Waits until it listens.
    fn counts(&mut self) -> Counts {
        wait_for("the PLC to listen", || {
            self.process.assert_running();
            while let Some(line) = self.process.next_line() {
                self.counts = serde_json::from_str(&line).unwrap();
            }
            self.counts.clone()
        })
    }

    fn trust(&self, certificate: &Path) {
        fs::copy(certificate, self.folder.join("trusted.der")).unwrap();
    }

    fn source(&self, name: &str, security: &str) -> String {
        format!(
            "[[source]]\nname = '{name}'\nendpoint = '{}'\nsecurity = '{security}'\n\
             user = 'gateway'\npassword-secret = 'plc'\n\
             tags = [{{ name = 'Serial', node = 'nsu=urn:example:press;s=Serial' }}]\n",
            self.url
        )
    }
}

fn publisher(subscriber: &Subscriber, tags: &[&str]) -> String {
    format!(
        "[[publisher]]\nname = 'live'\nurl = 'opc.udp://{}'\npublisher-id = 1\n\
         [[publisher.group]]\nname = 'all'\nid = 1\ninterval = '100ms'\n\
         writer = [{{ name = 'all', id = 1, tags = {tags:?} }}]\n",
        subscriber.address
    )
}

fn wait_for_serials(subscriber: &mut Subscriber, serials: &[u32]) {
    subscriber.wait_for("the PLCs' values", |message| {
        message
            .fields()
            .map(|field| field.value.as_u64())
            .eq(serials.iter().map(|&s| Some(s.into())))
    });
}

/// Waits until every node says so of the source.
#[track_caller]
fn wait_for_source(node: &Node, name: &str, state: SourceState, words: &[&str]) -> SourceStatus {
    let fits = |source: &SourceStatus| {
        let detail = source.detail.as_deref().unwrap_or_default();
        source.name == name && source.state == state && words.iter().all(|w| detail.contains(w))
    };
    let status = node
        .wait_for_status(&format!("{name} to be {state:?} with {words:?}"), |status| {
            status.nodes.iter().all(|node| node.sources.iter().any(fits))
        });
    status.nodes[0].sources.iter().find(|source| fits(source)).unwrap().clone()
}

fn wait_until_listed(node: &Node, text: &str) {
    wait_until("the certificate to be listed", || {
        node.plantmesh(&["trust", "list", "--json"]).success().contains(text)
    });
}

/// Runs a line as a user's shell does, in the scratch directory.
fn shell(node: &Node, line: &str) -> Output {
    let script = format!(r#"cd "$1" && export PATH="$2:$PATH" PLANTMESH_DIR="$3" && {line}"#);
    let binary = binary();
    let paths = [node.machine.scratch.path(), binary.parent().unwrap(), &node.dir];
    let arguments =
        [&["-c", &script, "sh"][..], &paths.map(|path| path.to_str().unwrap())].concat();
    node.machine.start("sh", Path::new("/bin/sh"), &arguments).finish()
}

/// The PLC advertises a name that does not resolve.
#[test]
fn a_plc_that_demands_encryption_and_a_password_is_read_by_following_the_manual() {
    let machine = Machine::loopback();
    let policies = [
        "Basic256_SignAndEncrypt",
        "Basic256Sha256_SignAndEncrypt",
        "Aes256Sha256RsaPss_SignAndEncrypt",
    ];
    let mut plc = SecurePlc::launch(&machine, "2120", &policies);
    let mut subscriber = Subscriber::start(&machine);
    let cluster = Cluster::form(["a", "b"].map(|name| Node::new(name, &machine)).into(), "relaxed");
    let (a, b, thumbprint) = (&cluster["a"], &cluster["b"], plc.counts().thumbprint);

    let manual = fs::read_to_string(repository().join("docs/plc-security.md")).unwrap();
    let steps = (manual.split("\n## ").nth(1).unwrap())
        .replace("opc.tcp://192.168.0.10:4840", &plc.url)
        .replace("3f9a1c07d2e4b6a8", &thumbprint[..16]);
    let commands: Vec<_> = steps.lines().filter(|l| l.trim().starts_with("plantmesh ")).collect();
    let [export, set_secret, first_browse, accept, browse, deploy] = commands[..] else {
        panic!("the manual has other steps: {commands:?}");
    };
    let set_password =
        |password| shell(a, &format!("echo '{password}' | {set_secret}")).success().len();
    let source = steps.split("```toml").nth(1).unwrap().split("```").next().unwrap();
    machine.scratch.write("plant.toml", source.to_owned() + &publisher(&subscriber, &["press/*"]));
    let certificate = machine.scratch.path().join("plantmesh.der");

    shell(a, export).success();
    plc.trust(&certificate);
    set_password(PASSWORD);
    shell(a, first_browse).assert_refused(&[&thumbprint, "not trusted yet", accept.trim()]);
    assert_eq!(plc.counts().logins, 0);
    wait_until_listed(a, &thumbprint);
    shell(a, accept).success();
    shell(a, browse).success();
    shell(a, deploy).success();
    wait_for_serials(&mut subscriber, &[plc.serial]);
    // Node b was given nothing by hand.
    wait_for_source(b, "press", SourceState::Connected, &[]);
    assert_eq!(plc.counts().policy, "Aes256_Sha256_RsaPss");
    b.wait_for_event(
        "browse",
        &format!("gateway with the secret press-password, security sign-and-encrypt: {}", plc.url),
    );

    // An operator may deploy this login again, but may not send its secret elsewhere.
    let token = a.plantmesh(&["token", "create", "shift", "--role", "operator"]);
    let as_operator = |line: &str| shell(a, &format!("{line} --token {}", token.success().trim()));
    as_operator(deploy).success();
    let moved = source.replace(&plc.url, &format!("{}/other", plc.url));
    machine.scratch.write("moved.toml", moved);
    as_operator("plantmesh draft load moved.toml").success();
    for line in ["plantmesh deploy moved.toml", "plantmesh draft deploy"] {
        as_operator(line).assert_refused(&["needs the role admin", "press-password", "/other"]);
    }

    a.plantmesh(&["browse", &plc.url]).assert_refused(&["demands a user"]);
    a.plantmesh(&["browse", &plc.url, "--security", "sign"]).assert_refused(&[
        "does not offer the security sign ",
        "sign-and-encrypt with Basic256 (deprecated), sign-and-encrypt with Basic256Sha256",
    ]);

    // Each fault in turn. The first ends the sessions, and each cure uncovers the next fault.
    let down = |words: &[&str]| wait_for_source(a, "press", SourceState::Down, words);
    a.plantmesh(&["trust", "reject", &thumbprint]).success();
    down(&["an operator has rejected"]);
    fs::remove_file(plc.folder.join("trusted.der")).unwrap();
    a.plantmesh(&["secret", "delete", "press-password"]).success();
    shell(a, accept).success();
    down(&["plantmesh secret set press-password"]);
    set_password("wrong");
    down(&["does not trust this cell's certificate", "plantmesh trust export"]);
    plc.trust(&certificate);
    down(&["refused the user `gateway` or its password", "only after 5m"]);
    for _ in 0..3 {
        shell(a, browse).assert_refused(&["refused the user"]);
    }
    assert!(a.plantmesh(&["doctor"]).stdout.contains("refused the user"));
    assert_eq!(plc.counts().wrong_passwords, 2, "one for each node");
    set_password(PASSWORD);
    wait_for_source(a, "press", SourceState::Connected, &[]);
    assert_eq!(plc.counts().wrong_passwords, 2);

    for node in [a, b] {
        let said = format!("{:?}{:?}", node.log(), node.audit(&[]));
        assert!(!said.contains(PASSWORD));
    }
}

#[test]
fn wrong_clocks_work_and_an_expired_certificate_needs_an_audited_exception() {
    let machine = Machine::loopback();
    let encrypted = ["Basic256Sha256_SignAndEncrypt", "NoSecurity"];
    let mut slow = SecurePlc::launch(&machine.with_clock("-10m"), "2120", &encrypted);
    let mut old = SecurePlc::launch(&machine.with_clock("-8y"), "2011", &encrypted);
    let mut fast =
        SecurePlc::launch(&machine.with_clock("+30y"), "2120", &["Aes128Sha256RsaOaep_Sign"]);
    let mut weak = SecurePlc::launch(&machine, "2120", &["Basic256_Sign", "NoSecurity"]);
    let mut subscriber = Subscriber::start(&machine);
    let cluster = Cluster::form(vec![Node::new("a", &machine)], "relaxed");
    let node = cluster.any();
    node.plantmesh_with_input(&["secret", "set", "plc"], PASSWORD).success();
    shell(node, "plantmesh trust export --output cell.der").success();
    for plc in [&mut slow, &mut old, &mut fast, &mut weak] {
        plc.counts();
        plc.trust(&machine.scratch.path().join("cell.der"));
    }
    let plant = [
        slow.source("slow", "sign-and-encrypt"),
        slow.source("unsecured", "none"),
        old.source("old", "sign-and-encrypt"),
        fast.source("fast", "sign"),
        weak.source("sha1", "sign"),
        weak.source("clear", "none"),
        publisher(&subscriber, &["slow/*", "unsecured/*", "old/*", "fast/*"]),
    ];
    cluster.deploy(&machine.scratch.write("plant.toml", plant.concat()));
    let down = |name, words: &[&str]| wait_for_source(node, name, SourceState::Down, words);

    // Without a node, only a PLC that also takes unsecured clients can be browsed.
    machine.plantmesh(&["browse", &fast.url]).assert_refused(&["runs on a node"]);
    let unsecured = machine.plantmesh(&["browse", &slow.url]);
    unsecured.assert_refused(&["Browsing without security, since no node", "demands a user"]);

    down("sha1", &["does not offer", "sign with Basic256 (deprecated)"]);
    down("clear", &["would take the password in clear"]);
    down("unsecured", &["not trusted yet", "clock is 10 minutes behind"]);
    down("old", &["has expired", "2001-01-01", "2011-01-01", "--allow-expired", "8 years behind"]);
    assert_eq!([&mut weak, &mut slow, &mut old].map(|plc| plc.counts().logins), [0; 3]);
    // By name, as two sources show the same certificate and are listed one after the other.
    for source in ["slow", "fast", "old"] {
        wait_until_listed(node, &format!("{source:?}"));
    }
    node.plantmesh(&["trust", "accept", "slow"]).success();
    node.plantmesh(&["trust", "accept", "fast"]).success();
    node.plantmesh(&["trust", "accept", "old"]).assert_refused(&["2011-01-01", "--allow-expired"]);
    node.plantmesh(&["trust", "accept", "old", "--allow-expired"]).success();
    let exception = node.wait_for_event("trust-accept", &old.counts().thumbprint);
    assert!(exception.detail.contains("exception for its dates"), "{exception:?}");

    // By its clock, the cell's certificate has expired.
    down("fast", &["by the clock of", "BadCertificateTimeInvalid", "30 years ahead"]);
    fs::write(fast.folder.join("ignore-dates"), "").unwrap();

    wait_for_serials(&mut subscriber, &[slow.serial, slow.serial, old.serial, fast.serial]);
    let skews = [
        ("slow", &mut slow, -600),
        ("old", &mut old, -8 * YEAR_S),
        ("fast", &mut fast, 30 * YEAR_S),
    ];
    for (name, plc, skew) in skews {
        wait_until("one channel to be renewed three times", || plc.counts().renewals >= 3);
        assert_eq!(plc.counts().early_renewals, 0, "{name}");
        let shown = wait_for_source(node, name, SourceState::Connected, &[]).clock_skew_s.unwrap();
        assert!(shown.abs_diff(skew) < 10, "{name}: {shown}");
    }
    wait_until("status to show the clock of a connected PLC", || {
        let status = node.plantmesh(&["status"]);
        let mut rows = status.success().lines();
        rows.any(|row| row.contains(" connected ") && row.ends_with("30 years ahead of this PC's"))
    });
}
