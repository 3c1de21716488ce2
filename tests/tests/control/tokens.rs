//! Admin tokens: their roles, their reach, their revocation, and the record of their use.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;

use plantmesh_tests::{Api, Cluster, Cut, Machine, Network, Node, search, wait_for, wait_until};
use serde_json::{Value, json};

const ROLES: [&str; 3] = ["viewer", "operator", "admin"];

/// With the role that each needs. Most changes are malformed, so that the node stays as it is.
const ROUTES: &[(&str, &str, &str)] = &[
    ("viewer", "GET", "/api/status"),
    ("viewer", "GET", "/api/doctor"),
    ("viewer", "GET", "/api/audit"),
    ("viewer", "GET", "/api/deployments"),
    ("viewer", "GET", "/api/deployments/none"),
    ("viewer", "GET", "/api/deployments/none/sources"),
    ("viewer", "POST", "/api/diff"),
    ("viewer", "GET", "/api/export"),
    ("viewer", "GET", "/api/draft"),
    ("viewer", "GET", "/api/draft/entries/none"),
    ("viewer", "GET", "/api/draft/diff"),
    ("viewer", "GET", "/api/draft/export"),
    ("viewer", "GET", "/api/events"),
    ("viewer", "GET", "/api/kv"),
    ("viewer", "GET", "/api/kv/none"),
    ("viewer", "GET", "/api/watch"),
    ("viewer", "GET", "/api/quotas"),
    ("viewer", "GET", "/api/consistency"),
    ("viewer", "GET", "/api/timing"),
    ("operator", "POST", "/api/deployments"),
    ("operator", "POST", "/api/rollback"),
    ("operator", "PUT", "/api/draft"),
    ("operator", "DELETE", "/api/draft"),
    ("operator", "PUT", "/api/draft/entries/none"),
    ("operator", "DELETE", "/api/draft/entries/none"),
    ("operator", "DELETE", "/api/draft/edits/none"),
    ("operator", "POST", "/api/draft/deploy"),
    ("operator", "PUT", "/api/kv/mesh/none"),
    ("operator", "DELETE", "/api/kv/mesh/none"),
    ("operator", "POST", "/api/cas"),
    ("operator", "POST", "/api/nodes/drain"),
    ("operator", "POST", "/api/nodes/resume"),
    ("admin", "POST", "/api/nodes/remove"),
    ("admin", "POST", "/api/invitations?valid-for=never"),
    ("admin", "POST", "/api/browse"),
    ("admin", "POST", "/api/quotas"),
    ("admin", "POST", "/api/consistency"),
    ("admin", "POST", "/api/timing"),
    ("admin", "POST", "/api/backup"),
    ("admin", "POST", "/api/recovery"),
    ("admin", "GET", "/api/secrets"),
    ("admin", "PUT", "/api/secrets/none"),
    ("admin", "DELETE", "/api/secrets/none"),
    ("admin", "POST", "/api/secrets/none/check"),
    ("admin", "GET", "/api/keys"),
    ("admin", "POST", "/api/keys/rotate"),
    ("viewer", "GET", "/api/security-groups"),
    ("admin", "POST", "/api/security-groups/none/rotate"),
    ("admin", "POST", "/api/security-groups/none/invalidate"),
    ("admin", "POST", "/api/security-groups/none/export"),
    ("admin", "GET", "/api/tokens"),
    ("admin", "POST", "/api/tokens"),
    ("admin", "DELETE", "/api/tokens/none"),
    ("viewer", "GET", "/api/trust"),
    ("admin", "POST", "/api/trust/accept"),
    ("admin", "POST", "/api/trust/reject"),
    ("admin", "POST", "/api/trust/forget"),
    ("admin", "POST", "/api/trust/client/make"),
    ("admin", "POST", "/api/trust/client/renew"),
    ("admin", "POST", "/api/trust/client/switch"),
    ("admin", "GET", "/api/users"),
    ("admin", "POST", "/api/users/none"),
    ("admin", "PUT", "/api/users/none"),
    ("admin", "DELETE", "/api/users/none"),
    ("admin", "PUT", "/api/users/none/roles"),
];

fn words(line: &str) -> Vec<&str> {
    line.split(' ').collect()
}

#[track_caller]
fn run(node: &Node, line: &str) -> Value {
    let output = node.plantmesh(&words(&format!("{line} --json")));
    output.success();
    output.json()
}

