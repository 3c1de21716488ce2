//! A node's admin API, as a plant's own program uses it.

use std::fs;

use serde_json::Value;

use crate::Node;

/// For a node on this PC's loopback.
pub struct Api {
    agent: ureq::Agent,
    origin: String,
    pub token: String,
}

#[derive(Debug)]
pub struct Reply {
    pub status: u16,
    pub body: Vec<u8>,
}

impl Api {
    pub fn of(node: &Node) -> Self {
        let config = ureq::Agent::config_builder().http_status_as_error(false).proxy(None);
        Self {
            agent: config.build().new_agent(),
            origin: format!("http://{}", node.admin),
            token: fs::read_to_string(node.dir.join("admin.token")).unwrap().trim().to_owned(),
        }
    }

    #[track_caller]
    pub fn ask(&self, method: &str, path: &str, body: impl AsRef<[u8]>) -> Reply {
        let mut response = self.open(method, path, body);
        let body = response.body_mut().read_to_vec().unwrap();
        Reply { status: response.status().as_u16(), body }
    }

    /// Leaves the body unread.
    #[track_caller]
    pub fn open(
        &self,
        method: &str,
        path: &str,
        body: impl AsRef<[u8]>,
    ) -> ureq::http::Response<ureq::Body> {
        let request = ureq::http::Request::builder()
            .method(method)
            .uri(format!("{}{path}", self.origin))
            .header("Authorization", format!("Bearer {}", self.token));
        self.agent.run(request.body(body.as_ref()).unwrap()).unwrap()
    }
}

impl Reply {
    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.body).unwrap()
    }
}
