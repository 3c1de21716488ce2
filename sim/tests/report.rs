//! The report page, checked against the record that it was made from.

use std::collections::BTreeMap;
use std::sync::LazyLock;
use std::time::Duration;

use plantmesh_core::publishing::{Activity, Role};
use plantmesh_sim::record::*;
use plantmesh_sim::report::html;
use plantmesh_sim::scenario::{Action, Change, Event, Scenario, Target, node_name};

const HOSTILE: &str = r#"</script><script>x="&"</script>"#;

fn seconds(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

/// A real run with a crash, a partition, a deployment and a PLC outage.
static RUN: LazyLock<Record> = LazyLock::new(|| {
    let event = |at, action| Event { at: seconds(at), lasting: Some(seconds(2)), action };
    let events = vec![
        event(1, Action::Crash(vec![Target::Active])),
        event(6, Action::Isolate(vec![Target::Active])),
        event(11, Action::Deploy { node: Target::Active, change: Change::Sampling }),
        event(13, Action::PlcOutage { nodes: vec![Target::All], source: None, silent: false }),
    ];
    let scenario = Scenario { duration: seconds(20), events, ..Scenario::default() };
    plantmesh_sim::run(&scenario, None, 7).unwrap()
});

fn between<'a>(text: &'a str, start: &str, end: &str) -> Vec<&'a str> {
    text.split(start).skip(1).map(|rest| rest.split_once(end).unwrap().0).collect()
}

/// The text of each cell of the tables of this class.
fn rows(page: &str, class: &str) -> Vec<Vec<String>> {
    let text = |cell: &str| cell.split('<').map(|part| part.rsplit('>').next().unwrap()).collect();
    let tables = between(page, &format!("<table class=\"{class}\">"), "</table>");
    let rows = tables.into_iter().flat_map(|table| between(table, "<tr><td>", "</td></tr>"));
    rows.map(|row| row.split("</td><td>").map(text).collect()).collect()
}

fn parse_seconds(text: &str) -> f64 {
    let (number, unit) = text.split_once(' ').unwrap();
    number.parse::<f64>().unwrap() / if unit == "ms" { 1000.0 } else { 1.0 }
}

#[test]
fn the_page_identifies_the_run_and_has_each_part_outside_its_script() {
    let page = html(&RUN);
    let page = page.split("<script>").next().unwrap();
    let ids = ["promises", "chart", "links", "gaps", "deployments", "faults", "repeat"];
    assert_eq!(between(page, "<section id=\"", "\""), ids);
    for fact in [&RUN.trace_hash, &RUN.revision, "run scenario.toml --seed 7", "✓ Passed"] {
        assert!(page.contains(fact), "{fact}");
    }
    let lanes = between(page, "<div class=\"lane node\">", "</div>");
    assert_eq!(lanes.len(), 3);
    for class in ["active", "standby", "down", "leader", "voter", "fault", "applied"] {
        assert!(lanes.concat().contains(&format!("<rect class=\"{class}\"")), "{class}");
    }
    assert!(between(page, "lane stream", "</div>")[0].contains("<rect class=\"bad\""));
    assert_eq!(between(page, "<g data-layer=\"0\">", "</g>")[0].matches("link-cut").count(), 2);
    let faults = Vec::from_iter(rows(page, "faults").into_iter().map(|row| row[2].clone()));
    assert_eq!(faults, ["crash", "partition", "deployment", "PLC outage"]);
    assert_eq!(rows(page, "faults")[3][3], "all");
    let scenario = between(page, "<pre class=\"scenario\">", "</pre>")[0].replace("&quot;", "\"");
    assert_eq!(scenario, plantmesh_sim::scenario::write(&RUN.scenario));
    let deployments = rows(page, "deployments");
    assert_eq!(
        (deployments.len(), &*deployments[0][0], &*deployments[0][3]),
        (1, "11.000 s", "sealed")
    );
    assert_eq!(deployments[0][4].matches("applied after").count(), 3);
}

