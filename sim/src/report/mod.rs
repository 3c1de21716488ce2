//! The `--report` page: one HTML file that loads nothing, and reads without its script.

mod chart;
mod deployments;
mod faults;
mod gaps;
mod lane;
mod links;
mod markup;
mod picture;
mod states;
mod summary;

use crate::record::Record;

const POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'";

pub fn html(record: &Record) -> String {
    let (states, streams) = (states::of_nodes(record), gaps::distinct_streams(record));
    let faults = faults::merged(record);
    let body = [
        summary::headline(record, &streams),
        summary::promises(record),
        chart::section(record, &states, &streams, &faults),
        links::section(record, &states),
        gaps::section(&streams, &faults),
        deployments::section(record),
        faults::section(record, &faults),
        summary::repeat(record),
    ];
    format!(
        include_str!("page.html"),
        policy = POLICY,
        seed = record.seed,
        style = include_str!("page.css"),
        patterns = include_str!("patterns.svg"),
        body = body.join("\n"),
        script = include_str!("page.js"),
    )
}
