//! What the demo shows: a plain scroll of lines, which reads the same in a terminal and in a file.

use std::fmt::Display;
use std::io::{self, Write};
use std::time::Duration;

use anyhow::{Context, Result};
use console::style;
use plantmesh_pubsub::Value;

use super::fleet::NAMES;
use super::stream::Message;
use super::{Summary, Takeover};
use crate::terminal::counted;

const FORCE_BAR_CELLS: f64 = 20.0;
const FORCE_KN_MAX: f64 = 250.0;

#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    Active,
    Standby,
    Starting,
    Dead,
}

#[derive(Clone, Copy)]
pub struct Screen {
    /// Standard output is kept for the JSON summary.
    on_stderr: bool,
}

impl Screen {
    pub fn new(on_stderr: bool) -> Self {
        if on_stderr {
            console::set_colors_enabled(console::colors_enabled_stderr());
        }
        Self { on_stderr }
    }

    pub fn line(self, line: impl Display) -> Result<()> {
        let written = match self.on_stderr {
            true => writeln!(io::stderr(), "{line}"),
            false => writeln!(io::stdout(), "{line}"),
        };
        written.context("cannot show the demo")
    }

    pub fn title(self) -> Result<()> {
        self.line(format_args!(
            "{}: one PLC, three nodes, one stream that survives kill -9. Ctrl-C ends it.\n",
            style("plantmesh demo").bold()
        ))
    }

    pub fn ready(self, part: &str, detail: impl Display) -> Result<()> {
        self.line(format_args!("  {} {:<11} {detail}", style("✓").green(), style(part).bold()))
    }

    pub fn headings(self) -> Result<()> {
        let nodes = NAMES.map(|name| format!("{:<11}", format!("NODE {name}"))).concat();
        let headings =
            format!("{:>7}  {nodes}{:>8} {:>6} {:>6}", "TIME", "SEQUENCE", "Count", "Force");
        self.line(format_args!("\n{}", style(headings).bold()))
    }

    pub fn row(self, time: Duration, roles: [Role; 3], message: &Message) -> Result<()> {
        let roles = roles.map(|role| {
            let word = match role {
                Role::Active => style("● active").green().bold(),
                Role::Standby => style("○ standby").dim(),
                Role::Starting => style("◌ starting").yellow(),
                Role::Dead => style("× killed").red(),
            };
            format!("{word:<11}")
        });
        let values = match message.fields.as_slice() {
            [Value::Int64(count), Value::Double(force)] => {
                let share = (force / FORCE_KN_MAX).clamp(0.0, 1.0);
                let bar = "■".repeat((share * FORCE_BAR_CELLS).round() as usize);
                format!("{count:>6} {force:>6.1} {}", style(bar).cyan())
            }
            _ => style("no good values from the PLC").yellow().to_string(),
        };
        let (seconds, number) = (time.as_secs_f64(), message.sequence_number);
        self.line(format!("{seconds:>6.1}s  {}{number:>8} {values}", roles.concat()).trim_end())
    }

    pub fn kill(self, name: &str, process_id: u32, is_leader: bool) -> Result<()> {
        self.line(format_args!(
            "\n  {} ends node {name}, the active publisher{}.",
            style(format!("kill -9 {process_id}")).red().bold(),
            if is_leader { " and the quorum's leader" } else { "" }
        ))
    }

    pub fn takeover(self, takeover: &Takeover) -> Result<()> {
        let Takeover { from, to, gap_ms, last_sequence_number, first_sequence_number, .. } =
            takeover;
        let wrap =
            if first_sequence_number < last_sequence_number { " (16 bits wrap)" } else { "" };
        self.line(format_args!(
            "  {} The stream is back after a gap of {}.\n  \
             Sequence numbers go from {last_sequence_number} to {first_sequence_number}{wrap}, past \
             all that node {from} had reserved.",
            style(format!("Takeover by node {to}.")).green().bold(),
            style(format!("{gap_ms:.0} ms")).bold(),
        ))
    }

    pub fn summary(self, summary: &Summary) -> Result<()> {
        let mut gaps: Vec<_> = summary.takeovers.iter().map(|takeover| takeover.gap_ms).collect();
        gaps.sort_by(f64::total_cmp);
        let gaps = match gaps.as_slice() {
            [] => String::new(),
            [only] => format!(", with a gap of {only:.0} ms"),
            [shortest, .., longest] => format!(", with gaps of {shortest:.0} to {longest:.0} ms"),
        };
        self.line(format_args!(
            "\n{}{gaps}.\n{} messages, of which {} repeated a number or came out of order.\n\
             To try your own PLC, start with `plantmesh init`.",
            style(counted(summary.takeovers.len(), "takeover")).bold(),
            summary.messages,
            summary.out_of_sequence,
        ))
    }
}
