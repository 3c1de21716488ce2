//! The command line's side of the admin API.

mod audit;
mod browse;
mod deployments;
mod draft;
mod events;
mod life;
mod security_groups;
mod store;
mod tokens;
mod trust;

use std::io;
use std::net::IpAddr;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use humantime::format_duration;
use plantmesh_core::doctor::Diagnosis;
use plantmesh_core::report::Status;
use serde::de::DeserializeOwned;
use ureq::http::{Request, Response, StatusCode, Uri, header};
use ureq::middleware::MiddlewareNext;

pub use self::events::Events;
use super::{ErrorReply, FateUnknown, INVITATIONS, InvitationReply, STATUS, USER_HEADER};
use crate::cli::not_available;
use crate::commands::enrol::host_name;
use crate::data_dir::DataDir;

/// Longer than a node waits for its quorum, so that the node's own explanation arrives first.
const REPLY_TIMEOUT: Duration = Duration::from_secs(30);
/// Room for a list of the whole store, with every byte escaped.
const REPLY_BYTES_MAX: u64 = 128 << 20;

/// The flags of every command that talks to a running node.
#[derive(Clone, clap::Args)]
#[command(next_help_heading = "Node options")]
pub struct Target {
    /// The node's admin API, such as http://127.0.0.1:7480 [default: from the data directory]
    #[arg(long, global = true, requires = "token")]
    url: Option<Uri>,

    /// A token from `plantmesh token create`, or that node's admin.token
    /// [default: from the data directory]
    #[arg(long, global = true, env = "PLANTMESH_TOKEN", hide_env_values = true)]
    token: Option<String>,
}

impl Target {
    pub fn client(self, dir: Option<PathBuf>) -> Result<Client> {
        match (self.url, self.token) {
            (Some(url), Some(token)) => Client::new(loopback_origin(&url)?, &token, None),
            (_, token) => Client::for_dir(&DataDir::locate(dir)?, token),
        }
    }
}

/// Who runs this command, as USER@HOST.
pub fn user_name() -> String {
    format!("{}@{}", std::env::var("USER").as_deref().unwrap_or("admin"), host_name())
}

/// Without TLS the token travels in clear, so it must not leave this PC.
fn loopback_origin(url: &Uri) -> Result<String> {
    const TUNNEL: &str = "forward the node's admin port with `ssh -L 7480:127.0.0.1:7480 HOST` \
                          and use --url http://127.0.0.1:7480";
    let (Some(authority), None | Some("http" | "https"), "" | "/") =
        (url.authority(), url.scheme_str(), url.path())
    else {
        bail!("--url {url} is not an admin address; write it like http://127.0.0.1:7480");
    };
    if url.scheme_str() == Some("https") {
        return Err(not_available("--url https://", TUNNEL));
    }
    let host = authority.host();
    let ip = host.trim_matches(['[', ']']).parse::<IpAddr>();
    if !(ip.is_ok_and(|ip| ip.is_loopback()) || host.eq_ignore_ascii_case("localhost")) {
        bail!("--url {url} would send the admin token over the network unencrypted; {TUNNEL}");
    }
    Ok(format!("http://{authority}"))
}

#[derive(Clone)]
pub struct Client {
    agent: ureq::Agent,
    origin: String,
    authorization: header::HeaderValue,
    /// Where the address came from, unless it was given as a URL.
    dir: Option<DataDir>,
}

impl Client {
    pub fn for_dir(dir: &DataDir, token: Option<String>) -> Result<Self> {
        let origin = format!("http://{}", dir.settings_in_use()?.admin);
        let token = token.map_or_else(|| dir.admin_token(), Ok)?;
        Self::new(origin, &token, Some(dir.clone()))
    }

    fn new(origin: String, token: &str, dir: Option<DataDir>) -> Result<Self> {
        let authorization = format!("Bearer {}", token.trim())
            .try_into()
            .map_err(|_| anyhow!("the admin token has stray characters; copy it again"))?;
        let user = header::HeaderValue::try_from(user_name())
            .context("the user's name has stray characters; correct the variable USER")?;
        let name_user = move |mut request: Request<ureq::SendBody>, next: MiddlewareNext| {
            request.headers_mut().insert(USER_HEADER, user.clone());
            next.handle(request)
        };
        let agent = ureq::Agent::config_builder()
            .middleware(name_user)
            .proxy(None)
            .max_redirects(0)
            .http_status_as_error(false)
            .timeout_global(Some(REPLY_TIMEOUT))
            .build()
            .new_agent();
        Ok(Self { agent, origin, authorization, dir })
    }

