//! Puts each deployment's outcome in the audit log. Every node derives the same events under the
//! same ids, so the log shows each once, whichever nodes survive.

use std::collections::BTreeMap;
use std::time::Duration;

use plantmesh_mesh::Mesh;
use plantmesh_mesh::host::Mono;

use super::record::shelf;
use super::{Deployment, History};
use crate::audit::{Action, Audit, SYSTEM};
use crate::report::{Outcome, Progress};

/// Acknowledgements that are still on their way can make a sealed deployment look superseded or
/// timed out for a moment.
const SETTLING_TIME: Duration = Duration::from_secs(2);

pub(crate) async fn audit_outcomes(mesh: Mesh, audit: Audit) {
    let (mut changes, clock) = (mesh.documents().watch(&shelf()), mesh.host().clock.clone());
    // When each event is due; never, once it has been noted.
    let mut due: BTreeMap<String, Mono> = BTreeMap::new();
    loop {
        let (now, before) = (clock.now(), std::mem::take(&mut due));
        for (id, patience, action) in events(&mesh, &History::read(&mesh)) {
            let mut time = before.get(&id).copied().unwrap_or(now + patience);
            if time <= now {
                audit.note_once(&id, action);
                time = Mono::NEVER;
            }
            due.insert(id, time);
        }
        tokio::select! {
            biased;
            () = clock.sleep_until(due.values().copied().min().unwrap_or(Mono::NEVER)) => {}
            Ok(()) = changes.changed() => {}
        }
    }
}

/// Each with its id, and how long it must hold to be believed.
fn events(mesh: &Mesh, history: &History) -> Vec<(String, Duration, Action)> {
    let mut events = Vec::new();
    for deployment in &history.0 {
        let mut add = |word: &str, patience, detail: String| {
            let action = Action::new(SYSTEM, format!("deployment-{word}"), detail);
            events.push((format!("deployment/{}/{word}", deployment.id()), patience, action));
        };
        let outcome = deployment.outcome();
        let patience = match outcome {
            Outcome::Applying | Outcome::NoChanges => continue,
            Outcome::Sealed | Outcome::PartiallyFailed => Duration::ZERO,
            Outcome::TimedOut | Outcome::Superseded => SETTLING_TIME,
        };
        let (report, mut detail) = (deployment.report(mesh), title(deployment));
        for (node, progress) in &report.nodes {
            match (progress, report.reasons.get(node)) {
                (Progress::Failed, Some(why)) => detail += &format!("; {node} refused it: {why}"),
                (Progress::Applying, _) if outcome != Outcome::PartiallyFailed => {
                    detail += &format!("; {node} had not applied it");
                }
                _ => {}
            }
        }
        add(&outcome.to_string(), patience, detail);
        if let Some(winner) = history.winner_over(deployment) {
            let (loser, winner) = (title(deployment), title(winner));
            add("lost", SETTLING_TIME, format!("{loser}, lost to the concurrent {winner}"));
        }
    }
    events
}

fn title(deployment: &Deployment) -> String {
    let header = &deployment.header;
    format!("deployment {} of revision {}, by {}", deployment.id(), header.revision, header.author)
}
