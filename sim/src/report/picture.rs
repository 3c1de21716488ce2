//! Draws the mesh: a ring for a few nodes, a matrix for many.

use std::f64::consts::TAU;

use super::links::Pieces;
use super::markup::escape;
use super::states::State;
use crate::record::{NodeRecord, Topology};

const RING_NODES_MAX: usize = 8;
const RING_RADIUS: f64 = 125.0;
const NODE_RADIUS: f64 = 17.0;
/// The side of one square of the matrix.
const CELL: usize = 12;
/// The room for names, left of the matrix and above it.
const MARGIN: usize = 90;

pub struct Moment<'a> {
    pub topology: &'a Topology,
    pub states: Vec<State>,
}

impl Moment<'_> {
    /// The cuts are sorted.
    pub fn is_cut(&self, from: usize, to: usize) -> bool {
        self.topology.cut.binary_search(&(from, to)).is_ok()
    }

    fn office(&self, node: usize) -> Option<&'static str> {
        let is_voter = self.topology.voters.contains(&node);
        if self.topology.leader == Some(node) { Some("L") } else { is_voter.then_some("V") }
    }
}

pub struct Picture {
    /// Shortened and escaped.
    names: Vec<String>,
    /// The matrix's rows. A partition has few different ones.
    rows: Pieces,
    /// The latest cuts and their matrix, since most moments leave them as they were.
    latest: (Vec<(usize, usize)>, String),
}

impl Picture {
    pub fn new(nodes: &[NodeRecord]) -> Picture {
        let name = |node: &NodeRecord| match node.name.chars().count() {
            ..=12 => escape(&node.name),
            count => escape(&format!("…{}", String::from_iter(node.name.chars().skip(count - 11)))),
        };
        let names = nodes.iter().map(name).collect();
        Picture { names, rows: Pieces::default(), latest: Default::default() }
    }

    fn is_ring(&self) -> bool {
        self.names.len() <= RING_NODES_MAX
    }

