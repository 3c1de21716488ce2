//! Arrays and structures, from two PLCs whose type ids clash to a client and a subscriber.

use std::collections::BTreeMap;

use plantmesh_tests::{Client, Cluster, Machine, Node, Port, Process, Subscriber};
use plantmesh_tests::{tag_id, wait_for, wait_until};
use serde::Deserialize;
use serde_json::{Value, json};

/// What tests/peers/structures_plc.py serves.
#[derive(Deserialize)]
struct Program {
    index: u16,
    point_encoding: u32,
    decoded: BTreeMap<String, Value>,
    undecoded: BTreeMap<String, Value>,
}

struct Plc {
    name: &'static str,
    port: Port,
    process: Option<Process>,
}

impl Plc {
    fn endpoint(&self) -> String {
        format!("opc.tcp://127.0.0.1:{}", self.port.number)
    }

    fn restart(&mut self, machine: &Machine, coordinate: &str, shift: &str) {
        self.process = None;
        let arguments = [&self.endpoint(), coordinate, shift];
        self.process = Some(machine.start_peer("structures_plc.py", &arguments));
    }

    fn wait_for_program(&mut self) -> Program {
        let process = self.process.as_mut().unwrap();
        let line = wait_for("the PLC to listen", || {
            process.assert_running();
            process.next_line()
        });
        serde_json::from_str(&line).unwrap()
    }
}

