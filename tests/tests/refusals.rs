//! What a node refuses, and whether it says so clearly.

use std::fs;
use std::net::{TcpListener, UdpSocket};
use std::os::unix::fs::PermissionsExt;
use std::time::Duration;

use plantmesh_tests::{Cluster, Machine, Node};

/// A running mesh of one node, a.
fn lone_node(machine: &Machine) -> Cluster {
    Cluster::form(vec![Node::new("a", machine)], "relaxed")
}

fn members(node: &Node) -> Vec<String> {
    node.status().nodes.into_iter().map(|node| node.name).collect()
}

#[test]
fn a_node_of_another_mesh_is_refused() {
    let machine = Machine::loopback();
    let mut cluster = Cluster::of_three(&machine, "standard");
    cluster["c"].kill();
    let mut stranger = Node::new("stranger", &machine);
    stranger.listen = cluster["c"].listen;
    stranger.init("standard");
    stranger.start();

    let address = stranger.listen.to_string();
    for name in ["a", "b"] {
        cluster[name].wait_for_log(&[&address, "another mesh"]);
        cluster[name].wait_for_status("a warning about the stranger", |status| {
            status
                .warnings
                .iter()
                .any(|text| text.contains(&address) && text.contains("another mesh"))
        });
        assert_eq!(members(&cluster[name]), ["a", "b", "c"]);
    }
    assert_eq!(members(&stranger), ["stranger"]);
    // A shutdown writes the batch at once.
    cluster["a"].terminate();
    assert_eq!(cluster["b"].wait_for_event("peer-refused", &address).actor, "unknown");
}

#[test]
fn an_invitation_works_once_and_only_in_time() {
    let machine = Machine::loopback();
    let cluster = lone_node(&machine);
    let (a, b, c) = (&cluster["a"], Node::new("b", &machine), Node::new("c", &machine));

    let token = a.invite();
    b.join(&token).success();
    c.join(&token).assert_refused(&["invitation", "used", "plantmesh invite"]);

    let brief = a.plantmesh(&["invite", "--valid-for", "1s"]);
    std::thread::sleep(Duration::from_millis(1500));
    c.join(brief.success().trim()).assert_refused(&["invitation", "expired", "plantmesh invite"]);

    c.join(&token[..token.len() / 2]).assert_refused(&["plantmesh invite"]);
    assert!(!members(a).contains(&c.name));
    // No refusal has spoilt the directory.
    c.join(&a.invite()).success();
}

#[test]
fn a_port_in_use_is_named() {
    let mut node = Node::new("a", &Machine::loopback());
    node.init("relaxed");
    let port = node.listen.port().to_string();

    let squatter = UdpSocket::bind(node.listen).unwrap();
    node.plantmesh(&["run"]).assert_refused(&["UDP", &port, "in use"]);
    drop(squatter);
    let squatter = TcpListener::bind(node.admin).unwrap();
    node.plantmesh(&["run"]).assert_refused(&["TCP", &port, "in use"]);
    drop(squatter);
    node.start();
}

#[test]
fn a_second_run_on_one_directory_is_refused() {
    let cluster = lone_node(&Machine::loopback());
    let a = &cluster["a"];
    a.plantmesh(&["run"]).assert_refused(&[a.dir.to_str().unwrap(), "already running"]);
    a.wait_for_status("the first run to go on", |status| status.quorum.available);
}

#[test]
fn only_their_owner_can_read_a_nodes_files() {
    let machine = Machine::loopback();
    let cluster = Cluster::form(["a", "b"].map(|name| Node::new(name, &machine)).into(), "relaxed");
    for node in &cluster.nodes {
        let files: Vec<_> = node.dir.read_dir().unwrap().map(|file| file.unwrap().path()).collect();
        for secret in ["node.key", "admin.token"] {
            assert!(files.contains(&node.dir.join(secret)), "{secret} is not in {files:?}");
        }
        for path in files.iter().chain([&node.dir]) {
            // The node deletes the file of an audit event once it has the event in its log.
            let Ok(metadata) = path.metadata() else { continue };
            let mode = metadata.permissions().mode();
            assert_eq!(mode & 0o077, 0, "{} has mode {mode:o}", path.display());
        }
    }
}

#[test]
fn the_admin_api_needs_its_credential() {
    let cluster = lone_node(&Machine::loopback());
    let a = &cluster["a"];
    let token = fs::read_to_string(a.dir.join("admin.token")).unwrap().trim().to_owned();
    let config = ureq::Agent::config_builder().http_status_as_error(false).proxy(None);
    let agent: ureq::Agent = config.build().into();
    let ask = |method: &str, path: &str, token: Option<&str>| {
        let url = format!("http://{}{path}", a.admin);
        let mut request = ureq::http::Request::builder().method(method).uri(url);
        if let Some(token) = token {
            request = request.header("Authorization", format!("Bearer {token}"));
        }
        let mut response = agent.run(request.body(()).unwrap()).unwrap();
        (response.status().as_u16(), response.body_mut().read_to_string().unwrap())
    };

    let reversed: String = token.chars().rev().collect();
    for wrong in [None, Some(""), Some(&token[..token.len() - 1]), Some(&reversed)] {
        for (method, path) in
            [("GET", "/api/status"), ("POST", "/api/invitations"), ("POST", "/api/deployments")]
        {
            let (code, body) = ask(method, path, wrong);
            assert!(code == 401 && body.contains("admin.token"), "{path}: {code} {body}");
        }
    }
    let (code, body) = ask("GET", "/api/status", Some(&token));
    assert!(code == 200 && body.contains("quorum"), "{code} {body}");
    assert_eq!(ask("GET", "/livez", None).0, 200);
}
