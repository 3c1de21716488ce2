//! The streams as a subscriber saw them, and every gap in them.

use std::collections::BTreeMap;
use std::time::Duration;

use super::faults::fault_text;
use super::markup::{self, counted, escape, length, moment, moment_link, some_of, table};
use crate::record::{FaultRecord, Record, StreamRecord, Stretch};

/// Stands for every stream with the same history, as the writers of one group tend to have.
pub struct Stream<'a> {
    pub record: &'a StreamRecord,
    names: Vec<&'a str>,
    /// Its last message, if the next was overdue when the run ended.
    pub silent_from: Option<Duration>,
}

pub struct Gap<'a> {
    before: &'a Stretch,
    after: &'a Stretch,
}

impl Stream<'_> {
    pub fn name(&self) -> String {
        some_of(&self.names, 1, " ")
    }

    pub fn gaps(&self) -> impl Iterator<Item = Gap<'_>> {
        self.record.stretches.windows(2).map(|pair| Gap { before: &pair[0], after: &pair[1] })
    }
}

impl Gap<'_> {
    pub fn span(&self) -> (Duration, Duration) {
        (self.before.until, self.after.from)
    }

    pub fn length(&self) -> Duration {
        self.after.from.saturating_sub(self.before.until)
    }

    pub fn skipped(&self) -> u64 {
        self.after.first.saturating_sub(self.before.last + 1)
    }

    pub fn senders(&self) -> String {
        match (&self.before.sender, &self.after.sender) {
            (from, to) if from == to => format!("{from} resumed"),
            (from, to) => format!("{from} → {to}"),
        }
    }
}

pub fn distinct_streams(record: &Record) -> Vec<Stream<'_>> {
    let (mut streams, mut indexes) = (Vec::new(), BTreeMap::new());
    for stream in &record.streams {
        let origin = stream.stretches.first().map_or(0, |stretch| stretch.first);
        let history = stream.stretches.iter().map(|s| {
            let numbers = [s.first, s.last].map(|number| number.wrapping_sub(origin));
            (&s.sender, s.from, s.until, numbers, &s.bad)
        });
        let index = *indexes.entry((Vec::from_iter(history), stream.late)).or_insert_with(|| {
            let silent_from = silent_from(record, stream);
            streams.push(Stream { record: stream, names: Vec::new(), silent_from });
            streams.len() - 1
        });
        streams[index].names.push(&stream.name);
    }
    streams
}

fn silent_from(record: &Record, stream: &StreamRecord) -> Option<Duration> {
    let mut several = stream.stretches.iter().rev().filter(|s| s.last > s.first);
    let interval = several.next().map_or(record.scenario.interval, |s| {
        (s.until - s.from).div_f64((s.last - s.first) as f64)
    });
    let last = stream.stretches.last().map_or(Duration::ZERO, |stretch| stretch.until);
    (last + interval * 2 < record.scenario.duration).then_some(last)
}

pub fn section(streams: &[Stream], faults: &[FaultRecord]) -> String {
    let mut body = String::from(
        "<p>A gap lasts from one message to the next, so it includes one publishing interval. \
         After a takeover the successor skips the sequence numbers that its predecessor had \
         reserved: they do not count lost messages.</p>",
    );
    if streams.is_empty() {
        body = "<p>The subscriber heard nothing.</p>".into();
    }
    for stream in streams {
        body += &format!("<h3>{}</h3><p>{}</p>", escape(&stream.name()), overview(stream));
        if let [_, _, ..] = stream.names[..] {
            let summary = format!("{} streams with the same history", stream.names.len());
            body += &markup::folded(&summary, &escape(&stream.names.join("; ")));
        }
        if stream.gaps().next().is_some() {
            body += &gap_table(stream, faults);
        }
    }
    markup::section("gaps", "What the subscriber saw", &body)
}

fn overview(stream: &Stream) -> String {
    let stretches = &stream.record.stretches;
    let messages: u64 = stretches.iter().map(|stretch| stretch.last - stretch.first + 1).sum();
    let mut text = format!(
        "{}, {} and {}.",
        counted(messages, "message"),
        counted(stream.record.takeovers(), "takeover"),
        counted(stream.gaps().count(), "gap")
    );
    let longest = stream.gaps().map(|gap| gap.length()).max();
    if let Some(longest) = longest.filter(|_| stretches.len() > 2) {
        let total = length(stream.gaps().map(|gap| gap.length()).sum());
        text +=
            &format!(" The longest gap was {}, and together they lasted {total}.", length(longest));
    }
    let bad = stretches.iter().flat_map(|stretch| &stretch.bad);
    if let spans @ 1.. = bad.clone().count() {
        let total = length(bad.map(|(from, until)| *until - *from).sum());
        text += &format!(" Values were Bad in {}, for {total} in all.", counted(spans, "span"));
    }
    if let late @ 1.. = stream.record.late {
        text += &format!(" It dropped {} that a frozen node sent late.", counted(late, "message"));
    }
    if let Some(from) = stream.silent_from {
        text += &format!(" <strong>It was silent from {} to the end.</strong>", moment(from));
        text += " Either a fault stopped it or a deployment removed it.";
    }
    text
}

fn gap_table(stream: &Stream, faults: &[FaultRecord]) -> String {
    let (mut coming, mut in_force) = (faults.iter().peekable(), Vec::<&FaultRecord>::new());
    let rows = stream.gaps().map(|gap| {
        let (from, until) = gap.span();
        in_force.extend(std::iter::from_fn(|| coming.next_if(|fault| fault.from <= until)));
        in_force.retain(|fault| fault.until >= from);
        // The likeliest cause comes first: the nearest fault of the node that fell silent.
        let spares = |f: &FaultRecord| !f.nodes.is_empty() && !f.nodes.contains(&gap.before.sender);
        in_force.sort_by_key(|f| (spares(f), f.from.abs_diff(from)));
        let faults = some_of(in_force.iter().map(|fault| fault_text(fault)), 5, "; ");
        [
            moment_link(from),
            length(gap.length()),
            escape(&gap.senders()),
            gap.skipped().to_string(),
            if faults.is_empty() { "none".into() } else { escape(&faults) },
        ]
    });
    let columns = [
        ("From", 10),
        ("Length", 9),
        ("Sender", 15),
        ("Numbers skipped", 14),
        ("Faults in force", 52),
    ];
    table("gaps", columns, rows)
}
