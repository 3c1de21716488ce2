//! P1 and P2, judged from the sequence numbers on the wire.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use crate::{Findings, Promise};

/// Subscribers drop a number that is further ahead than this.
const STEP_MAX: i16 = 16_384;

/// One sequence counter on the wire.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Counter {
    Writer { publisher: String, id: u16 },
    Group { publisher: String, id: u16 },
}

impl fmt::Display for Counter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Counter::Writer { publisher, id } => write!(f, "publisher {publisher}, writer {id}"),
            Counter::Group { publisher, id } => write!(f, "publisher {publisher}, group {id}"),
        }
    }
}

/// One number, in the order in which the messages left their senders.
pub struct Heard<'a> {
    pub at: Duration,
    pub sender: &'a str,
    pub counter: &'a Counter,
    pub number: u16,
    pub has_bad_field: bool,
    /// Whether this is the sender's first message on the counter since it was frozen.
    pub was_frozen: bool,
    pub interval: Duration,
    pub keep_alive: Duration,
}

/// One data set writer's messages, as a subscriber saw them.
#[derive(Clone, Debug, Default)]
pub struct StreamRecord {
    /// Such as "publisher 2234, writer 1".
    pub name: String,
    /// What lies between two stretches is a gap.
    pub stretches: Vec<Stretch>,
    /// Messages that a frozen node sent late, and that a subscriber drops.
    pub late: u64,
}

impl StreamRecord {
    pub fn takeovers(&self) -> usize {
        self.stretches.windows(2).filter(|pair| pair[0].sender != pair[1].sender).count()
    }
}

/// Messages from one node, on time and with consecutive numbers.
#[derive(Clone, Debug)]
pub struct Stretch {
    pub sender: String,
    pub from: Duration,
    pub until: Duration,
    /// Sequence numbers, with each 16-bit wrap counted in.
    pub first: u64,
    pub last: u64,
    /// The spans in which its messages had a Bad field.
    pub bad: Vec<(Duration, Duration)>,
}

#[derive(Default)]
pub struct StreamJudge {
    streams: BTreeMap<Counter, StreamRecord>,
}

impl StreamJudge {
    /// Returns whether a subscriber would accept the message.
    pub fn hear(&mut self, heard: &Heard, findings: &mut Findings) -> bool {
        if !self.streams.contains_key(heard.counter) {
            let stream = StreamRecord { name: heard.counter.to_string(), ..Default::default() };
            self.streams.insert(heard.counter.clone(), stream);
        }
        let Some(stream) = self.streams.get_mut(heard.counter) else { return false };
        let Some(latest) = stream.stretches.last_mut() else {
            stream.stretches.push(stretch(heard, heard.number.into()));
            return true;
        };
        let step = heard.number.wrapping_sub(latest.last as u16) as i16;
        let number = latest.last.wrapping_add_signed(step.into());
        let silence = heard.at.saturating_sub(latest.until);
        if follows(latest, heard) {
            extend(latest, heard);
            return true;
        }
        findings.checked(Promise::P1);
        findings.checked(Promise::P2);
        if step <= 0 {
            match judge_old_number(stream, heard, number) {
                Some((promise, detail)) => findings.violated(promise, heard.at, detail),
                None => stream.late += 1,
            }
            return false;
        }
        if step > STEP_MAX && silence < heard.keep_alive * 2 {
            let (sender, name) = (heard.sender, &stream.name);
            let detail = format!("{sender} jumped by {step} on {name}, which subscribers drop");
            findings.violated(Promise::P2, heard.at, detail);
        }
        stream.stretches.push(stretch(heard, number));
        true
    }

    /// A keep-alive announces the next number, and does not use it up.
    pub fn hear_keep_alive(&mut self, heard: &Heard, findings: &mut Findings) {
        let stretches = self.streams.get_mut(heard.counter).map(|stream| &mut stream.stretches);
        let Some(latest) = stretches.and_then(|it| it.last_mut()) else { return };
        if latest.sender == heard.sender && heard.number == (latest.last as u16).wrapping_add(1) {
            latest.until = heard.at;
        } else if !heard.was_frozen && heard.number.wrapping_sub(latest.last as u16) as i16 <= 0 {
            let (sender, name) = (heard.sender, heard.counter);
            let detail = format!("{sender} announced a number on {name} that was used");
            findings.violated(Promise::P2, heard.at, detail);
        }
    }