#[track_caller]
fn create(node: &Node, name: &str, role: &str) -> String {
    run(node, &format!("token create {name} --role {role}"))["token"].as_str().unwrap().into()
}

fn api(node: &Node, token: &str) -> Api {
    let mut api = Api::of(node);
    api.token = token.into();
    api
}

/// By a request that needs no quorum.
#[track_caller]
fn accepts(node: &Node, token: &str) -> bool {
    let output = node.plantmesh(&["kv", "get", "mesh/none", "--token", token]);
    let is_accepted = output.stderr.contains("the mesh's own");
    assert!(is_accepted || output.stderr.contains("refused the token"), "{}", output.stderr);
    is_accepted
}

fn listed(node: &Node) -> Vec<String> {
    let tokens = run(node, "token list");
    let name = |token: &Value| token["name"].as_str().unwrap().to_owned();
    tokens.as_array().unwrap().iter().map(name).collect()
}

/// Each as `ACTOR ACTION DETAIL`.
fn audit(node: &Node) -> Vec<String> {
    let line = |event: &Value| {
        ["actor", "action", "detail"].map(|member| event[member].as_str().unwrap()).join(" ")
    };
    run(node, "audit").as_array().unwrap().iter().map(line).collect()
}

fn alone(machine: &Machine) -> Cluster {
    Cluster::form(vec![Node::new("a", machine)], "standard")
}

#[test]
fn every_route_takes_exactly_the_roles_that_it_should() {
    let cluster = alone(&Machine::loopback());
    let a = &cluster["a"];
    let tokens = ROLES.map(|role| create(a, role, role));
    let mut forged = tokens[2].clone();
    let last = forged.pop();
    forged.push(if last == Some('0') { '1' } else { '0' });
    assert_eq!(api(a, &forged).ask("GET", &format!("/api/{}", tokens[2]), "").status, 401);
    assert_eq!(api(a, &tokens[0]).ask("GET", "/api/tokens", "").status, 403);

    for (needed, method, path) in ROUTES {
        assert_eq!(api(a, &forged).ask(method, path, "").status, 401, "{method} {path}");
        let rank_needed = ROLES.iter().position(|role| role == needed).unwrap();
        for (rank, token) in tokens.iter().enumerate() {
            let mut reply = api(a, token).open(method, path, "");
            let status = reply.status().as_u16();
            let message = match status {
                200 => String::new(),
                _ => reply.body_mut().read_to_string().unwrap(),
            };
            let what = format!("{} {method} {path}: {status} {message}", ROLES[rank]);
            assert!(status != 401 && status != 405 && !message.contains("no such path"), "{what}");
            let is_refused = status == 403 && message.contains(&format!("needs the role {needed}"));
            assert_eq!(is_refused, rank < rank_needed, "{what}");
        }
    }

    // This takes the queued refusals to the log with it.
    a.invite();
    let events = audit(a);
    for refusal in [
        "unknown credential-refused reading /api/status: a wrong or revoked token",
        "viewer role-refused reading /api/tokens: this needs the role admin",
    ] {
        assert!(events.iter().any(|event| event.starts_with(refusal)), "{events:#?}");
    }
    let state = std::fs::read(a.dir.join("state.redb")).unwrap();
    let shown = format!("{events:?} {:?} {}", a.log(), run(a, "token list"));
    for token in &tokens {
        let secret = &token[token.len() - 64..token.len() - 1];
        assert!(!shown.contains(secret) && !search::holds(&state, secret));
    }

    let key = format!("system/tokens/{}", run(a, "token list")[0]["id"].as_str().unwrap());
    for command in [format!("get {key}"), format!("delete {key}"), format!("put {key} x")] {
        a.plantmesh(&words(&format!("kv {command}"))).assert_refused(&["the mesh's own"]);
    }
    let admin = Api::of(a);
    let quota = json!({"prefix": "system/", "keys_max": 0}).to_string();
    assert_eq!(admin.ask("POST", "/api/quotas", quota).status, 403);
    for path in ["kv", "kv?prefix=sys", "kv?prefix=system/tokens/", "quotas"] {
        assert_eq!(admin.ask("GET", &format!("/api/{path}"), "").json(), json!([]), "{path}");
    }
    a.plantmesh(&words("token create viewer")).assert_refused(&["already", "token revoke viewer"]);
    a.plantmesh(&words("token create ann@pc")).assert_refused(&["letters"]);
    a.plantmesh(&words("token create plantmesh")).assert_refused(&["another actor"]);
    a.plantmesh(&words("token revoke veiwer")).assert_refused(&["no token", "token list"]);
    assert_eq!(a.plantmesh(&words("token create x --role root")).status.code(), Some(2));
}

