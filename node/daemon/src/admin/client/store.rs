//! Requests to the shared store, its modes and its secrets.

use std::io::{self, BufRead, BufReader};

use anyhow::{Context, Result, anyhow};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use plantmesh_mesh::secrets::SecretError;
use plantmesh_mesh::store::{KEY_BYTES_MAX, StoreError};
use serde::de::DeserializeOwned;
use ureq::http::{Method, Request, Response, StatusCode, header};

use super::Client;
use crate::admin::FateUnknown;
use crate::admin::store::{
    CAS, CONSISTENCY, ConsistencyReport, Entry, KEYS, KV, KeyRingReport, QUOTAS, QuotaReport,
    QuotaRequest, SECRETS, SecretMatch, SecretName, SecretReport, SwapReply, SwapRequest,
    SwitchRequest, WATCH, Written,
};

impl Client {
    pub fn value(&self, key: &str) -> Result<Vec<u8>> {
        let request = self.request(Method::GET, &key_path(key)?, ())?;
        let mut reply = self.accepted(self.agent.run(request))?;
        reply.body_mut().read_to_vec().map_err(|error| self.no_reply(error))
    }

    pub fn put_value(&self, key: &str, value: &[u8]) -> Result<Written> {
        self.write(Method::PUT, &key_path(key)?, value)
    }

    pub fn delete_value(&self, key: &str) -> Result<Written> {
        self.write(Method::DELETE, &key_path(key)?, &[])
    }

    pub fn swap(&self, request: &SwapRequest) -> Result<SwapReply> {
        let mut reply = self.send_write(Method::POST, CAS, &serde_json::to_vec(request)?)?;
        // A lost swap has a reply of the same form as a won one.
        if reply.status() == StatusCode::CONFLICT {
            *reply.status_mut() = StatusCode::OK;
        }
        self.read(Ok(reply))
    }

    pub fn entries(&self, prefix: &str) -> Result<Vec<Entry>> {
        self.get(&prefix_path(KV, prefix))
    }

    /// The keys that exist, then each change. It ends only with an error.
    pub fn watch(&self, prefix: &str) -> Result<impl Iterator<Item = Result<Entry>>> {
        const ENDED: &str = "the watch has ended, because the node stopped or the token was \
                             revoked; start it again, here or on another node, and it begins \
                             with the keys as they are";
        let lines = self.endless(&prefix_path(WATCH, prefix))?;
        let entries = lines.map(|line| serde_json::from_str(&line).context(ENDED));
        Ok(entries.chain([Err(anyhow!(ENDED))]))
    }

    /// The lines of a reply that lasts for as long as the node runs.
    pub(super) fn endless(&self, path: &str) -> Result<impl Iterator<Item = String> + use<>> {
        let request = self.request(Method::GET, path, ())?;
        let request = self.agent.configure_request(request).timeout_global(None).build();
        let body = self.accepted(self.agent.run(request))?.into_body();
        Ok(BufReader::new(body.into_reader()).lines().map_while(Result::ok))
    }

    pub fn quotas(&self, prefix: Option<&str>) -> Result<Vec<QuotaReport>> {
        self.get(&prefix.map_or(QUOTAS.to_owned(), |prefix| prefix_path(QUOTAS, prefix)))
    }

    pub fn set_quota(&self, request: &QuotaRequest) -> Result<Vec<QuotaReport>> {
        self.write(Method::POST, QUOTAS, &serde_json::to_vec(request)?)
    }

    pub fn consistency(&self) -> Result<ConsistencyReport> {
        self.get(CONSISTENCY)
    }

    pub fn switch(&self, request: &SwitchRequest) -> Result<ConsistencyReport> {
        self.write(Method::POST, CONSISTENCY, &serde_json::to_vec(request)?)
    }

    pub fn secrets(&self) -> Result<Vec<SecretReport>> {
        self.get(SECRETS)
    }

    pub fn set_secret(&self, name: &str, value: &[u8]) -> Result<SecretName> {
        self.write(Method::PUT, &secret_path(name)?, value)
    }

    pub fn check_secret(&self, name: &str, value: &[u8]) -> Result<SecretMatch> {
        self.post(&format!("{}/check", secret_path(name)?), &[], value)
    }

    pub fn delete_secret(&self, name: &str) -> Result<SecretName> {
        self.write(Method::DELETE, &secret_path(name)?, &[])
    }

    pub fn key_ring(&self) -> Result<KeyRingReport> {
        self.get(KEYS)
    }

    pub fn rotate_keys(&self) -> Result<KeyRingReport> {
        self.write(Method::POST, &format!("{KEYS}/rotate"), &[])
    }

    pub(super) fn write<T: DeserializeOwned>(
        &self,
        method: Method,
        path: &str,
        body: &[u8],
    ) -> Result<T> {
        self.read(Ok(self.send_write(method, path, body)?))
    }

    fn send_write(&self, method: Method, path: &str, body: &[u8]) -> Result<Response<ureq::Body>> {
        self.agent.run(self.request(method, path, body)?).map_err(|error| match &error {
            ureq::Error::Io(cause) if cause.kind() == io::ErrorKind::ConnectionRefused => {
                self.no_reply(error)
            }
            _ => anyhow!(FateUnknown(format!(
                "the write was sent, and may or may not take effect (read it back to find out): {}",
                self.no_reply(error)
            ))),
        })
    }

    fn request<B>(&self, method: Method, path: &str, body: B) -> Result<Request<B>> {
        let request = Request::builder().method(method).uri(format!("{}{path}", self.origin));
        Ok(request.header(header::AUTHORIZATION, &self.authorization).body(body)?)
    }
}

fn key_path(key: &str) -> Result<String> {
    segment_path(KV, key).ok_or(StoreError::Key.into())
}

fn secret_path(name: &str) -> Result<String> {
    segment_path(SECRETS, name).ok_or(SecretError::Name.into())
}

/// `None` for a name that a path might not hold, and that the node would refuse in any case.
pub(super) fn segment_path(base: &str, name: &str) -> Option<String> {
    let path = format!("{base}/{}", utf8_percent_encode(name, NON_ALPHANUMERIC));
    (1..=KEY_BYTES_MAX).contains(&name.len()).then_some(path)
}

fn prefix_path(base: &str, prefix: &str) -> String {
    format!("{base}?prefix={}", utf8_percent_encode(prefix, NON_ALPHANUMERIC))
}
