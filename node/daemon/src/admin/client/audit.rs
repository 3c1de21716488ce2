//! The command line's requests for the audit log.

use anyhow::Result;
use plantmesh_core::audit::Event;
use ureq::http::header;

use super::Client;
use crate::admin::audit::{AUDIT, PAGE_EVENTS_MAX};

impl Client {
    /// The newest `limit` events that meet the conditions, oldest first.
    pub fn audit(&self, conditions: &[(&str, String)], limit: usize) -> Result<Vec<Event>> {
        let mut newest_first: Vec<Event> = Vec::new();
        while newest_first.len() < limit {
            let wanted = PAGE_EVENTS_MAX.min(limit - newest_first.len());
            let request = (self.agent.get(format!("{}{AUDIT}", self.origin)))
                .header(header::AUTHORIZATION, &self.authorization)
                .query_pairs(conditions.iter().map(|(name, value)| (name, value)))
                .query_pairs(newest_first.last().map(|oldest| ("before", &oldest.id)))
                .query("limit", wanted.to_string());
            let page: Vec<Event> = self.read(request.call())?;
            let is_last = page.len() < wanted;
            newest_first.extend(page.into_iter().rev());
            if is_last {
                break;
            }
        }
        newest_first.reverse();
        Ok(newest_first)
    }
}