#[test]
fn a_revocation_ends_open_requests_and_survives_a_backup() {
    let machine = Machine::loopback();
    let cluster = alone(&machine);
    let a = &cluster["a"];
    let kept = a.plantmesh(&words("token create kept")).success().trim_end().to_owned();
    let revoked = create(a, "hmi", "operator");

    run(a, "kv put first 1");
    let mut watch =
        BufReader::new(api(a, &revoked).open("GET", "/api/watch", "").into_body().into_reader());
    let mut line = String::new();
    watch.read_line(&mut line).unwrap();
    assert!(line.contains("first"), "the tokens' keys are hidden: {line}");
    let mut slow = TcpStream::connect(a.admin).unwrap();
    let head =
        format!("Authorization: Bearer {revoked}\r\nContent-Length: 1\r\nExpect: 100-continue");
    write!(slow, "PUT /api/kv/late HTTP/1.1\r\nHost: a\r\n{head}\r\n\r\n").unwrap();
    let mut replies = BufReader::new(&slow).lines().map(Result::unwrap);
    assert_eq!(replies.next().unwrap(), "HTTP/1.1 100 Continue");

    assert_eq!(run(a, "token revoke hmi"), json!({"name": "hmi", "revoked": 1, "unreached": []}));
    let mut rest = String::new();
    assert!(watch.read_to_string(&mut rest).is_err() && rest.is_empty(), "{rest}");
    assert!(replies.find(|line| !line.is_empty()).unwrap().contains("400"));
    a.plantmesh(&words("kv get late")).assert_refused(&["no key"]);
    assert_eq!(run(a, "token revoke hmi")["revoked"], 0);
    let successor = create(a, "hmi", "viewer");

    let file = machine.scratch.path().join("backup").to_str().unwrap().to_owned();
    let saved = run(a, &format!("backup {file}"));
    let passphrase = machine.scratch.write("passphrase", saved["passphrase"].as_str().unwrap());
    let mut x = Node::new("x", &machine);
    x.enrol(&["restore", &file, "--passphrase-file", &passphrase]).success();
    x.start();
    for node in [a, &x] {
        assert_eq!([&kept, &revoked, &successor].map(|it| accepts(node, it)), [true, false, true]);
    }
    run(&x, "token revoke hmi");
    assert!(!accepts(&x, &successor));
}