#[test]
fn the_gaps_in_the_page_are_the_gaps_in_the_record() {
    let (page, stretches) = (html(&RUN), &RUN.streams[0].stretches);
    let gaps = rows(&page, "gaps");
    assert!(RUN.takeovers() >= 2);
    assert_eq!(gaps.len(), stretches.len() - 1);
    assert_eq!(between(&page, "lane stream", "</div>")[0].matches("\"gap\"").count(), gaps.len());
    for (row, pair) in gaps.iter().zip(stretches.windows(2)) {
        let (before, after) = (&pair[0], &pair[1]);
        assert!((parse_seconds(&row[0]) - before.until.as_secs_f64()).abs() < 0.001);
        assert!((parse_seconds(&row[1]) - (after.from - before.until).as_secs_f64()).abs() < 0.01);
        assert!(row[2].starts_with(&before.sender) && row[2].contains(&after.sender));
        assert_eq!(row[3], (after.first - before.last - 1).to_string());
    }
    assert_eq!(gaps[0][4], format!("crash ({})", stretches[0].sender));
}

#[test]
fn a_promise_is_held_broken_or_not_put_to_the_test() {
    let mut record = RUN.clone();
    record.checks = [(Promise::P1, 12), (Promise::P2, 5)].into();
    record.violations = vec![Violation { promise: Promise::P2, at_s: 1.5, detail: "twice".into() }];
    let page = html(&record);
    let promises = rows(&page, "promises");
    assert_eq!(promises.len(), Promise::ALL.len());
    assert_eq!(promises[0][2..], ["✓ Held", "checked 12 times"]);
    assert_eq!(promises[1][2..], ["✗ Broken", "1 violation"]);
    assert_eq!(promises[2][2], "– Not put to the test");
    assert_eq!(rows(&page, "violations"), [["1.500 s", "P2", "twice"]]);
    assert!(page.contains("✗ Failed: 1 promise broken") && !page.contains("Passed"));
}

#[test]
fn a_stream_that_never_resumes_is_pointed_out() {
    let mut record = RUN.clone();
    assert!(!html(&record).contains("silent at the end"));
    record.streams[0].stretches.truncate(1);
    assert!(html(&record).contains("silent at the end"));
}

#[test]
fn a_run_that_recorded_nothing_does_not_pass() {
    let scenario = Scenario { duration: Duration::ZERO, ..Scenario::default() };
    let (nodes, topology, streams, checks) = Default::default();
    let page = html(&Record { scenario, nodes, topology, streams, checks, ..RUN.clone() });
    assert!(page.contains("No verdict") && page.contains("heard nothing") && !page.contains("NaN"));
}

