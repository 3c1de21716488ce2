//! The reply to a browse: lines of JSON, of which the last is `done` or `failed`.

use std::time::Duration;

use futures_util::{Stream, stream};
use plantmesh_core::plant::catalogue::{Catalogue, Request};
use serde::{Deserialize, Serialize};
use tokio::sync::watch;
use tokio::time::timeout;

use crate::adapters::plc::{self, Dialer, Progress};

pub(super) const BROWSE: &str = "/api/browse";
const PROGRESS_INTERVAL: Duration = Duration::from_millis(250);

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Step {
    Progress(Progress),
    Done(Catalogue),
    Failed(String),
}

/// Browses in this process until it is done, or the stream is dropped.
pub fn steps(dialer: Dialer, request: Request) -> impl Stream<Item = Step> {
    let (meter, progress) = watch::channel(Progress::default());
    let task = tokio::spawn(async move { plc::browse(&dialer, &request, meter).await });
    stream::unfold(Some((task, progress)), async |state| {
        let (mut task, progress) = state?;
        let Ok(ended) = timeout(PROGRESS_INTERVAL, &mut task).await else {
            let step = Step::Progress(*progress.borrow());
            return Some((step, Some((task, progress))));
        };
        let ended = ended.unwrap_or_else(|panic| Err(panic.into()));
        Some((ended.map_or_else(|error| Step::Failed(format!("{error:#}")), Step::Done), None))
    })
}