fn plant(plcs: &[Plc; 2], program: &Program, subscriber: &Subscriber) -> String {
    let tag = |name| format!(r#"{{ name = "{name}", node = "nsu=urn:example:plc;s={name}" }}"#);
    let tags = program.decoded.keys().map(tag).collect::<Vec<_>>().join(", ");
    let sources = plcs.each_ref().map(|plc| {
        let (name, endpoint) = (plc.name, plc.endpoint());
        format!(
            r#"[[source]]
            name = "{name}"
            endpoint = "{endpoint}"
            security = "none"
            tags = [{tags}]
            "#
        )
    });
    format!(
        r#"{}
        [[publisher]]
        name = "live"
        url = "opc.udp://{}"
        publisher-id = 1

        [[publisher.group]]
        name = "all"
        id = 1
        interval = "100ms"
        writer = [
          {{ name = "press", id = 1, tags = ["press/*"] }},
          {{ name = "oven", id = 2, tags = ["oven/*"] }},
        ]
        "#,
        sources.concat(),
        subscriber.address
    )
}

fn attribute(client: &mut Client, node: &str, name: &str) -> Value {
    let reading = client.read_attribute(node, name);
    assert_eq!(reading.status, "Good", "{name} of {node}");
    reading.value
}

fn data_type(client: &mut Client, tag: &str) -> String {
    attribute(client, &tag_id(tag), "DataType").as_str().unwrap().to_owned()
}

/// The NodeId tag holds the PLC's namespace index, so it tells one start from the next.
fn wait_for_values(client: &mut Client, source: &str, program: &Program) {
    let mut read = |name: &str| client.read(&tag_id(&format!("{source}/{name}")));
    wait_until("the PLC's latest start", || read("Node").value == program.decoded["Node"]);
    wait_until("all values", || program.decoded.keys().all(|name| read(name).status == "Good"));
    wait_until("the enumeration", || data_type(client, &format!("{source}/Mode")).contains(source));
}

fn check_decoded(client: &mut Client, source: &str, program: &Program) {
    for (name, expected) in &program.decoded {
        let mut expected = expected.clone();
        if name == "Undefined" {
            expected["TypeId"] = json!(format!("ns=3;s={source}/nsu=urn:example:plc;i=9999"));
        }
        let read = client.read(&tag_id(&format!("{source}/{name}")));
        assert_eq!(read.value, expected, "{source}/{name}");
    }
}

fn without_type_ids(value: &Value) -> Value {
    match value {
        Value::Array(items) => items.iter().map(without_type_ids).collect(),
        Value::Object(structure) => json!({"body": structure["body"]}),
        other => other.clone(),
    }
}

/// Checks the bodies and arrays in the stream, and returns the type id of each source's Point.
fn check_stream(subscriber: &mut Subscriber, programs: &[Program; 2]) -> [Value; 2] {
    let message = subscriber.wait_for("good values", |it| !it.fields().any(|it| it.is_bad()));
    [0, 1].map(|source| {
        let (expected, fields) = (&programs[source].undecoded, &message.data_sets[source].fields);
        let got = fields.iter().map(|field| without_type_ids(&field.value));
        assert_eq!(&expected.keys().cloned().zip(got).collect::<BTreeMap<_, _>>(), expected);
        fields[expected.keys().position(|name| name == "Point").unwrap()].value["type_id"].clone()
    })
}

/// Returns the id of the type's encoding.
fn check_point_type(client: &mut Client, source: &str) -> Value {
    let point = data_type(client, &format!("{source}/Point"));
    assert_eq!(data_type(client, &format!("{source}/Grid")), point);
    assert_eq!(attribute(client, &point, "NodeClass"), 64);
    assert_eq!(attribute(client, &point, "BrowseName"), "3:Point");
    let encoding = attribute(client, &point, "DataTypeDefinition")["DefaultEncodingId"].clone();
    let mut references = |node: &Value| {
        let all: Vec<Value> = client.ask(json!(["references", node, 1]));
        let brief = |it: &Value| json!([it["ReferenceTypeId"], it["IsForward"], it["NodeId"]]);
        all.iter().map(brief).collect::<Value>()
    };
    assert_eq!(
        references(&json!(point)),
        json!([["i=45", false, "i=22"], ["i=38", true, encoding]])
    );
    assert_eq!(references(&encoding), json!([["i=38", false, point], ["i=40", true, "i=76"]]));
    encoding
}

#[test]
fn structures_keep_their_meaning_across_plcs_restarts_and_nodes() {
    let machine = Machine::loopback();
    let mut plcs = ["press", "oven"].map(|name| Plc { name, port: Port::reserve(), process: None });
    // The bodies have one length, so a mix-up would decode without an error.
    plcs[0].restart(&machine, "Float", "0");
    plcs[1].restart(&machine, "Int32", "0");
    let mut client = Client::start(&machine);
    let mut subscriber = Subscriber::start(&machine);
    let mut cluster = Cluster::form(vec![Node::new("a", &machine).insecure()], "relaxed");
    let first = plcs.each_mut().map(Plc::wait_for_program);
    assert_eq!(
        (first[0].index, first[0].point_encoding),
        (first[1].index, first[1].point_encoding)
    );
    cluster.deploy(&machine.scratch.write("plant.toml", plant(&plcs, &first[0], &subscriber)));

    client.connect(&cluster["a"].endpoint(), &Default::default()).unwrap();
    assert_eq!(client.read("i=2255").value[3], "urn:plantmesh:types");
    wait_for_values(&mut client, "press", &first[0]);
    wait_for_values(&mut client, "oven", &first[1]);
    client.ask::<()>(json!(["load_types"]));
    check_decoded(&mut client, "press", &first[0]);
    check_decoded(&mut client, "oven", &first[1]);
    let encodings = ["press", "oven"].map(|source| check_point_type(&mut client, source));
    assert_ne!(encodings[0], encodings[1]);
    assert_eq!(check_stream(&mut subscriber, &first), encodings);

    let mode = data_type(&mut client, "press/Mode");
    assert_eq!(attribute(&mut client, &mode, "DataTypeDefinition")["Fields"][1]["Name"], "Heating");
    assert_eq!(data_type(&mut client, "press/Range"), "i=884");
    assert_eq!(data_type(&mut client, "press/Count"), "i=6");
    let by_path: Value = client.ask(json!(["translate", "i=22", ["0:Union", "3:Choice"]]));
    assert!(by_path.as_str().unwrap().starts_with("ns=3;s="), "{by_path}");

    let heard = Vec::from_iter(std::iter::from_fn(|| plcs[0].process.as_mut()?.next_line()));
    let count = |line: &str| heard.iter().filter(|it| *it == line).count();
    assert_ne!(count("refused"), 0, "the PLC's limit was never met");
    assert_eq!(["Step", "Mode", "Matrix", "Texts"].map(count), [1, 1, 0, 0], "reads of DataType");

    // Both namespaces move, and the oven's new program changes its Point under the same ids.
    plcs[0].restart(&machine, "Float", "2");
    plcs[1].restart(&machine, "Float", "1");
    cluster.add(Node::new("b", &machine).insecure(), &[]);
    let second = plcs.each_mut().map(Plc::wait_for_program);
    assert_ne!(second[0].index, first[0].index);
    assert_eq!(second[1].point_encoding, first[1].point_encoding);
    wait_for_values(&mut client, "press", &second[0]);
    wait_for_values(&mut client, "oven", &second[1]);
    check_decoded(&mut client, "press", &second[0]);
    for name in ["Point", "Step"] {
        let stale = client.read(&tag_id(&format!("oven/{name}"))).value;
        assert_eq!(stale["Body"], second[1].undecoded[name]["body"], "an old definition was used");
    }
    client.ask::<()>(json!(["load_types"]));
    check_decoded(&mut client, "oven", &second[1]);
    let streamed = check_stream(&mut subscriber, &second);
    assert_eq!(streamed[0], encodings[0]);
    assert_ne!(streamed[1], encodings[1]);

    // Node b never saw the first programs, and the types that node a gave hold for it.
    client.connect(&cluster["b"].endpoint(), &Default::default()).unwrap();
    for (source, program) in ["press", "oven"].into_iter().zip(&second) {
        wait_for_values(&mut client, source, program);
        check_decoded(&mut client, source, program);
    }
    assert_eq!(["press", "oven"].map(|source| check_point_type(&mut client, source)), streamed);
}