    pub fn key(&self) -> &'static str {
        match self.is_ring() {
            true => {
                "A solid line is a working link, and a dashed one is cut. An arrow shows the only \
                 direction that still works. Nodes are filled as in the chart when they are \
                 active, frozen or down. L marks the Raft leader, and V the other voters."
            }
            false => {
                "Each square is the link from the node on its left to the node above it. It is \
                 dark when cut both ways, and striped when cut in this direction only. The row \
                 and column of a node that is down or frozen are filled as in the chart. On \
                 the right, A marks an active node, L the Raft leader, and V the other voters."
            }
        }
    }

    /// The whole picture around `layers`. Call it last, since it holds the rows that they use.
    pub fn frame(&self, layers: &str) -> String {
        let label = r#"role="img" aria-label="The links between the nodes""#;
        if self.is_ring() {
            return format!(
                r#"<svg class="ring" {label} viewBox="-235 -175 470 350">{layers}</svg>"#
            );
        }
        let rows = self.rows.in_order().into_iter().enumerate();
        let rows = String::from_iter(rows.map(|(id, row)| format!(r#"<g id="r{id}">{row}</g>"#)));
        let side = self.names.len() * CELL;
        let names = String::from_iter(self.names.iter().enumerate().map(|(index, name)| {
            let (at, middle) = (index * CELL, index * CELL + 9);
            format!(
                r#"<text x="-4" y="{middle}" text-anchor="end">{name}</text><text transform="rotate(-90)" x="4" y="{middle}">{name}</text><path class="grid" d="M0 {at}h{side}M{at} 0v{side}"/>"#
            )
        }));
        let longest = self.names.iter().map(|name| name.chars().count()).max().unwrap_or(0);
        let margin = MARGIN.min(longest * 7 + 8);
        let (width, height) = (side + margin + 28, side + margin + 2);
        format!(
            r#"<svg class="matrix" {label} width="{}" viewBox="-{margin} -{margin} {width} {height}"><defs>{rows}</defs>{layers}{names}<path class="grid" d="M0 {side}h{side}V0M0 0L{side} {side}"/></svg>"#,
            width * 5 / 4
        )
    }

    pub fn links(&mut self, moment: &Moment) -> String {
        if self.is_ring() {
            return self.ring_links(moment);
        }
        if self.latest.0 != moment.topology.cut {
            self.latest = (moment.topology.cut.clone(), self.matrix_links(moment));
        }
        self.latest.1.clone()
    }

    pub fn nodes(&self, moment: &Moment) -> String {
        let draw = if self.is_ring() { Picture::ring_node } else { Picture::matrix_node };
        (0..self.names.len()).map(|node| draw(self, moment, node)).collect()
    }

    fn place(&self, node: usize, radius: f64) -> (f64, f64) {
        let (sin, cos) = (TAU * node as f64 / self.names.len() as f64).sin_cos();
        (radius * sin, -radius * cos)
    }

    fn ring_links(&self, moment: &Moment) -> String {
        let present = (0..self.names.len()).filter(|node| moment.states[*node] != State::Absent);
        let pairs = present.clone().flat_map(|a| present.clone().map(move |b| (a, b)));
        let lines = pairs.filter(|(a, b)| a < b).map(|(a, b)| {
            let is_down = [a, b].iter().any(|node| moment.states[*node] == State::Down);
            let (class, from, to) = match (moment.is_cut(a, b), moment.is_cut(b, a)) {
                (true, true) => ("link-cut", a, b),
                (true, false) => ("link-one-way", b, a),
                (false, true) => ("link-one-way", a, b),
                (false, false) => (if is_down { "link-unused" } else { "link-up" }, a, b),
            };
            let ((x1, y1), (x2, y2)) = (self.place(from, RING_RADIUS), self.place(to, RING_RADIUS));
            let inset = (NODE_RADIUS + 4.0) / (x2 - x1).hypot(y2 - y1);
            let (dx, dy) = ((x2 - x1) * inset, (y2 - y1) * inset);
            let (x1, y1, x2, y2) = (x1 + dx, y1 + dy, x2 - dx, y2 - dy);
            format!("<path class='{class}' d='M{x1:.0} {y1:.0}L{x2:.0} {y2:.0}'/>")
        });
        lines.collect()
    }

    fn ring_node(&self, moment: &Moment, node: usize) -> String {
        let class = match moment.states[node] {
            State::Absent => return String::new(),
            state => state.name(),
        };
        let (x, y) = self.place(node, RING_RADIUS);
        let (name_x, name_y) = self.place(node, RING_RADIUS + NODE_RADIUS + 12.0);
        let anchor = match name_x.round() as i32 {
            ..0 => "end",
            0 => "middle",
            1.. => "start",
        };
        format!(
            "<circle class='{class}' cx='{x:.0}' cy='{y:.0}' r='{NODE_RADIUS}'/><text class='office on-{class}' x='{x:.0}' y='{y:.0}'>{}</text><text x='{name_x:.0}' y='{name_y:.0}' text-anchor='{anchor}'>{}</text>",
            moment.office(node).unwrap_or_default(),
            self.names[node]
        )
    }

    fn matrix_links(&mut self, moment: &Moment) -> String {
        let rows = moment.topology.cut.chunk_by(|a, b| a.0 == b.0).map(|cuts| {
            let is_mutual = |(from, to): &(usize, usize)| moment.is_cut(*to, *from);
            let runs = cuts.chunk_by(|a, b| a.1 + 1 == b.1 && is_mutual(a) == is_mutual(b));
            let row = runs.map(|run| {
                let class = if is_mutual(&run[0]) { "cell-cut" } else { "cell-one-way" };
                let (x, width) = (run[0].1 * CELL, run.len() * CELL);
                format!("<rect class='{class}' x='{x}' width='{width}' height='{CELL}'/>")
            });
            format!("<use href='#r{}' y='{}'/>", self.rows.number(row.collect()), cuts[0].0 * CELL)
        });
        rows.collect()
    }

    fn matrix_node(&self, moment: &Moment, node: usize) -> String {
        let (at, side, state) = (node * CELL, self.names.len() * CELL, moment.states[node]);
        let mut shapes = String::new();
        if matches!(state, State::Down | State::Frozen | State::Absent) {
            shapes += &format!(
                "<path class='{}' d='M0 {at}h{side}v{CELL}H0zM{at} 0h{CELL}v{side}h-{CELL}z'/>",
                state.name()
            );
        }
        let letters = [(state == State::Active).then_some("A"), moment.office(node)];
        let letters = Vec::from_iter(letters.into_iter().flatten()).join(" ");
        if !letters.is_empty() {
            shapes +=
                &format!("<text class='letters' x='{}' y='{}'>{letters}</text>", side + 4, at + 9);
        }
        shapes
    }
}
