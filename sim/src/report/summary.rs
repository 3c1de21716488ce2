//! The verdicts, and what identifies the run.

use super::gaps::Stream;
use super::markup::{
    self, counted, escape, length, moment_link, some_of, table, violation_time, words,
};
use crate::record::{Promise, Record};

const VERSION: &str = env!("CARGO_PKG_VERSION");
const SCENARIO_LINES_OPEN_MAX: usize = 40;

#[derive(Clone, Copy, PartialEq)]
enum Verdict {
    Held,
    Broken,
    Untested,
}

fn checks(record: &Record, promise: Promise) -> u64 {
    record.checks.get(&promise).copied().unwrap_or(0)
}

fn verdict(record: &Record, promise: Promise) -> Verdict {
    if record.violations.iter().any(|violation| violation.promise == promise) {
        Verdict::Broken
    } else if checks(record, promise) > 0 {
        Verdict::Held
    } else {
        Verdict::Untested
    }
}

pub fn headline(record: &Record, streams: &[Stream]) -> String {
    let count = |wanted| Promise::ALL.iter().filter(|p| verdict(record, **p) == wanted).count();
    let held = count(Verdict::Held);
    let untested = match count(Verdict::Untested) {
        0 => String::new(),
        1 => ", and 1 was not put to the test".into(),
        several => format!(", and {several} were not put to the test"),
    };
    let (class, headline) = match count(Verdict::Broken) {
        0 if held == 0 => ("untested", "No verdict: nothing was put to the test".into()),
        0 => ("held", "✓ Passed: no promise was broken".into()),
        broken => ("broken", format!("✗ Failed: {} broken", counted(broken, "promise"))),
    };
    let longest = streams.iter().flat_map(Stream::gaps).map(|gap| gap.length()).max();
    let mut gaps = longest.map_or("no gap".into(), |l| format!("a longest gap of {}", length(l)));
    if let several @ 2.. = record.streams.len() {
        gaps += &format!(", over {several} streams");
    }
    if streams.iter().any(|stream| stream.silent_from.is_some()) {
        gaps += r##"; <a href="#gaps">a stream was silent at the end</a>"##;
    }
    let (scenario, promises) = (&record.scenario, Promise::ALL.len());
    let names = some_of(record.nodes.iter().map(|node| &node.name), 10, ", ");
    let code = |text: &str| format!("<code>{}</code>", escape(text));
    let facts = [
        ("plantmesh", VERSION.into()),
        ("Seed", record.seed.to_string()),
        ("Simulated time", format!("{} s", scenario.duration.as_secs_f64())),
        ("Timing", format!("{}, leases last {}", scenario.timing, length(scenario.timing.ttl()))),
        ("Nodes", format!("{}: {}", record.nodes.len(), escape(&names))),
        ("Plant revision", code(&record.revision)),
        ("Trace hash", code(&record.trace_hash)),
        ("To repeat", code(&command(record))),
    ];
    let facts = facts.map(|(name, value)| format!("<dt>{name}</dt><dd>{value}</dd>")).concat();
    format!(
        r#"<header><h1>plantmesh simulation report</h1>
<div class="headline {class}"><strong>{headline}</strong>
<p>{held} of {promises} promises held{untested}. The subscriber saw {} and {gaps}.</p></div>
<dl>{facts}</dl></header>"#,
        counted(record.takeovers(), "takeover"),
    )
}

pub fn promises(record: &Record) -> String {
    let rows = Promise::ALL.iter().map(|&promise| {
        let violations = record.violations.iter().filter(|v| v.promise == promise).count();
        let (class, verdict, evidence) = match verdict(record, promise) {
            Verdict::Held => {
                ("held", "✓ Held", format!("checked {}", counted(checks(record, promise), "time")))
            }
            Verdict::Broken => ("broken", "✗ Broken", counted(violations, "violation")),
            Verdict::Untested => ("untested", "– Not put to the test", String::new()),
        };
        let verdict = format!(r#"<strong class="{class}">{verdict}</strong>"#);
        [words(promise), escape(promise.statement()), verdict, evidence]
    });
    let columns = [("Promise", 9), ("What it says", 55), ("Verdict", 18), ("Evidence", 18)];
    let mut body = table("promises", columns, rows);
    if !record.violations.is_empty() {
        let rows = record.violations.iter().map(|violation| {
            let at = moment_link(violation_time(violation));
            [at, words(violation.promise), escape(&violation.detail)]
        });
        body += "<h3>Violations</h3>";
        body += &table("violations", [("At", 10), ("Promise", 10), ("What happened", 80)], rows);
    }
    markup::section("promises", "Promises", &body)
}

fn command(record: &Record) -> String {
    let is_drawn = record.scenario == crate::draw(record.seed, None);
    let built_in = crate::plant::built_in(&record.scenario);
    let is_built_in = built_in.is_ok_and(|plant| plant.revision() == record.revision);
    format!(
        "plantmesh-sim run{}{} --seed {}",
        if is_drawn { "" } else { " scenario.toml" },
        if is_built_in { "" } else { " --plant plant.toml" },
        record.seed
    )
}

pub fn repeat(record: &Record) -> String {
    let text = crate::scenario::write(&record.scenario);
    let mut scenario = format!("<pre class=\"scenario\">{}</pre>", escape(&text));
    if let lines @ SCENARIO_LINES_OPEN_MAX.. = text.lines().count() {
        scenario = markup::folded(&counted(lines, "line"), &scenario);
    }
    let body = format!(
        "<p>The run used plantmesh's own code with a simulated network, disks, clocks and PLCs, \
         so it says nothing about the speed of real hardware. With the same build of version \
         {VERSION} and the same plant revision, this command gives the same trace hash:</p>\
         <pre>{}</pre><h3>scenario.toml</h3>{scenario}",
        command(record),
    );
    markup::section("repeat", "Repeating this run", &body)
}
