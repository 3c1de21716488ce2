//! The command line's requests about admin tokens.

use anyhow::Result;
use plantmesh_core::tokens::{Token, TokenError};
use ureq::http::Method;

use super::Client;
use super::store::segment_path;
use crate::admin::tokens::{CreateRequest, Created, Revoked, TOKENS};

impl Client {
    pub fn tokens(&self) -> Result<Vec<Token>> {
        self.get(TOKENS)
    }

    pub fn create_token(&self, request: &CreateRequest) -> Result<Created> {
        self.write(Method::POST, TOKENS, &serde_json::to_vec(request)?)
    }

    pub fn revoke_token(&self, name: &str) -> Result<Revoked> {
        self.write(Method::DELETE, &segment_path(TOKENS, name).ok_or(TokenError::Name)?, &[])
    }
}
