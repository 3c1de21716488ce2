//! Who gets into the servers, and the lives of our own certificates.

use std::os::unix::fs::PermissionsExt;
use std::process::Command;
use std::time::{Duration, Instant};
use std::{fs, thread};

use plantmesh_tests::{Client, Cluster, Login, Machine, Node, search, wait_for, wait_until};
use serde_json::{Value, json};

const PASSWORD: &str = "correct hörse";
const SERVICE_LEVEL: &str = "i=2267";

fn words(line: &str) -> Vec<&str> {
    line.split(' ').collect()
}

#[track_caller]
fn run(node: &Node, line: &str) -> Value {
    let output = node.plantmesh(&words(&format!("{line} --json")));
    output.success();
    output.json()
}

fn text(value: &Value) -> String {
    value.as_str().unwrap().to_owned()
}

fn file(machine: &Machine, name: &str) -> String {
    machine.scratch.path().join(name).display().to_string()
}

fn login(machine: &Machine, certificate: &str, user: &str, password: &str) -> Login {
    Login {
        certificate: Some(file(machine, &format!("{certificate}.der")).into()),
        user: Some((user.into(), password.into())),
        ..Login::default()
    }
}

#[track_caller]
fn set_password(node: &Node, verb: &str, name: &str, password: &str) {
    node.plantmesh_with_input(&["user", verb, name], &format!("{password}\r\n")).success();
}

#[track_caller]
fn refused(client: &mut Client, node: &Node, login: &Login, status: &str) {
    let error = client.connect(&node.endpoint(), login).unwrap_err();
    assert!(error.contains(status), "{error}");
}

/// Other nodes hear of a change a moment later.
#[track_caller]
fn enter(client: &mut Client, node: &Node, login: &Login) {
    wait_until("the client to get in", || {
        client.connect(&node.endpoint(), login).inspect_err(|error| eprintln!("{error}")).is_ok()
    });
    assert!(reads(client));
}

fn reads(client: &mut Client) -> bool {
    let read = client.try_ask::<Value>(json!(["read", [SERVICE_LEVEL], "Value", null]));
    read.is_ok_and(|read| read[0]["status"] == "Good")
}

#[track_caller]
fn wait_for_entry(node: &Node, state: &str, uri: &str) -> Value {
    wait_for(&format!("{uri} to be {state} on {}", node.name), || {
        let list = run(node, "trust list");
        let mut entries = list["certificates"].as_array().unwrap().iter();
        entries.find(|entry| entry["state"] == state && entry["uri"] == uri).cloned()
    })
}

/// In hex. It waits until the server runs.
#[track_caller]
fn shown_by_server(client: &mut Client, node: &Node) -> String {
    text(&client.ask::<Value>(json!(["endpoints", node.endpoint()]))[0]["ServerCertificate"])
}

