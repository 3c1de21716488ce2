//! What has been seen of each writer, and the lines that tell of it.

use std::collections::BTreeMap;
use std::fmt;
use std::net::SocketAddr;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use console::style;
use plantmesh_pubsub::reader::{Accepted, Counts, DropCause, Dropped, Event};
use plantmesh_pubsub::uadp::MessageKind;
use plantmesh_pubsub::{DataSetMetaData, DataValue, PublisherId, StreamId, Value, Verdict};
use serde_json::{Value as Json, json};

use super::listener::Arrival;
use super::text;

/// Further writers are printed, but left out of the summary.
const WRITERS_MAX: usize = 1024;

pub struct Summary {
    started: Instant,
    now: Instant,
    keep_alive: Duration,
    messages: u64,
    undecodable: u64,
    is_empty: bool,
    counts: Counts,
    writers: BTreeMap<StreamId, Writer>,
}

struct Writer {
    counts: Counts,
    sender: SocketAddr,
    accepted_at: Instant,
    longest_silence: Duration,
    silence_reported: bool,
    sequence_number: Option<u16>,
    values: BTreeMap<u16, DataValue>,
    is_in_step: bool,
    /// The reader bounds how much metadata is kept.
    metadata: Weak<DataSetMetaData>,
}

impl Summary {
    pub fn new(started: Instant, keep_alive: Duration) -> Self {
        let (counts, writers) = Default::default();
        Self {
            started,
            now: started,
            keep_alive,
            messages: 0,
            undecodable: 0,
            is_empty: true,
            counts,
            writers,
        }
    }

    /// How many datagrams held or completed DataSetMessages that could be read.
    pub fn messages(&self) -> u64 {
        self.messages
    }

    /// Lets time pass, and returns a line for each writer that has just fallen silent.
    pub fn advance(&mut self, now: Instant) -> Vec<String> {
        self.now = now;
        let mut lines = Vec::new();
        for (id, writer) in &mut self.writers {
            let silence = now - writer.accepted_at;
            writer.longest_silence = writer.longest_silence.max(silence);
            // A keep-alive is due just as its time ends, so it gets some grace.
            if silence > self.keep_alive.mul_f64(1.5) && !writer.silence_reported {
                writer.silence_reported = true;
                lines.push(notice(id, format!("silent for {}", text::span(silence))));
            }
        }
        lines
    }

    /// Counts a datagram, and returns the lines that show it.
    pub fn record(&mut self, arrival: Arrival) -> Vec<String> {
        let Arrival { at, sender, events } = arrival;
        let was_read = |event: &Event| match event {
            Event::Accepted(_) => true,
            Event::Dropped(dropped) => {
                dropped.message.as_ref().is_some_and(|it| it.undecoded.is_none())
            }
            Event::MetaData(..) => false,
        };
        let is_undecodable = |event: &Event| {
            use DropCause::{Malformed, NoMetadata, Secured, Truncated};
            matches!(
                event,
                Event::Dropped(Dropped { cause: Truncated | Malformed | Secured | NoMetadata, .. })
            )
        };
        self.is_empty = false;
        self.messages += u64::from(events.iter().any(was_read));
        self.undecodable += u64::from(events.iter().any(is_undecodable));
        let mut lines = Vec::new();
        for event in events {
            self.counts.add(&event);
            match &event {
                Event::Accepted(accepted) => {
                    let Accepted { stream, message, metadata, .. } = accepted;
                    if let Some(writer) = self.writer(stream, sender, at) {
                        let news = writer.record(accepted, sender, at);
                        lines.extend(news.map(|news| notice(stream, news)));
                        writer.counts.add(&event);
                    }
                    let content = text::data_set(message, metadata.as_deref());
                    lines.push(format!("{}  {content}", text::stream(stream)));
                }
                Event::MetaData(id, metadata) => lines.push(notice(id, text::metadata(metadata))),
                Event::Dropped(dropped @ Dropped { stream: Some((_, id)), .. }) => {
                    if let Some(writer) = self.writer(id, sender, at) {
                        writer.counts.add(&event);
                    }
                    lines.push(notice(id, refusal(dropped, sender)));
                }
                Event::Dropped(dropped) => {
                    let verb = if is_undecodable(&event) { "cannot decode" } else { "dropped" };
                    lines.push(format!(
                        "{verb} a datagram from {sender}: {}",
                        text::reason(dropped)
                    ));
                }
            }
        }
        lines
    }

    /// Counts the messages that were given up, and returns a line for each.
    pub fn record_overdue(&mut self, events: Vec<Event>) -> Vec<String> {
        events.iter().for_each(|event| self.counts.add(event));
        vec![format!("dropped a message: {}", DropCause::Incomplete); events.len()]
    }

    fn writer(&mut self, id: &StreamId, sender: SocketAddr, at: Instant) -> Option<&mut Writer> {
        (self.writers.len() < WRITERS_MAX || self.writers.contains_key(id))
            .then(|| self.writers.entry(id.clone()).or_insert(Writer::new(sender, at)))
    }

    pub fn to_json(&self) -> Json {
        json!({
            "duration_s": (self.now - self.started).as_secs_f64(),
            "messages": self.messages,
            "undecodable": self.undecodable,
            "dropped": self.counts.dropped,
            "writers": self.writers.iter().map(|(id, writer)| writer.to_json(id)).collect::<Json>(),
        })
    }
}

