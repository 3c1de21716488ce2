//! Three members of etcd with its default settings, which sync every commit.

use std::path::Path;

use plantmesh_tests::{Machine, Port, Process, wait_for, wait_until};

use super::grpc::{Channel, bytes_field, number_field};
use super::{Client, MEMBERS, Servers};
use crate::api;
use crate::peer::loopback;

pub struct Etcd {
    _processes: Vec<Process>,
    client_ports: [Port; MEMBERS],
    _peer_ports: [Port; MEMBERS],
}

impl Etcd {
    pub fn start(program: &Path, machine: &Machine) -> Self {
        let [client_ports, peer_ports] = [(); 2].map(|()| [(); MEMBERS].map(|()| Port::reserve()));
        let name = |member: usize| format!("etcd-{member}");
        let members = (0..MEMBERS).map(|m| format!("{}={}", name(m), url(&peer_ports[m])));
        let members = members.collect::<Vec<_>>().join(",");
        let start = |member: usize| {
            let (name, client, peer) =
                (name(member), url(&client_ports[member]), url(&peer_ports[member]));
            let dir = machine.scratch.path().join(&name);
            let flags = [
                ["--name", &name],
                ["--data-dir", dir.to_str().unwrap()],
                ["--listen-client-urls", &client],
                ["--advertise-client-urls", &client],
                ["--listen-peer-urls", &peer],
                ["--initial-advertise-peer-urls", &peer],
                ["--initial-cluster", &members],
            ];
            machine.start(&name, program, flags.as_flattened())
        };
        let mut processes: Vec<_> = (0..MEMBERS).map(start).collect();
        for (process, port) in processes.iter_mut().zip(&client_ports) {
            wait_until("etcd to have a leader", || {
                process.assert_running();
                has_metric(port, "etcd_server_has_leader 1")
            });
        }
        Self { _processes: processes, client_ports, _peer_ports: peer_ports }
    }
}

impl Servers for Etcd {
    fn leader(&self) -> usize {
        wait_for("a leader of etcd", || {
            self.client_ports.iter().position(|port| has_metric(port, "etcd_server_is_leader 1"))
        })
    }

    async fn connect(&self, member: usize) -> impl Client {
        let address = loopback(&self.client_ports[member]).parse().unwrap();
        Channel::open(address, "/etcdserverpb.KV/Txn").await
    }
}

/// The numbers are those of `TxnRequest` and `TxnResponse` in etcd's rpc.proto.
impl Client for Channel {
    async fn swap(&mut self, key: &str, expected: Option<&str>, value: &str) {
        let (target, operand) = match expected {
            Some(expected) => (3, bytes_field(7, expected.as_bytes())),
            // An absent key has the creation revision 0.
            None => (1, number_field(5, 0)),
        };
        let compare = [number_field(2, target), bytes_field(3, key.as_bytes()), operand].concat();
        let put = [bytes_field(1, key.as_bytes()), bytes_field(2, value.as_bytes())].concat();
        let request = [bytes_field(1, &compare), bytes_field(2, &bytes_field(2, &put))].concat();

        let response = self.call(&request).await;
        // `succeeded` follows a header that is short enough for a length of one byte.
        let after_header = &response[2 + usize::from(response[1])..];
        assert!(after_header.starts_with(&number_field(2, 1)), "a swap of {key} did not win");
    }
}

fn has_metric(port: &Port, line: &str) -> bool {
    let reply = api::agent().get(format!("{}/metrics", url(port))).call();
    let text = reply.and_then(|reply| reply.into_body().read_to_string());
    text.is_ok_and(|text| text.lines().any(|found| found == line))
}

fn url(port: &Port) -> String {
    format!("http://{}", loopback(port))
}
