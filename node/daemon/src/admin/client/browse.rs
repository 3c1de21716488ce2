//! Having the node browse a server.

use std::io::{BufRead, BufReader};

use anyhow::{Context, Result};
use plantmesh_core::plant::catalogue::Request;
use ureq::http::header;

use super::Client;
use crate::admin::browse::{BROWSE, Step};

impl Client {
    pub fn browse(&self, request: &Request) -> Result<impl Iterator<Item = Result<Step>> + use<>> {
        let post = self.agent.post(format!("{}{BROWSE}", self.origin));
        let post = post.header(header::AUTHORIZATION, &self.authorization).config();
        let post = post.timeout_global(None).build();
        let body = self.accepted(post.send_json(request))?.into_body();
        let lines = BufReader::new(body.into_reader()).lines().map_while(Result::ok);
        Ok(lines.map(|line| serde_json::from_str(&line).context("the node's reply broke off")))
    }
}