    /// Records a stream without redundancy, whose numbers restart with its node.
    pub fn hear_unleased(&mut self, heard: &Heard) {
        let stream = self.streams.entry(heard.counter.clone()).or_default();
        stream.name = heard.counter.to_string();
        match stream.stretches.last_mut().filter(|latest| follows(latest, heard)) {
            Some(latest) => extend(latest, heard),
            None => stream.stretches.push(stretch(heard, heard.number.into())),
        }
    }

    pub fn latest(&self, counter: &Counter) -> Option<&Stretch> {
        self.streams.get(counter)?.stretches.last()
    }

    /// The data set writers' streams.
    pub fn streams(&self) -> Vec<StreamRecord> {
        let writers = self.streams.iter().filter(|(id, _)| matches!(id, Counter::Writer { .. }));
        writers.map(|(_, stream)| stream.clone()).collect()
    }
}

/// Whether it has the next number, from the same node and on time.
fn follows(latest: &Stretch, heard: &Heard) -> bool {
    heard.number == (latest.last as u16).wrapping_add(1)
        && latest.sender == heard.sender
        && heard.at.saturating_sub(latest.until)
            <= heard.interval * 3 / 2 + Duration::from_millis(2)
}

fn stretch(heard: &Heard, number: u64) -> Stretch {
    let (sender, at) = (heard.sender.to_owned(), heard.at);
    let bad = Vec::from_iter(heard.has_bad_field.then_some((at, at)));
    Stretch { sender, from: at, until: at, first: number, last: number, bad }
}

fn extend(stretch: &mut Stretch, heard: &Heard) {
    if heard.has_bad_field {
        match stretch.bad.last_mut().filter(|(_, until)| *until == stretch.until) {
            Some((_, until)) => *until = heard.at,
            None => stretch.bad.push((heard.at, heard.at)),
        }
    }
    (stretch.until, stretch.last) = (heard.at, stretch.last + 1);
}

/// `None` for the one late message that a frozen sender is allowed.
fn judge_old_number(
    stream: &StreamRecord,
    heard: &Heard,
    number: u64,
) -> Option<(Promise, String)> {
    let (sender, name, wire) = (heard.sender, &stream.name, heard.number);
    let current = &stream.stretches.last()?.sender;
    let stretches = || stream.stretches.iter().rev();
    if let Some(used) = stretches().find(|s| (s.first..=s.last).contains(&number)) {
        let first = &used.sender;
        return Some((
            Promise::P2,
            format!("{sender} used {wire} on {name}, as {first} had before"),
        ));
    }
    let carries_on = stretches().find(|s| s.sender == sender).is_some_and(|s| s.last + 1 == number);
    match (heard.was_frozen && sender != current, carries_on) {
        (true, _) => None,
        (false, true) => {
            Some((Promise::P1, format!("{sender} still sent on {name} after {current} took over")))
        }
        (false, false) => Some((
            Promise::P2,
            format!("{sender} sent {wire} on {name}, below {current}'s numbers"),
        )),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A sender in capitals has just been thawed.
    fn judge(messages: &[(&str, u16)]) -> Vec<Promise> {
        let (mut judge, mut findings) = (StreamJudge::default(), Findings::default());
        let counter = Counter::Writer { publisher: "1".into(), id: 1 };
        let (interval, keep_alive) = (Duration::from_millis(10), Duration::from_secs(1));
        for (tick, (sender, number)) in (0..).zip(messages) {
            let name = sender.to_lowercase();
            let heard = Heard {
                at: interval * tick,
                sender: &name,
                counter: &counter,
                number: *number,
                has_bad_field: false,
                was_frozen: name != *sender,
                interval,
                keep_alive,
            };
            judge.hear(&heard, &mut findings);
        }
        findings.violations.iter().map(|violation| violation.promise).collect()
    }

    #[test]
    fn a_takeover_across_the_wrap_and_one_late_message_are_fine() {
        assert_eq!(judge(&[("a", 65_534), ("a", 65_535), ("b", 300), ("A", 0), ("b", 301)]), []);
    }

    #[test]
    fn each_kind_of_breach_is_named() {
        assert_eq!(judge(&[("a", 1), ("b", 300), ("a", 2)]), [Promise::P1]);
        assert_eq!(judge(&[("a", 1), ("a", 2), ("B", 2)]), [Promise::P2]);
        assert_eq!(judge(&[("a", 500), ("b", 300)]), [Promise::P2]);
        assert_eq!(judge(&[("a", 1), ("b", 16_386)]), [Promise::P2]);
    }
}
