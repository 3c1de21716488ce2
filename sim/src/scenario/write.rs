//! From a scenario to a file that reads back as the same scenario.

use std::time::Duration;

use plantmesh_core::plant::Spelled;

use super::words::{CHANGES, MODES, OPERATIONS, REPAIRS, ROLES, word};
use super::{Action, Event, Links, Operation, Scenario, Target, node_name};

/// The longest duration that the reader takes.
const SPAN_CHARS_MAX: usize = 20;
/// Up to this many nodes are listed even if they have the usual names.
const NAMES_LISTED_MAX: usize = 7;

/// A key and its value as TOML, or `None` to leave the key out.
type Line = (&'static str, Option<String>);

/// Leaves out most of what has its default value.
pub fn write(scenario: &Scenario) -> String {
    let (default, nodes) = (Scenario::default(), &scenario.nodes);
    let (pubsub, plain) = (scenario.pubsub, default.pubsub);
    let is_counted = nodes.len() > NAMES_LISTED_MAX
        && nodes.iter().enumerate().all(|(index, name)| *name == node_name(index));
    let nodes =
        if is_counted { nodes.len().to_string() } else { list(nodes.iter().map(|n| text(n))) };
    let mut blocks = vec![assignments(vec![
        ("seed", scenario.seed.map(|seed| seed.to_string())),
        ("nodes", Some(nodes)),
        ("duration", Some(span(scenario.duration))),
        ("timing", changed(scenario.timing, default.timing, |timing| text(&timing.to_string()))),
        ("interval", changed(scenario.interval, default.interval, span)),
        ("redundancy", changed(pubsub.redundancy, plain.redundancy, |it| text(it.spelling()))),
        ("lease", changed(pubsub.lease, plain.lease, |it| text(it.spelling()))),
        ("security", changed(pubsub.security, plain.security, |it| text(it.name()))),
        ("subscriber", pubsub.has_subscriber.then(|| "true".into())),
        ("disk-sync", changed(scenario.disk_sync, default.disk_sync, span)),
    ])];
    if scenario.network != default.network {
        blocks.push([vec!["[network]".into()], links(scenario.network, default.network)].concat());
    }
    for Event { at, lasting, action } in &scenario.events {
        let lines = [
            vec![("at", Some(span(*at)))],
            action_lines(action, scenario.network),
            vec![("for", lasting.map(span))],
        ];
        blocks.push([vec!["[[event]]".into()], assignments(lines.concat())].concat());
    }
    blocks.iter().map(|block| block.join("\n") + "\n").collect::<Vec<_>>().join("\n")
}

fn action_lines(action: &Action, network: Links) -> Vec<Line> {
    let on = |key, nodes: &[Target]| (key, Some(targets(nodes)));
    let switch = |key, is_on: bool| (key, is_on.then(|| "true".to_owned()));
    match action {
        Action::Isolate(nodes) => vec![on("isolate", nodes)],
        Action::Cut { from, to } => vec![on("cut", from), on("to", to)],
        Action::Bridge(node) => vec![("bridge", Some(target(node)))],
        Action::Network(rough) => {
            vec![("network", Some(format!("{{ {} }}", links(*rough, network).join(", "))))]
        }
        Action::Heal => vec![switch("heal", true)],
        Action::Crash(nodes) => vec![on("crash", nodes)],
        Action::Stop(nodes) => vec![on("stop", nodes)],
        Action::PowerOff { nodes, tear } => vec![on("power-off", nodes), switch("tear", *tear)],
        Action::PowerOn(nodes) => vec![on("power-on", nodes)],
        Action::Pause { nodes, before_send } => {
            vec![on("pause", nodes), switch("before-send", *before_send)]
        }
        Action::SlowDisk { nodes, sync } => {
            vec![on("slow-disk", nodes), ("sync", Some(span(*sync)))]
        }
        Action::FullDisk(nodes) => vec![on("full-disk", nodes)],
        Action::Drift { nodes, rate } => vec![on("drift", nodes), ("rate", Some(number(*rate)))],
        Action::ClockJump { nodes, seconds } => {
            let sign = if *seconds < 0 { "-" } else { "" };
            let by = format!("{sign}{}s", seconds.unsigned_abs());
            vec![on("clock-jump", nodes), ("by", Some(text(&by)))]
        }
        Action::PlcOutage { nodes, source, silent } => vec![
            on("plc-outage", nodes),
            ("source", source.as_deref().map(text)),
            switch("silent", *silent),
        ],
        Action::OutputOutage(nodes) => vec![on("output-outage", nodes)],
        Action::InputOutage(nodes) => vec![on("input-outage", nodes)],
        Action::DispatchOutage(nodes) => vec![on("dispatch-outage", nodes)],
        Action::Tamper(nodes) => vec![on("tamper", nodes)],
        Action::Garble(nodes) => vec![on("garble", nodes)],
        Action::Join { name, witness } => {
            vec![("join", Some(text(name))), switch("witness", *witness)]
        }
        Action::Operate { node, operation: Operation::Switch { to, force } } => {
            vec![
                ("switch", Some(target(node))),
                ("mode", Some(text(word(&MODES, to)))),
                switch("force", *force),
            ]
        }
        Action::Operate { node, operation } => {
            vec![(word(&OPERATIONS, operation), Some(target(node)))]
        }
        Action::Deploy { node, change } => {
            vec![("deploy", Some(target(node))), ("change", Some(text(word(&CHANGES, change))))]
        }
        Action::RepairMajority | Action::RepairAll => {
            vec![("repair", Some(text(word(&REPAIRS, action))))]
        }
    }
}

fn links(links: Links, base: Links) -> Vec<String> {
    assignments(vec![
        ("latency", changed(links.latency, base.latency, span)),
        ("jitter", changed(links.jitter, base.jitter, span)),
        ("loss", changed(links.loss, base.loss, number)),
        ("duplication", changed(links.duplication, base.duplication, number)),
        ("reordering", changed(links.reordering, base.reordering, number)),
    ])
}

fn assignments(lines: Vec<Line>) -> Vec<String> {
    lines.into_iter().filter_map(|(key, value)| Some(format!("{key} = {}", value?))).collect()
}

fn changed<T: PartialEq>(value: T, default: T, show: impl Fn(T) -> String) -> Option<String> {
    (value != default).then(|| show(value))
}

fn targets(targets: &[Target]) -> String {
    match targets {
        [one] => target(one),
        _ => list(targets.iter().map(target)),
    }
}

fn target(target: &Target) -> String {
    match target {
        Target::Node(name) => text(name),
        role => text(word(&ROLES, role)),
    }
}

fn list(items: impl Iterator<Item = String>) -> String {
    format!("[{}]", items.collect::<Vec<_>>().join(", "))
}

fn span(span: Duration) -> String {
    let words = humantime::format_duration(span).to_string();
    text(&if words.len() <= SPAN_CHARS_MAX { words } else { format!("{}ns", span.as_nanos()) })
}

fn number(number: f64) -> String {
    toml::Value::from(number).to_string()
}

fn text(text: &str) -> String {
    toml::Value::from(text).to_string()
}
