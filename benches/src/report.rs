//! Figures, and the tables that show them.

use std::time::Duration;

use comfy_table::{Table, presets};

#[derive(Clone, Copy)]
pub struct Spread {
    pub median: f64,
    pub p99: f64,
    pub worst: f64,
}

impl Spread {
    pub fn of(values: impl IntoIterator<Item = f64>) -> Self {
        let mut values: Vec<_> = values.into_iter().collect();
        values.sort_by(f64::total_cmp);
        let last = values.len().checked_sub(1).expect("nothing was measured");
        Self {
            median: values[last / 2].midpoint(values[last.div_ceil(2)]),
            p99: values[(values.len() * 99).div_ceil(100) - 1],
            worst: values[last],
        }
    }
}

pub fn ms(duration: Duration) -> f64 {
    duration.as_secs_f64() * 1e3
}

pub fn table<const N: usize>(header: [&str; N]) -> Table {
    let mut table = Table::new();
    table.load_preset(presets::ASCII_MARKDOWN).set_header(header);
    table
}

pub fn verdict(is_met: bool) -> &'static str {
    if is_met { "yes" } else { "NO" }
}

/// A ratio is our figure divided by the peer's.
#[derive(Clone, Copy)]
pub enum Target {
    RatioMin(f64),
    RatioMax(f64),
    ValueMax(f64),
    None,
}

/// Our figures beside a peer's.
pub struct Comparison(pub Table);

impl Comparison {
    pub fn with(peer: &str) -> Self {
        Self(table(["", "Measure", "plantmesh", peer, "Ratio", "Target", "Met"]))
    }

    pub fn add(&mut self, id: &str, measure: &str, [ours, theirs]: [f64; 2], target: Target) {
        let ratio = ours / theirs;
        let (target, met) = match target {
            Target::RatioMin(min) => (format!("ratio at least {min}"), verdict(ratio >= min)),
            Target::RatioMax(max) => (format!("ratio at most {max}"), verdict(ratio <= max)),
            Target::ValueMax(max) => (format!("at most {max}"), verdict(ours <= max)),
            Target::None => (String::new(), ""),
        };
        let [ours, theirs] = [ours, theirs].map(figure);
        self.0.add_row([id, measure, &ours, &theirs, &format!("{ratio:.3}"), &target, met]);
    }
}

pub fn figure(value: f64) -> String {
    if value < 100.0 { format!("{value:.2}") } else { format!("{value:.0}") }
}
