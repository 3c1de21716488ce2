//! The links between nodes at one moment. Every moment is drawn here; the script only picks one.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::markup::{self, counted, escape, moment, some_of, violation_time};
use super::picture::{Moment, Picture};
use super::states::{Span, State, in_force, topology_at};
use crate::record::{Record, Topology};

/// Numbers pieces of markup, so that the page holds each only once.
#[derive(Default)]
pub struct Pieces(BTreeMap<String, usize>);

impl Pieces {
    pub fn number(&mut self, piece: String) -> usize {
        let next = self.0.len();
        *self.0.entry(piece).or_insert(next)
    }

    pub fn in_order(&self) -> Vec<&str> {
        let mut pieces = Vec::from_iter(self.0.keys().map(String::as_str));
        pieces.sort_by_cached_key(|piece| self.0[*piece]);
        pieces
    }
}

pub fn section(record: &Record, states: &[Vec<Span<State>>]) -> String {
    let (mut picture, mut pieces) = (Picture::new(&record.nodes), Pieces::default());
    let (chosen, why) = telling_moment(record);
    let mut times = BTreeSet::from([Duration::ZERO]);
    times.extend(record.topology.iter().map(|topology| topology.at));
    let drawn =
        states.iter().flatten().filter(|s| matches!(s.value, State::Active | State::Absent));
    times.extend(drawn.flat_map(|span| [span.from, span.until]));
    let whole = Topology::default();
    let frames = Vec::from_iter(times.into_iter().map(|at| {
        let state = |spans: &Vec<Span<State>>| match in_force(spans, at, |span| span.from)
            .map_or(State::Absent, |span| span.value)
        {
            State::Idle | State::Blocked => State::Standby,
            state => state,
        };
        let topology = topology_at(record, at).unwrap_or(&whole);
        let moment = Moment { topology, states: states.iter().map(state).collect() };
        let layers = [picture.links(&moment), picture.nodes(&moment), caption(record, &moment)];
        (at, layers.map(|layer| pieces.number(layer)))
    }));
    let pieces = pieces.in_order();
    let shown = in_force(&frames, chosen, |(at, _)| *at).map(|(_, layers)| *layers);
    let [links, nodes, caption] = shown.unwrap_or_default().map(|number| pieces[number]);
    let frames = Vec::from_iter(frames.iter().map(|(at, layers)| (at.as_secs_f64(), layers)));
    let data = serde_json::json!({ "frames": frames, "pieces": pieces });
    let body = format!(
        r#"<p class="controls"><button data-step="-1">Previous change</button><input type="range" aria-label="Moment" min="0" max="{}" step="any" value="{}"><button data-step="1">Next change</button></p>
<div class="links">{}<div><h3>At <output>{}{why}</output></h3><dl data-layer="2">{caption}</dl><p class="note">{}</p></div></div>
<script type="application/json" id="moments">{}</script>"#,
        record.scenario.duration.as_secs_f64(),
        chosen.as_secs_f64(),
        picture.frame(&format!(r#"<g data-layer="0">{links}</g><g data-layer="1">{nodes}</g>"#)),
        moment(chosen),
        picture.key(),
        data.to_string().replace('<', "\\u003c"),
    );
    markup::section("links", "Links between nodes", &body)
}

/// The moment that is shown first, and the only one without the script.
fn telling_moment(record: &Record) -> (Duration, &'static str) {
    let harm = |t: &&Topology| t.cut.len() + t.down.len() + t.paused.len();
    let worst = record.topology.iter().rev().filter(|t| harm(t) > 0).max_by_key(harm);
    match (record.violations.first(), worst) {
        (Some(violation), _) => (violation_time(violation), ", the first violation"),
        (None, Some(worst)) => (worst.at, ", when most was cut or down"),
        (None, None) => (Duration::ZERO, ""),
    }
}

fn caption(record: &Record, moment: &Moment) -> String {
    let names = |is_meant: &dyn Fn(usize) -> bool| {
        let nodes = record.nodes.iter().enumerate().filter(|(index, _)| is_meant(*index));
        escape(&some_of(nodes.map(|(_, node)| &node.name), 12, ", "))
    };
    let (topology, in_state) = (moment.topology, |state| names(&|at| moment.states[at] == state));
    let has_joined = |node: &usize| moment.states.get(*node).is_some_and(|s| *s != State::Absent);
    let cut = topology.cut.iter().filter(|(from, to)| has_joined(from) && has_joined(to));
    let one_way = cut.clone().filter(|(from, to)| !moment.is_cut(*to, *from)).count();
    let links = |count| if count == 0 { String::new() } else { counted(count, "link") };
    let facts = [
        ("Active", in_state(State::Active)),
        ("Raft leader", names(&|index| topology.leader == Some(index))),
        ("Voters", names(&|index| topology.voters.contains(&index))),
        ("Down", in_state(State::Down)),
        ("Frozen", in_state(State::Frozen)),
        ("Cut both ways", links((cut.count() - one_way) / 2)),
        ("Cut one way", links(one_way)),
    ];
    let fact = |(name, value): (&str, String)| {
        format!("<dt>{name}</dt><dd>{}</dd>", if value.is_empty() { "none" } else { &value })
    };
    facts.map(fact).concat()
}
