//! Posts received messages to the application.

use std::io::{self, Read};
use std::time::Duration;

use futures_util::future::BoxFuture;
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use plantmesh_core::ports::{Dispatch, Post};
use ureq::http::header;

const TOKEN_HEADER: &str = "Plantmesh-Fencing-Token";
const LEASE_HEADER: &str = "Plantmesh-Lease";
/// Beside all that is not ASCII.
const ESCAPED: &AsciiSet = &CONTROLS.add(b'%');

const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
const POST_TIMEOUT: Duration = Duration::from_secs(5);
/// A longer reply is cut off, with its connection.
const REPLY_BYTES_MAX: u64 = 64 << 10;

#[derive(Clone)]
pub struct HttpDispatch {
    agent: ureq::Agent,
    url: String,
}

impl HttpDispatch {
    pub fn new(url: &str) -> Self {
        let config = ureq::Agent::config_builder()
            .proxy(None)
            .max_redirects(0)
            .http_status_as_error(false)
            .user_agent(concat!("plantmesh/", env!("CARGO_PKG_VERSION")))
            .timeout_connect(Some(CONNECT_TIMEOUT))
            .timeout_global(Some(POST_TIMEOUT));
        Self { agent: config.build().new_agent(), url: url.to_owned() }
    }

    fn send(&self, Post { body, lease, may_send }: Post) -> io::Result<u16> {
        let mut request = (self.agent.post(&self.url))
            .content_type("application/json")
            .header(header::CONTENT_LENGTH, body.len());
        if let Some((key, token)) = lease {
            let key = utf8_percent_encode(&key, ESCAPED).to_string();
            request = request.header(LEASE_HEADER, key).header(TOKEN_HEADER, token);
        }
        let mut body = Fenced { body: &body, may_send };
        let reply = request.send(ureq::SendBody::from_reader(&mut body));
        let reply = reply.map_err(ureq::Error::into_io)?;
        let status = reply.status().as_u16();
        // Only a reply that was read to its end leaves the connection open for the next request.
        _ = io::copy(&mut reply.into_body().into_reader().take(REPLY_BYTES_MAX), &mut io::sink());
        Ok(status)
    }
}

impl Dispatch for HttpDispatch {
    fn post(&self, post: Post) -> BoxFuture<'static, io::Result<u16>> {
        let dispatch = self.clone();
        Box::pin(async { tokio::task::spawn_blocking(move || dispatch.send(post)).await? })
    }
}

/// The body is read once the connection stands, which is the last moment for the lease check.
struct Fenced<'a> {
    body: &'a [u8],
    may_send: Box<dyn Fn() -> bool + Send>,
}

impl Read for Fenced<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if !(self.may_send)() {
            return Err(io::Error::other("the lease lapsed before the request could leave"));
        }
        self.body.read(buffer)
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::net::TcpListener;

    use super::*;

    fn post(may_send: bool) -> Post {
        let lease = Some(("lease/pubsub/Tür\r\nX: 1".into(), 7));
        Post { body: b"{body}".into(), lease, may_send: Box::new(move || may_send) }
    }

    #[test]
    fn one_connection_serves_all_requests_and_a_lapsed_lease_holds_the_body_back() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let dispatch = HttpDispatch::new(&format!("http://{}/in", listener.local_addr().unwrap()));
        let receiver = std::thread::spawn(move || {
            let (mut stream, mut heard) = (listener.accept().unwrap().0, String::new());
            let mut statuses = ["307 Go\r\nLocation: /elsewhere", "200 OK"].into_iter();
            let mut buffer = [0; 1024];
            while let length @ 1.. = stream.read(&mut buffer).unwrap() {
                heard.push_str(str::from_utf8(&buffer[..length]).unwrap());
                if heard.ends_with("{body}") {
                    let status = statuses.next().unwrap();
                    write!(stream, "HTTP/1.1 {status}\r\nContent-Length: 2\r\n\r\nok").unwrap();
                }
            }
            heard
        });
        assert_eq!([true, true].map(|may| dispatch.send(post(may)).unwrap()), [307, 200]);
        assert!(dispatch.send(post(false)).unwrap_err().to_string().contains("lease lapsed"));
        let heard = receiver.join().unwrap();
        let headers = [
            "POST /in HTTP/1.1\r\n",
            "plantmesh-fencing-token: 7\r\n",
            "plantmesh-lease: lease/pubsub/T%C3%BCr%0D%0AX: 1\r\n",
        ];
        assert_eq!(headers.map(|header| heard.matches(header).count()), [3; 3], "{heard}");
        assert_eq!(heard.matches("{body}").count(), 2);
    }
}
