//! The command line's requests about OPC UA certificates and users.

use anyhow::{Context, Result};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use plantmesh_core::trust::{Entry, OwnCertificate, User};
use ureq::http::Method;

use super::Client;
use super::store::segment_path;
use crate::admin::trust::{
    CellRequest, Changed, DecisionRequest, TRUST, TrustList, USERS, UserName,
};

impl Client {
    pub fn trust_list(&self) -> Result<TrustList> {
        self.get(TRUST)
    }

    /// `verb` is `accept`, `reject` or `forget`.
    pub fn decide_trust(&self, verb: &str, request: &DecisionRequest) -> Result<Changed<Entry>> {
        self.write(Method::POST, &format!("{TRUST}/{verb}"), &serde_json::to_vec(request)?)
    }

    /// `verb` is `make`, `renew` or `switch`.
    pub fn cell_certificate(&self, verb: &str, request: &CellRequest) -> Result<OwnCertificate> {
        self.write(Method::POST, &format!("{TRUST}/client/{verb}"), &serde_json::to_vec(request)?)
    }

    pub fn users(&self) -> Result<Vec<User>> {
        self.get(USERS)
    }

    pub fn add_user(
        &self,
        name: &str,
        roles: &[String],
        password: &[u8],
    ) -> Result<Changed<UserName>> {
        self.write(Method::POST, &format!("{}?{}", user_path(name)?, roles_query(roles)), password)
    }

    /// `PUT` changes the password, and `DELETE` removes the user.
    pub fn change_user(
        &self,
        method: Method,
        name: &str,
        password: &[u8],
    ) -> Result<Changed<UserName>> {
        self.write(method, &user_path(name)?, password)
    }

    pub fn set_roles(&self, name: &str, roles: &[String]) -> Result<Changed<UserName>> {
        self.write(Method::PUT, &format!("{}/roles?{}", user_path(name)?, roles_query(roles)), &[])
    }
}

fn user_path(name: &str) -> Result<String> {
    segment_path(USERS, name).context("the user's name is empty, or too long")
}

fn roles_query(roles: &[String]) -> String {
    format!("roles={}", utf8_percent_encode(&roles.join(","), NON_ALPHANUMERIC))
}
