//! Clients of a node's admin API.

use std::io::{self, BufRead, BufReader};
use std::net::SocketAddr;

use plantmesh_tests::Node;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

pub const VALUE_BYTES: usize = 64;

/// A value that no other number has, so that no write is dropped as changing nothing.
pub fn value(number: u64) -> String {
    format!("{number:0VALUE_BYTES$}")
}

/// One kept-alive connection. It does as little as it can, since it shares the servers' cores.
pub struct Api {
    stream: TcpStream,
    headers: String,
    received: Vec<u8>,
}

#[derive(Debug)]
pub struct Reply {
    pub status: u16,
    pub body: String,
}

impl Api {
    pub async fn connect(node: &Node) -> io::Result<Self> {
        let stream = connect(node.admin).await?;
        let (host, credential) = (node.admin, credential(node));
        let headers = format!("Host: {host}\r\nAuthorization: {credential}\r\n");
        Ok(Self { stream, headers, received: Vec::with_capacity(1024) })
    }

    /// `None` if the node has no such key, or cannot answer yet.
    pub async fn get(&mut self, key: &str) -> Option<String> {
        let reply = self.call("GET", &format!("/api/kv/{key}"), "").await;
        assert!(matches!(reply.status, 200 | 404 | 503), "get {key}: {reply:?}");
        (reply.status == 200).then_some(reply.body)
    }

    pub async fn put(&mut self, key: &str, value: &str) -> Result<(), Reply> {
        let reply = self.call("PUT", &format!("/api/kv/{key}"), value).await;
        if matches!(reply.status, 200 | 204) { Ok(()) } else { Err(reply) }
    }

    pub async fn call(&mut self, method: &str, path: &str, body: &str) -> Reply {
        let request = format!(
            "{method} {path} HTTP/1.1\r\n{}Content-Type: application/json\r\n\
             Content-Length: {}\r\n\r\n{body}",
            self.headers,
            body.len()
        );
        self.stream.write_all(request.as_bytes()).await.unwrap();
        self.received.clear();
        loop {
            let count = self.stream.read_buf(&mut self.received).await.unwrap();
            assert!(count > 0, "the node closed the connection during {method} {path}");
            if let Some(reply) = whole_reply(&self.received) {
                return reply;
            }
        }
    }
}

fn whole_reply(received: &[u8]) -> Option<Reply> {
    let mut headers = [httparse::EMPTY_HEADER; 16];
    let mut head = httparse::Response::new(&mut headers);
    let httparse::Status::Complete(start) = head.parse(received).unwrap() else { return None };
    let length = head.headers.iter().find(|header| header.name == "content-length");
    let length = length.map_or(0, |header| str::from_utf8(header.value).unwrap().parse().unwrap());
    let body = String::from_utf8_lossy(received.get(start..start + length)?).into_owned();
    Some(Reply { status: head.code?, body })
}

/// The lines of a watch, until the node ends.
pub fn watch(node: &Node, prefix: &str) -> impl Iterator<Item = String> + Send + use<> {
    let request = agent().get(format!("http://{}/api/watch", node.admin)).query("prefix", prefix);
    let reply = request.header("Authorization", credential(node)).call().unwrap();
    BufReader::new(reply.into_body().into_reader()).lines().map_while(Result::ok)
}

/// An HTTP client for what is not load. It ignores any proxy in the environment.
pub fn agent() -> ureq::Agent {
    ureq::Agent::config_builder().proxy(None).build().into()
}

pub async fn connect(address: SocketAddr) -> io::Result<TcpStream> {
    let stream = TcpStream::connect(address).await?;
    stream.set_nodelay(true)?;
    Ok(stream)
}

fn credential(node: &Node) -> String {
    format!("Bearer {}", std::fs::read_to_string(node.dir.join("admin.token")).unwrap().trim())
}
