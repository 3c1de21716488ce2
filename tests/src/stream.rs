//! Judges the numbering of one writer group from what a subscriber received.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::time::Duration;

use crate::Message;

/// Part 14, 7.2.3: a subscriber drops a 16-bit number that is further ahead than this.
const JUMP_MAX: i64 = 16_384;

/// A change of sender.
#[derive(Clone, Debug, PartialEq)]
pub struct Takeover {
    /// The index of the successor's first message.
    pub index: usize,
    /// From the predecessor's last message to that one.
    pub silence: Duration,
    /// The most numbers that the group or one of its writers left out.
    pub skipped: u64,
}

/// Checks that no number is used twice and that every successor continues above its predecessor,
/// by a jump that subscribers accept.
///
/// A node that is frozen between its lease check and its send emits that one message late. That is
/// allowed, since its numbers are older than the successor's.
pub fn judge(messages: &[Message], keep_alive: Duration) -> Result<Vec<Takeover>, String> {
    let mut counters = BTreeMap::<Option<u16>, Counter>::new();
    let mut takeovers = Vec::new();
    let mut newest: Option<&Message> = None;
    // Senders that have been replaced, and have not yet used their one late message.
    let mut replaced = BTreeMap::<SocketAddr, &Message>::new();
    for (index, message) in messages.iter().enumerate() {
        let fault = |what: String| format!("message {index} {what}: {message:?} after {newest:?}");
        let writers = message.data_sets.iter().map(|set| (Some(set.writer_id), set.sequence));
        let steps = (writers.chain([(None, message.sequence)]))
            .map(|(writer, number)| counters.entry(writer).or_default().advance(number))
            .collect::<Result<Vec<_>, _>>()
            .map_err(fault)?;
        let (least, most) = (*steps.iter().min().unwrap(), *steps.iter().max().unwrap());

        let Some(previous) = newest else {
            newest = Some(message);
            continue;
        };
        let own_last = replaced.remove(&message.sender);
        if least < 0 {
            let is_next = |last: &Message| message.sequence == last.sequence.wrapping_add(1);
            if most < 0 && own_last.is_some_and(is_next) {
                continue;
            }
            return Err(fault("goes back".into()));
        }
        let silence = message.time_since(previous);
        if most > JUMP_MAX && silence < 2 * keep_alive {
            return Err(fault(format!("jumps by {most}, which subscribers drop")));
        }
        if message.sender != previous.sender {
            replaced.insert(previous.sender, previous);
            takeovers.push(Takeover { index, silence, skipped: most as u64 - 1 });
        }
        newest = Some(message);
    }
    Ok(takeovers)
}

/// One 16-bit number on the wire, counted on past its wraps.
#[derive(Default)]
struct Counter {
    used: BTreeSet<i64>,
}

impl Counter {
    /// How far `number` is above the highest so far.
    fn advance(&mut self, number: u16) -> Result<i64, String> {
        let highest = self.used.last().copied().unwrap_or(i64::from(number) - 1);
        let step = i64::from(number.wrapping_sub(highest as u16) as i16);
        if self.used.insert(highest + step) { Ok(step) } else { Err(format!("reuses {number}")) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::DataSet;

    /// Each message is its sender's port, its group's number and its writer's number.
    fn verdict(stream: &[(u16, u16, u16)]) -> Result<Vec<u64>, String> {
        let message = |&(port, sequence, writer_sequence): &(u16, u16, u16)| Message {
            arrival_ns: 0,
            sender: ([127, 0, 0, 1], port).into(),
            publisher_id: 1.into(),
            publisher_id_type: "UInt16".into(),
            group_id: 1,
            sequence,
            data_sets: vec![DataSet {
                writer_id: 1,
                sequence: writer_sequence,
                year: 0,
                fields: vec![],
            }],
        };
        let messages: Vec<_> = stream.iter().map(message).collect();
        let takeovers = judge(&messages, Duration::from_secs(1))?;
        Ok(takeovers.iter().map(|takeover| takeover.skipped).collect())
    }

    #[test]
    fn a_wrap_a_jump_and_one_late_message_pass() {
        let stream =
            [(1, 65535, 7), (1, 0, 8), (2, 100, 50), (1, 1, 9), (2, 101, 51), (3, 102, 52)];
        assert_eq!(verdict(&stream), Ok(vec![99, 0]));
    }

    #[test]
    fn each_broken_promise_is_caught() {
        let fault = |stream: &[_]| verdict(stream).unwrap_err();
        assert!(fault(&[(1, 5, 5), (2, 5, 6)]).contains("reuses 5"));
        assert!(fault(&[(1, 5, 9), (2, 6, 9)]).contains("reuses 9"));
        assert!(fault(&[(1, 5, 5), (2, 6, 6), (1, 6, 6)]).contains("reuses 6"));
        assert!(fault(&[(1, 5, 5), (2, 0, 0)]).contains("goes back"));
        assert!(fault(&[(1, 5, 5), (2, 99, 0)]).contains("goes back"));
        assert!(fault(&[(1, 5, 5), (2, 99, 99), (1, 6, 6), (1, 7, 7)]).contains("goes back"));
        assert!(fault(&[(1, 5, 5), (2, 20_000, 6)]).contains("subscribers drop"));
    }
}