#[test]
fn names_and_texts_stay_text() {
    for nodes in [3, 12] {
        let (mut record, hostile) = (RUN.clone(), || HOSTILE.to_owned());
        record.nodes.resize(nodes, RUN.nodes[0].clone());
        (record.revision, record.trace_hash) = (hostile(), hostile());
        record.scenario.nodes[0] = hostile();
        record.violations.push(Violation { promise: Promise::P1, at_s: 1.0, detail: hostile() });
        for node in &mut record.nodes {
            node.name = hostile();
            let role = Role {
                activity: Activity::Active,
                token: None,
                reason: hostile(),
                cannot_send: false,
                blocked: Default::default(),
            };
            node.roles
                .iter_mut()
                .for_each(|(_, roles)| *roles = [(hostile(), role.clone())].into());
        }
        record.nodes[1].name = "<script>".into();
        for fault in &mut record.faults {
            (fault.nodes, fault.detail) = (vec![hostile(); nodes], hostile());
        }
        record.streams[0].name = hostile();
        record.streams[0].stretches[0].sender = hostile();
        record.streams.push(record.streams[0].clone());
        let report = &mut record.deployments.last_mut().unwrap().report;
        (report.author, report.revision) = (hostile(), "<script>".into());
        report.nodes.insert(hostile(), plantmesh_core::report::Progress::Failed);
        report.reasons.insert(hostile(), hostile());
        let page = html(&record);
        assert_eq!((page.matches("<script").count(), page.matches("</script").count()), (2, 2));
        assert!(page.contains("&lt;/script&gt;&lt;script&gt;x=&quot;&amp;&quot;"));
        assert!(!page.contains(r#"x="&""#));
        let data = between(&page, "id=\"moments\">", "</script>")[0];
        let data = serde_json::from_str::<serde_json::Value>(data).unwrap().to_string();
        assert!(data.contains("&lt;script&gt;") && !data.contains("script>"));
    }
}

#[test]
fn the_page_loads_nothing() {
    let page = html(&RUN);
    for outside in ["://", "src=", "@import", "<link"] {
        assert!(!page.contains(outside), "{outside}");
    }
    for reference in ["href=\"", "href='", "url("] {
        assert!(page.split(reference).skip(1).all(|rest| rest.starts_with('#')), "{reference}");
    }
    assert!(page.contains("default-src 'none'"));
}

#[test]
fn an_hour_of_a_hundred_nodes_and_streams_keeps_every_gap_in_a_small_page() {
    let mut record = RUN.clone();
    let turns = || (0..1200).map(|turn: u64| (turn, seconds(turn * 3), turn as usize % 100));
    record.scenario.duration = seconds(3600);
    record.nodes = Vec::from_iter((0..100).map(|index| {
        let roles = turns().map(|(_, at, active)| {
            let activity = [Activity::Standby, Activity::Active][usize::from(active == index)];
            let reason = format!("{} is active", node_name(active));
            (
                at,
                BTreeMap::from([(
                    "group".into(),
                    Role {
                        activity,
                        token: None,
                        reason,
                        cannot_send: false,
                        blocked: Default::default(),
                    },
                )]),
            )
        });
        NodeRecord { name: node_name(index), roles: roles.collect(), ..RUN.nodes[0].clone() }
    }));
    record.topology = Vec::from_iter(turns().map(|(turn, at, node)| {
        let others = (0..100).filter(|other| *other != node && turn % 4 == 0);
        let mut cut = Vec::from_iter(others.flat_map(|other| [(node, other), (other, node)]));
        cut.sort();
        Topology { at, cut, down: vec![(node + 50) % 100], ..RUN.topology[0].clone() }
    }));
    record.faults = Vec::from_iter(turns().map(|(_, from, node)| FaultRecord {
        nodes: vec![node_name(node)],
        from,
        until: from + seconds(3),
        ..RUN.faults[0].clone()
    }));
    let stretches = Vec::from_iter(turns().map(|(turn, from, node)| {
        let (sender, until, first) = (node_name(node), from + seconds(2), turn * 100);
        Stretch { sender, from, until, first, last: first + 20, bad: Vec::new() }
    }));
    let stream =
        |id| StreamRecord { name: format!("w{id}"), stretches: stretches.clone(), late: 0 };
    record.streams = (0..100).map(stream).collect();
    let page = html(&record);
    assert_eq!(rows(&page, "gaps").len(), 1199);
    assert!(page.contains("100 streams with the same history") && page.contains("w99"));
    assert!(page.contains("class=\"matrix\"") && !page.contains("drawn as one"));
    assert!(page.len() < 6_000_000, "{} bytes", page.len());

    for (id, stream) in (0..).zip(&mut record.streams[..20]) {
        stream.late = id;
    }
    let page = html(&record);
    assert_eq!(rows(&page, "gaps").len(), 20 * 1199);
    let lanes = between(&page, "<div class=\"lane ", "</div>").concat();
    assert!(lanes.contains("drawn as one") && lanes.matches("<rect").count() <= 20_000);
}