#[test]
fn tokens_hold_on_every_node_in_both_modes_and_actions_name_their_actor() {
    let mut cluster = Cluster::of_three(&Machine::loopback(), "standard");
    let chief = create(&cluster["a"], "chief", "admin");
    let statuses = |cluster: &Cluster, token: &str| {
        let status = |node| api(node, token).ask("GET", "/api/timing", "").status;
        Vec::from_iter(cluster.running().map(status))
    };
    let mut revoked = Vec::new();
    for mode in ["eventual", "strong"] {
        run(&cluster["a"], &format!("consistency {mode} --token {chief}"));
        let (first, second) =
            (create(&cluster["a"], "one", "viewer"), create(&cluster["c"], "two", "viewer"));
        assert_eq!([statuses(&cluster, &first), statuses(&cluster, &second)], [[200; 3]; 2]);
        let reply = Api::of(&cluster["b"]).ask("DELETE", "/api/tokens/one", "").json();
        assert_eq!((statuses(&cluster, &first), &reply["unreached"]), (vec![401; 3], &json!([])));

        cluster["c"].kill();
        cluster["a"].wait_for_status("a leader", |status| status.quorum.available);
        let output = cluster["a"].plantmesh(&words("token revoke two"));
        output.success();
        assert!(output.stderr.contains("c could not be reached"), "{}", output.stderr);
        assert_eq!(statuses(&cluster, &second), [401; 2]);
        // Its very first answer must be a refusal, although its own copy still has the token.
        cluster["c"].launch();
        wait_for("c to listen", || TcpStream::connect(cluster["c"].admin).ok());
        assert_eq!(api(&cluster["c"], &second).ask("GET", "/api/timing", "").status, 401);
        revoked.extend([first, second]);

        cluster.nodes.iter_mut().for_each(Node::kill);
        cluster.nodes.iter_mut().for_each(Node::launch);
        for node in &cluster.nodes {
            wait_for("a node to listen", || TcpStream::connect(node.admin).ok());
        }
        revoked.iter().for_each(|token| assert_eq!(statuses(&cluster, token), [401; 3]));
        assert_eq!(statuses(&cluster, &chief), [200; 3]);
        cluster.wait_until_whole();
    }

    let (a, b) = (&cluster["a"], &cluster["b"]);
    let secret = ["secret", "set", "plc", "--token", &chief];
    b.plantmesh_with_input(&secret, "open sesame").success();
    let backup = format!("backup {}", a.machine.scratch.path().join("backup").display());
    let commands = ["invite", "drain c", "resume c", "secret delete plc", "keys rotate", &backup];
    commands.iter().for_each(|command| _ = run(b, &format!("{command} --token {chief}")));
    let as_chief = api(b, &chief);
    let quota = json!({"prefix": "recipes/", "keys_max": 7}).to_string();
    assert_eq!(as_chief.ask("POST", "/api/quotas", quota).status, 200);
    assert_eq!(as_chief.ask("POST", "/api/timing?timing=relaxed", "").status, 200);
    let forged = as_chief.ask("POST", "/api/deployments?author=other", "").json();
    assert!(forged["message"].as_str().unwrap().contains("always chief"), "{forged}");
    run(&cluster["c"], &format!("remove c --token {chief}"));

    wait_until("the last action to reach a", || audit(a).contains(&"chief node-remove c".into()));
    let events = audit(a);
    let count = |text: &str| events.iter().filter(|event| event.starts_with(text)).count();
    for action in [
        "consistency-switch from eventual to strong",
        "secret-set plc",
        "invite valid for 1h",
        "node-drain c",
        "node-resume c",
        "secret-delete plc",
        "keys-rotate",
        "backup",
        "quota-set `recipes/`: 7 keys",
        "config-set timing, from standard to relaxed",
    ] {
        assert_eq!(count(&format!("chief {action}")), 1, "{action}: {events:#?}");
    }
    let user = run(a, "token list")[0]["creator"].as_str().unwrap().to_owned();
    assert!(user.contains('@'), "{user}");
    assert_eq!(count(&format!("{user} token-create one, with the role viewer")), 2);
    assert_eq!(count(&format!("{user} token-revoke two")), 2);
    assert_eq!(count("admin.token token-revoke one"), 2);
    assert!(!events.concat().contains("sesame"));
}

#[test]
fn a_revocation_in_a_partition_outlasts_the_merge_and_a_forced_switch() {
    let mut network = Network::create();
    let nodes = ["a", "b", "c"].map(|name| Node::new(name, &network.add_machine()));
    let cluster = Cluster::form(nodes.into(), "standard");
    let (a, c) = (&cluster["a"], &cluster["c"]);
    let old = create(a, "old", "admin");

    network.cut(&[Cut::Isolate(c)]);
    let twins = [create(a, "twin", "viewer"), create(c, "twin", "viewer")];
    assert_eq!(run(c, "token revoke old")["unreached"], json!(["a", "b"]));
    assert_eq!(run(c, "token revoke twin")["revoked"], 1);
    let successor = create(c, "twin", "operator");
    assert!(!accepts(c, &old) && accepts(a, &old) && accepts(a, &twins[0]));
    a.wait_for_status("a leader", |status| status.quorum.available);
    run(a, "consistency strong --force");

    assert!(network.heal() > 0);
    wait_until("the successor to be valid everywhere", || {
        // While its own deletion has yet to be handed in, c has the record of `old` again.
        assert!(!accepts(c, &old) && !accepts(c, &twins[0]));
        run(a, "consistency")["stragglers"] == json!([])
            && cluster.running().all(|node| accepts(node, &successor))
    });
    for node in cluster.running() {
        assert!([&old, &twins[0], &twins[1]].iter().all(|token| !accepts(node, token)));
        assert_eq!(listed(node), ["twin"]);
    }
}