impl Writer {
    fn new(sender: SocketAddr, at: Instant) -> Self {
        Self {
            counts: Counts::default(),
            sender,
            accepted_at: at,
            longest_silence: Duration::ZERO,
            silence_reported: false,
            sequence_number: None,
            values: BTreeMap::new(),
            is_in_step: false,
            metadata: Weak::new(),
        }
    }

    /// Returns what is remarkable about an accepted message.
    fn record(
        &mut self,
        accepted: &Accepted,
        sender: SocketAddr,
        at: Instant,
    ) -> impl Iterator<Item = String> + use<> {
        let Accepted { verdict, message, is_in_step, is_new_major_version, .. } = accepted;
        let is_first = self.counts.accepted == 0;
        let since = || format!("after {}, from {sender}", text::span(at - self.accepted_at));
        let news = match verdict {
            _ if is_first => Some(format!("first message, from {sender}")),
            Verdict::Gap(skipped) => Some(format!("gap of {skipped} {}", since())),
            Verdict::First | Verdict::Reset => Some(format!("numbering starts afresh {}", since())),
            _ if sender != self.sender => Some(format!("new sender {}", since())),
            _ if self.silence_reported => Some(format!("resumed {}", since())),
            _ => None,
        };
        let change =
            is_new_major_version.then(|| "new major version: fields may have moved".into());
        let doubt = (!is_in_step && (self.is_in_step || is_first))
            .then(|| "values are incomplete until the next key frame".into());
        (self.sender, self.accepted_at, self.silence_reported) = (sender, at, false);
        (self.sequence_number, self.is_in_step) = (message.header.sequence_number, *is_in_step);
        self.metadata = accepted.metadata.as_ref().map(Arc::downgrade).unwrap_or_default();
        if matches!(message.header.kind, MessageKind::KeyFrame | MessageKind::Event)
            || *is_new_major_version
        {
            self.values.clear();
        }
        self.values.extend(message.fields.iter().map(|field| (field.index, field.data.clone())));
        [news, change, doubt].into_iter().flatten()
    }

    fn out_of_sequence(&self) -> [u64; 3] {
        [DropCause::Duplicate, DropCause::Old, DropCause::Invalid]
            .map(|cause| self.counts.dropped_as(cause))
    }

    fn to_json(&self, id: &StreamId) -> Json {
        let mut writer = json!(self.counts);
        for (name, count) in ["duplicates", "old", "invalid"].iter().zip(self.out_of_sequence()) {
            writer[name] = json!(count);
        }
        writer["publisher_id"] = json!(id.publisher_id.as_ref().map(publisher_json));
        writer["writer_id"] = json!(id.writer_id);
        writer["sender"] = json!(self.sender);
        writer["sequence_number"] = json!(self.sequence_number);
        writer["longest_silence_ms"] = json!(self.longest_silence.as_secs_f64() * 1e3);
        writer["in_step"] = json!(self.is_in_step);
        let metadata = self.metadata.upgrade();
        let field = |(&index, data)| field_json(index, data, metadata.as_deref());
        writer["values"] = self.values.iter().map(field).collect();
        writer
    }
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let seconds = (self.now - self.started).as_secs_f64();
        write!(
            f,
            "In {seconds:.1} s: messages {}, undecodable {}",
            self.messages, self.undecodable
        )?;
        if self.is_empty {
            f.write_str("\nNothing arrived. Check the publisher's url, and this PC's firewall.")?;
        }
        for (cause, count) in &self.counts.dropped {
            write!(f, "\nDropped {count}: {cause}")?;
        }
        for (id, writer) in &self.writers {
            let Counts { accepted, gaps, skipped, resets, .. } = writer.counts;
            let [duplicates, old, invalid] = writer.out_of_sequence();
            write!(
                f,
                "\n{}: accepted {accepted}, gaps {gaps} (numbers skipped {skipped}), duplicates \
                 {duplicates}, old {old}, invalid {invalid}, resets {resets}, longest silence {}",
                text::stream(id),
                text::span(writer.longest_silence),
            )?;
        }
        Ok(())
    }
}

fn refusal(dropped: &Dropped, sender: SocketAddr) -> String {
    let content = dropped.message.as_ref().map(|message| text::data_set(message, None));
    let content = content.as_deref().unwrap_or("a chunk, or a message that cannot be read");
    match dropped.cause {
        DropCause::Duplicate => format!("duplicate from {sender}: {content}"),
        DropCause::Old => format!("old, from {sender}: {content}"),
        DropCause::Invalid => format!("invalid, from {sender}: {content}"),
        _ => format!("dropped, from {sender}: {}", text::reason(dropped)),
    }
}

fn notice(id: &StreamId, news: String) -> String {
    // The line may go to either output, so both must be terminals.
    let line = style(format!("{}  {news}", text::stream(id))).yellow();
    line.force_styling(console::colors_enabled() && console::colors_enabled_stderr()).to_string()
}

fn publisher_json(id: &PublisherId) -> Json {
    Value::from(id).to_typed_json()
}

/// A Variant field carries a Bad or Uncertain status in place of its value.
fn field_json(index: u16, data: &DataValue, metadata: Option<&DataSetMetaData>) -> Json {
    let (value, status) = match &data.value {
        Value::StatusCode(status) if status.is_bad() => (&Value::Null, *status),
        Value::DataValue(inner) => (&inner.value, inner.status),
        value => (value, data.status),
    };
    let mut field = value.to_typed_json();
    field["index"] = json!(index);
    if let Some(name) = text::field_name(metadata, index) {
        field["name"] = json!(name);
    }
    field["status"] = json!(text::status(status));
    field
}