#[track_caller]
fn openssl(machine: &Machine, line: &str) -> String {
    let mut command = Command::new("openssl");
    let output = command.args(words(line)).current_dir(machine.scratch.path()).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn a_client_needs_a_trusted_certificate_and_a_user_on_every_node() {
    let machine = Machine::loopback();
    let nodes = ["a", "b"].map(|name| Node::new(name, &machine));
    let mut cluster = Cluster::form(nodes.into(), "standard");
    cluster.add(Node::new("open", &machine).insecure(), &[]);
    let (a, b, open) = (&cluster["a"], &cluster["b"], &cluster["open"]);
    let mut client = Client::start(&machine);

    let mut offers = |node: &Node| {
        let endpoints: Vec<Value> = client.ask(json!(["endpoints", node.endpoint()]));
        let describe = |endpoint: &Value| {
            let policy = text(&endpoint["SecurityPolicyUri"]);
            let tokens = endpoint["UserIdentityTokens"].as_array().unwrap();
            let tokens = Vec::from_iter(tokens.iter().map(|token| text(&token["TokenType"])));
            let mode = text(&endpoint["SecurityMode"]);
            format!("{} {mode} {}", policy.split_once('#').unwrap().1, tokens.join("+"))
        };
        Vec::from_iter(endpoints.iter().map(describe))
    };
    let secured = ["Aes128_Sha256_RsaOaep", "Aes256_Sha256_RsaPss", "Basic256Sha256"]
        .map(|policy| format!("{policy} SignAndEncrypt UserName"));
    assert_eq!(offers(a), secured);
    let mut further = offers(open);
    further.retain(|offer| !secured.contains(offer));
    assert_eq!(further, ["None None_ Anonymous"]);

    let count_servers = |found: Value| found.as_array().unwrap().len();
    wait_until("a stranger to find the set", || {
        count_servers(client.ask(json!(["servers", a.endpoint()]))) == 3
    });

    set_password(b, "add", "scada", PASSWORD);
    let scada = login(&machine, "scada", "scada", PASSWORD);
    refused(&mut client, a, &Login::default(), "BadSecurityPolicyRejected");
    refused(&mut client, a, &scada, "BadCertificateUntrusted");
    let entry = wait_for_entry(b, "pending", "urn:example:client:scada");
    assert_eq!(entry["offered_by"], json!([{"kind": "client", "address": "127.0.0.1"}]));
    let (thumbprint, der) = (text(&entry["thumbprint"]), file(&machine, "scada.der"));
    let by_openssl = openssl(&machine, "x509 -in scada.der -noout -fingerprint -sha1");
    assert!(by_openssl.replace(':', "").to_lowercase().contains(&thumbprint), "{by_openssl}");
    let accept = format!("trust accept {}", &thumbprint[..16]);
    b.wait_for_warning(&[&accept]);
    assert!(b.plantmesh(&["trust", "list"]).success().contains(&accept));

    b.plantmesh(&["trust", "accept", &der]).assert_refused(&["--as plc", "--as client"]);
    run(a, &format!("trust accept {der} --as plc"));
    refused(&mut client, a, &scada, "BadCertificateUntrusted");
    run(a, &format!("trust forget {thumbprint} --as plc"));
    wait_until("b to forget the PLC", || run(b, "trust list")["certificates"] == json!([entry]));

    run(b, &accept);
    let policies = ["Basic256Sha256", "Aes128Sha256RsaOaep", "Aes256Sha256RsaPss"];
    for (node, policy) in cluster.nodes.iter().zip(policies) {
        enter(&mut client, node, &Login { policy: Some(policy), ..scada.clone() });
        client.ask::<()>(json!(["renew"]));
        wait_until("the set, on an encrypted channel", || {
            count_servers(client.ask(json!(["servers_on_channel"]))) == 3
        });
    }
    let in_two_chunks = vec![format!("ns=2;s={}", "x".repeat(1000)); 70];
    let unknown: Vec<Value> = client.ask(json!(["read", in_two_chunks, "Value", null]));
    assert_eq!(unknown.iter().filter(|read| read["status"] == "BadNodeIdUnknown").count(), 70);
    let downgrade = client.try_ask::<()>(json!(["renew", "without security"])).unwrap_err();
    assert!(downgrade.contains("BadSecurityChecksFailed"), "{downgrade}");
    assert!(!b.status().warnings.iter().any(|warning| warning.contains("trust accept")));
    refused(&mut client, a, &Login { user: None, ..scada.clone() }, "BadIdentityToken");
    let signed = Login { mode: Some("Sign"), ..scada.clone() };
    refused(&mut client, a, &signed, "No matching endpoints");
    let chained =
        json!(["connect", a.endpoint(), {"certificate": der, "chain": [der], "user": scada.user}]);
    client.ask::<()>(chained);
    assert!(reads(&mut client));
    // The trusted certificate, which is no secret, with another key.
    fs::copy(&der, file(&machine, "copy.der")).unwrap();
    openssl(&machine, "genrsa -out copy.pem 2048");
    refused(&mut client, a, &login(&machine, "copy", "scada", PASSWORD), "BadSecurityChecksFailed");
    let began = Instant::now();
    for _ in 0..2 {
        refused(&mut client, a, &login(&machine, "scada", "scada", "guess"), "BadUserAccessDenied");
    }
    assert!(began.elapsed() >= Duration::from_secs(1), "guesses are not slowed down");
    refused(&mut client, a, &login(&machine, "scada", "nobody", PASSWORD), "BadUserAccessDenied");

    // Each change ends the sessions that it concerns, and no other.
    set_password(a, "add", "historian", PASSWORD);
    let mut bystander = Client::start(&machine);
    enter(&mut bystander, a, &login(&machine, "scada", "historian", PASSWORD));
    enter(&mut client, a, &scada);
    set_password(b, "passwd", "scada", "another one");
    wait_until("the session of the old password to end", || !reads(&mut client));
    let scada = login(&machine, "scada", "scada", "another one");
    enter(&mut client, a, &scada);
    run(b, "user remove scada");
    wait_until("the removed user's session to end", || !reads(&mut client));
    refused(&mut client, a, &scada, "BadUserAccessDenied");
    assert!(reads(&mut bystander));
    run(b, &format!("trust reject {thumbprint}"));
    wait_until("the rejected client's session to end", || !reads(&mut bystander));
    refused(&mut client, a, &scada, "BadCertificateUntrusted");

    assert_eq!(run(b, "user list")[0]["name"], "historian");
    for (line, cure) in [("add historian", "user passwd"), ("passwd scada", "user list")] {
        a.plantmesh_with_input(&words(&format!("user {line}")), "x").assert_refused(&[cure]);
    }
    a.plantmesh_with_input(&words("user add long"), &"x".repeat(257)).assert_refused(&["256"]);
    for action in ["trust-refused", "trust-accept", "trust-reject"] {
        a.wait_for_event(action, &thumbprint);
    }
    for action in ["user-add", "user-passwd", "user-remove", "login-refused"] {
        a.wait_for_event(action, "scada");
    }
    let state = fs::read(a.dir.join("state.redb")).unwrap();
    assert!(!search::holds(&state, PASSWORD) && !format!("{:?}", a.log()).contains(PASSWORD));
}

#[test]
fn a_cell_has_one_client_certificate_through_replacement_renewal_and_restore() {
    let machine = Machine::loopback();
    let nodes = ["a", "b"].map(|name| Node::new(name, &machine));
    let mut cluster = Cluster::form(nodes.into(), "standard");
    let export =
        |node: &Node, flags: &str| text(&run(node, &format!("trust export{flags}"))["der"]);
    let [of_a, of_b] = thread::scope(|scope| {
        let (cluster, export) = (&cluster, &export);
        let racers = ["a", "b"].map(|name| scope.spawn(move || export(&cluster[name], "")));
        racers.map(|racer| racer.join().unwrap())
    });
    assert_eq!(of_a, of_b);

    let mut dead = cluster.take("b");
    dead.kill();
    dead.wipe();
    wait_until("the replacement to be admitted", || {
        dead.enrol(&["join", &cluster["a"].invite(), "--replace", "b"]).status.success()
    });
    dead.start();
    cluster.nodes.push(dead);
    cluster.add(Node::new("c", &machine), &["--cell", "öfen"]);
    let (a, b) = (&cluster["a"], &cluster["b"]);
    assert_eq!(export(b, ""), of_a);
    let other = run(&cluster["c"], "trust export");
    assert_ne!(other["der"], of_a);
    assert_eq!(other["uri"], "urn:plantmesh:client:%C3%B6fen");

    assert_eq!(run(a, "secret list"), json!([]));
    let record = words("secret set system/opcua-client/default");
    a.plantmesh_with_input(&record, "x").assert_refused(&["a secret's name"]);
    assert!(!search::holds(&fs::read(a.dir.join("state.redb")).unwrap(), "BEGIN PRIVATE KEY"));
    for name in ["cell.der", "cell.pem"] {
        run(a, &format!("trust export --output {}", file(&machine, name)));
    }
    assert_eq!(openssl(&machine, "verify -CAfile cell.pem cell.der"), "cell.der: OK\n");

    // The one in use stays until the operator says that the PLCs have the next.
    a.plantmesh(&words("trust renew --client --switch")).assert_refused(&["no next certificate"]);
    let brief = text(&run(a, "trust renew --client --valid-for 30d")["der"]);
    assert_eq!([export(a, ""), export(a, " --next")], [of_a, brief.clone()]);
    run(a, "trust renew --client --switch");
    b.wait_for_warning(&["client certificate of cell default expires on", "trust renew --client"]);
    assert_eq!(export(b, ""), brief);
    run(b, "trust renew --client");
    let lasting = text(&run(b, "trust renew --client --switch")["der"]);
    a.wait_for_status("no warning", |status| !status.warnings.concat().contains("expires"));

    // A file from a Windows tool, with the chain of a certificate that a CA issued.
    let new = "req -x509 -newkey rsa:2048 -nodes -days 30";
    openssl(&machine, &format!("{new} -subj /CN=ca -keyout ca.key -out ca.pem"));
    let issued = "-subj /CN=press -keyout plc.key -out plc.pem -CA ca.pem -CAkey ca.key";
    openssl(&machine, &format!("{new} {issued}"));
    let parts =
        ["plc.key", "plc.pem", "ca.pem"].map(|name| fs::read(file(&machine, name)).unwrap());
    let chain = String::from_utf8(parts.concat()).unwrap().replace('\n', "\r\n");
    let chain = machine.scratch.write("chain.CER", format!("\u{feff}{chain}"));
    let plc = run(a, &format!("trust accept {chain} --as plc"));
    assert_eq!([&plc["subject"], &plc["issuer"]], ["CN=press", "CN=ca"]);
    b.wait_for_warning(&["trusted certificate", "CN=press", "expires on"]);
    let key = file(&machine, "plc.key");
    a.plantmesh(&["trust", "accept", &key, "--as", "plc"]).assert_refused(&["no certificate"]);

    set_password(a, "add", "scada", PASSWORD);
    let backup = file(&machine, "mesh.backup");
    let passphrase = text(&run(a, &format!("backup {backup}"))["passphrase"]);
    let passphrase = machine.scratch.write("passphrase", passphrase);
    let mut restored = Node::new("x", &machine);
    restored.enrol(&["restore", &backup, "--passphrase-file", &passphrase]).success();
    restored.start();
    assert_eq!(export(&restored, ""), lasting);
    assert_eq!(run(&restored, "trust list")["certificates"][0]["der"], plc["der"]);
    assert_eq!(run(&restored, "user list")[0]["name"], "scada");
}

#[test]
fn server_certificates_outlast_wrong_clocks_and_are_renewed_offline() {
    let machine = Machine::loopback();
    let nodes = [Node::new("a", &machine), Node::new("späť", &machine.in_year(2099))];
    let mut cluster = Cluster::form(nodes.into(), "standard");
    cluster.add(Node::new("early", &machine.in_year(1970)), &[]);
    let mut client = Client::start(&machine);
    for node in &cluster.nodes {
        let shown = shown_by_server(&mut client, node);
        run(node, &format!("trust export --server -o {}", file(&machine, "server.pem")));
        assert_eq!(openssl(&machine, "verify -CAfile server.pem server.pem"), "server.pem: OK\n");
        let der = file(&machine, "server.der");
        let by_name = ["trust", "export", "--server", &node.name, "-o", &der];
        wait_until("a to know it", || cluster["a"].plantmesh(&by_name).status.success());
        assert_eq!(hex::encode(fs::read(&der).unwrap()), shown);
        for key in ["opcua-server.pem", "pki.tmp/private/private.pem"] {
            assert_eq!(fs::metadata(node.dir.join(key)).unwrap().permissions().mode() & 0o077, 0);
        }
    }

    let (a, late) = (&cluster["a"], &cluster["späť"]);
    set_password(a, "add", "scada", PASSWORD);
    let scada = login(&machine, "scada", "scada", PASSWORD);
    refused(&mut client, a, &scada, "BadCertificateUntrusted");
    let thumbprint =
        text(&wait_for_entry(late, "pending", "urn:example:client:scada")["thumbprint"]);
    let accept = format!("trust accept {thumbprint}");
    late.plantmesh(&words(&accept)).assert_refused(&[
        "has expired",
        "says 2099",
        "--allow-expired",
    ]);
    run(a, &accept);
    late.wait_for_warning(&[&thumbprint, "has expired", "says 2099"]);
    refused(&mut client, late, &scada, "BadCertificateTimeInvalid");
    run(late, &format!("{accept} --allow-expired"));
    enter(&mut client, late, &scada);
    late.wait_for_event("trust-accept", "with an exception for its dates");

    // A restart keeps the certificate, while a renewal and a new address each replace it.
    let kept = shown_by_server(&mut client, &cluster["early"]);
    let node = &mut cluster["early"];
    node.kill();
    node.start();
    assert_eq!(shown_by_server(&mut client, node), kept);
    let a = &mut cluster["a"];
    a.kill();
    let brief = text(&run(a, "trust renew --server --valid-for 30d")["thumbprint"]);
    a.start();
    a.wait_for_warning(&["server certificate of node a expires on", "trust renew --server"]);
    a.wait_for_event("trust-renew", &brief);
    enter(&mut client, a, &scada);
    a.kill();
    a.opcua.set_ip([127, 0, 0, 2].into());
    a.plantmesh(&["config", "set", "opcua", &a.opcua.to_string()]).success();
    a.start();
    enter(&mut client, a, &scada);
    assert_eq!(run(a, "trust export --server")["hosts"][0], "127.0.0.2");
    a.wait_for_status("no warning", |status| !status.warnings.concat().contains("expires"));
}
