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
    let (mut done, mut others) = (String::new(), String::new());
    let mut count = 0;
    for (name, progress) in &report.nodes {
        let delay = applied.get(name).map(|time| length(time.saturating_sub(*at)));
        let (sign, mut text) = match (progress, delay) {
            (Progress::Failed, _) => ("✗", "refused it".into()),
            (Progress::Applied, Some(delay)) => ("✓", format!("applied after {delay}")),
            (Progress::Applied, None) => ("✓", "applied".into()),
            (_, Some(delay)) => ("…", format!("ran it after {delay}, unconfirmed")),
            (_, None) => ("…", "did not confirm".into()),
        };
        text.extend(report.reasons.get(name).map(|reason| format!(": {reason}")));
        let is_done = *progress == Progress::Applied;
        count += usize::from(is_done);
        *(if is_done { &mut done } else { &mut others }) +=
            &format!("<li>{sign} <b>{}</b> {}</li>", escape(name), escape(&text));
    }
    let list = |items: &str, count: usize, summary: &str| match count {
        0 => String::new(),
        1..=NAMES_OPEN_MAX => format!("<ul>{items}</ul>"),
        _ => markup::folded(
            &format!("{count} of {} nodes {summary}", report.nodes.len()),
            &format!("<ul>{items}</ul>"),
        ),
    };
    list(&done, count, "applied it") + &list(&others, report.nodes.len() - count, "did not")
}