    pub fn status(&self) -> Result<Status> {
        self.get(STATUS)
    }

    pub fn diagnose(&self) -> Result<Diagnosis> {
        self.get(super::DOCTOR)
    }

    pub fn invite(&self, valid_for: Duration) -> Result<InvitationReply> {
        self.post(INVITATIONS, &[("valid-for", &format_duration(valid_for).to_string())], &[])
    }

    fn get<T: DeserializeOwned>(&self, path: &str) -> Result<T> {
        let request = self.agent.get(format!("{}{path}", self.origin));
        self.read(request.header(header::AUTHORIZATION, &self.authorization).call())
    }

    fn post<T: DeserializeOwned>(
        &self,
        path: &str,
        query: &[(&str, &str)],
        body: &[u8],
    ) -> Result<T> {
        let request = self.agent.post(format!("{}{path}", self.origin));
        let request = request.query_pairs(query.iter().copied());
        self.read(request.header(header::AUTHORIZATION, &self.authorization).send(body))
    }

    fn read<T: DeserializeOwned>(
        &self,
        reply: Result<Response<ureq::Body>, ureq::Error>,
    ) -> Result<T> {
        self.parse(self.accepted(reply)?)
    }

    fn parse<T: DeserializeOwned>(&self, reply: Response<ureq::Body>) -> Result<T> {
        let body = reply.into_body().into_with_config().limit(REPLY_BYTES_MAX).read_to_vec();
        serde_json::from_slice(&body.map_err(|error| self.no_reply(error))?).with_context(|| {
            format!(
                "cannot understand the reply from {} (is it another program, or another version \
                 of plantmesh?)",
                self.origin
            )
        })
    }

    fn accepted(
        &self,
        reply: Result<Response<ureq::Body>, ureq::Error>,
    ) -> Result<Response<ureq::Body>> {
        let origin = &self.origin;
        let reply = reply.map_err(|error| self.no_reply(error))?;
        if reply.status().is_success() {
            return Ok(reply);
        }
        if reply.status() == StatusCode::UNAUTHORIZED {
            bail!(
                "the node at {origin} refused the token, which is neither a valid one of \
                 `plantmesh token list` nor the admin.token in that node's data directory; check \
                 --dir, --token and PLANTMESH_TOKEN, and that no other node holds this port"
            );
        }
        match self.parse(reply)? {
            ErrorReply { message, fate_unknown: true } => bail!(FateUnknown(message)),
            ErrorReply { message, .. } => bail!(message),
        }
    }

    fn no_reply(&self, error: ureq::Error) -> anyhow::Error {
        let origin = &self.origin;
        match error {
            ureq::Error::Io(error) if error.kind() == io::ErrorKind::ConnectionRefused => {
                let cure = match &self.dir {
                    Some(dir) => format!("start it with `{}`", dir.command("run")),
                    None => "start it with `plantmesh run`, or check --url".to_owned(),
                };
                anyhow!("the node is not running: nothing listens at {origin}; {cure}")
            }
            ureq::Error::Timeout(_) => anyhow!(
                "the node at {origin} did not answer within {}; check that its process is not \
                 suspended, and look at its log",
                format_duration(REPLY_TIMEOUT)
            ),
            error => anyhow!("no reply from the node at {origin}: {error}; look at its log"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn origin(url: &str) -> Result<String> {
        loopback_origin(&url.parse().unwrap())
    }

    #[test]
    fn a_url_may_be_written_in_the_usual_ways() {
        assert_eq!(origin("http://127.0.0.1:7480/").unwrap(), "http://127.0.0.1:7480");
        assert_eq!(origin("localhost:7480").unwrap(), "http://localhost:7480");
        assert_eq!(origin("http://[::1]:7480").unwrap(), "http://[::1]:7480");
    }

    #[test]
    fn the_token_never_leaves_this_pc_in_clear() {
        assert!(origin("http://192.0.2.7:7480").unwrap_err().to_string().contains("unencrypted"));
        assert!(
            origin("https://127.0.0.1:7480").unwrap_err().to_string().contains("not available")
        );
        assert!(origin("opc.tcp://127.0.0.1:4840").is_err());
    }
}
