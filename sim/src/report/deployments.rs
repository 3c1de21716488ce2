//! The table of deployments.

use plantmesh_core::report::Progress;

use super::markup::{self, NAMES_OPEN_MAX, escape, length, moment_link, table, words};
use crate::record::{DeploymentRecord, Record};

/// Without the one that put the plant in place before time zero.
pub fn during_run(record: &Record) -> &[DeploymentRecord] {
    match &record.deployments[..] {
        [first, rest @ ..] if first.at.is_zero() && first.report.revision == record.revision => {
            rest
        }
        all => all,
    }
}

pub fn section(record: &Record) -> String {
    let rows = during_run(record).iter().map(|deployment| {
        let report = &deployment.report;
        [
            moment_link(deployment.at),
            format!("<code>{}</code>", escape(&format!("{:.8}", report.revision))),
            escape(&report.author),
            format!("<strong>{}</strong>", words(report.outcome)),
            progress(deployment),
        ]
    });
    let columns = [
        ("At", 10),
        ("Revision", 10),
        ("From node", 10),
        ("Outcome", 13),
        ("Progress by node", 57),
    ];
    let body = match during_run(record).is_empty() {
        true => "<p>Nothing was deployed during the run.</p>".into(),
        false => format!(
            "<p>A deployment is sealed once every node has applied it. The others were refused by \
             a node (partially failed), passed their deadline (timed out), gave way to a newer \
             one (superseded) or had not ended (applying).</p>{}",
            table("deployments", columns, rows)
        ),
    };
    markup::section("deployments", "Deployments", &body)
}

fn progress(DeploymentRecord { at, report, applied }: &DeploymentRecord) -> String {
    let groups = [
        (Progress::Failed, "✗", "refused it"),
        (Progress::Applying, "…", "did not confirm"),
        (Progress::Applied, "✓", "applied"),
    ];
    let lists = groups.map(|(progress, sign, verb)| {
        let names = report.nodes.iter().filter(|(_, its)| **its == progress);
        let items = Vec::from_iter(names.map(|(name, _)| {
            let mut text = verb.to_owned();
            let time = applied.get(name).filter(|_| progress == Progress::Applied);
            text.extend(time.map(|time| format!(" after {}", length(time.saturating_sub(*at)))));
            text.extend(report.reasons.get(name).map(|reason| format!(": {reason}")));
            format!("<li>{sign} <b>{}</b> {}</li>", escape(name), escape(&text))
        }));
        let list = format!("<ul>{}</ul>", items.concat());
        match items.len() {
            0..=NAMES_OPEN_MAX => list,
            count => {
                markup::folded(&format!("{count} of {} nodes {verb}", report.nodes.len()), &list)
            }
        }
    });
    lists.concat()
}
