//! One reader on this node: its tags, its backlog and its counters.

use std::sync::Arc;

use plantmesh_mesh::host::{Clock, Mono};
use plantmesh_pubsub::reader::{Accepted, Counts, DropCause};
use plantmesh_pubsub::redundancy::{Activation, PubSubState};
use plantmesh_pubsub::uadp::{DataSetHeader, DataSetMessage, FieldEncoding, MessageKind};
use plantmesh_pubsub::{DataValue, StatusCode, Value};

use super::backlog::Backlog;
use super::message::Stored;
use crate::plant::{Reader, ReaderTags, Subscriber};
use crate::tags::{Granted, SourceTags};

pub(super) struct Feed {
    pub reader: Arc<Reader>,
    pub tags: Arc<SourceTags>,
    tag_of_field: Vec<usize>,
    pub ledger: Ledger,
    /// When it last accepted a message, or else began to listen.
    pub heard_at: Mono,
    pub began_at: Mono,
    /// The number that would follow with no gap.
    next_number: Option<u16>,
    /// Whether the tags hold all of the publisher's values.
    is_whole: bool,
    has_heard: bool,
    /// The last of its own stream, since it accepted a message.
    pub refusal: Option<(Mono, DropCause)>,
    /// Its state, whether that had a cause, and its role, when others were last told.
    pub announced: Option<(PubSubState, bool, Activation)>,
}

/// What outlasts a change of the reader's settings.
#[derive(Default)]
pub(super) struct Ledger {
    pub backlog: Backlog<Stored>,
    /// Something may have been missed since the backlog's newest message.
    has_gap: bool,
    pub counts: Counts,
    pub received: u64,
    pub dispatched: u64,
    pub rejected: u64,
}

impl Feed {
    /// `before` had the same name in the last revision.
    pub fn new(
        subscriber: &Subscriber,
        reader: &Reader,
        before: Option<Feed>,
        clock: &Arc<dyn Clock>,
    ) -> Feed {
        let (ReaderTags { source, tag_of_field }, now) = (reader.tags(subscriber), clock.now());
        let ledger = match before {
            Some(feed) if *feed.reader == *reader && *feed.tags.source() == source => return feed,
            Some(feed) => feed.ledger,
            None => Ledger::default(),
        };
        Feed {
            reader: Arc::new(reader.clone()),
            tags: Arc::new(SourceTags::new(&source, clock.clone())),
            tag_of_field,
            ledger,
            heard_at: now,
            began_at: now,
            next_number: None,
            is_whole: false,
            has_heard: false,
            refusal: None,
            announced: None,
        }
    }

    /// For a standby that stops listening, and for one that starts.
    pub fn restart(&mut self, now: Mono) {
        (self.heard_at, self.began_at, self.next_number, self.refusal) = (now, now, None, None);
        (self.is_whole, self.has_heard, self.ledger.has_gap) = (false, false, true);
    }

    /// Returns whether it has put a message in the backlog.
    pub fn accept(&mut self, accepted: Accepted, is_dispatched: bool, now: Mono) -> bool {
        let Accepted { mut message, is_in_step, is_new_major_version, sent_at, .. } = accepted;
        let (kind, number) = (message.header.kind, message.header.sequence_number);
        // This outlasts a deployment, which the group's own memory may not.
        let follows = number.is_some() && number == self.next_number;
        let was_overdue = self.is_overdue(now);
        self.next_number =
            number.map(|n| n.wrapping_add(u16::from(kind != MessageKind::KeepAlive)));
        self.ledger.has_gap |= !follows && (number.is_some() || was_overdue);
        let (was_whole, status) = (self.is_whole, status_of(&message.header));
        self.is_whole = match kind {
            MessageKind::KeyFrame | MessageKind::Event => true,
            // Its status also speaks for the fields that it leaves out.
            _ if status.is_bad() => false,
            _ => was_whole && !was_overdue && (is_in_step || follows && !is_new_major_version),
        };
        (self.heard_at, self.has_heard, self.refusal) = (now, true, None);
        if was_whole && !self.is_whole {
            self.tags.down(AWAITS_KEY_FRAME);
        }
        message.header.timestamp = message.header.timestamp.or(sent_at);
        self.qualify(&mut message);
        self.ledger.received += u64::from(kind.has_fields());

        let is_kept = is_dispatched && kind.has_fields();
        if is_kept {
            let Ledger { backlog, has_gap, .. } = &mut self.ledger;
            match Stored::new(&self.reader, &message) {
                Some((stored, content)) => {
                    backlog.push(stored, content, std::mem::take(has_gap), now)
                }
                None => backlog.lost += 1,
            }
        }
        if self.is_whole {
            self.show(message);
        }
        is_kept
    }

    /// Raw fields that neither the plant file nor an announcement has typed were read as Variants,
    /// which may succeed by chance.
    pub fn has_guessed_types(&self, accepted: &Accepted) -> bool {
        accepted.message.header.encoding == FieldEncoding::RawData
            && accepted.message.header.kind.has_fields()
            && accepted.metadata.is_none()
            && self.reader.fields.iter().any(|field| field.data_type.is_none())
    }

    pub fn refuse(&mut self, cause: DropCause, now: Mono) {
        self.refusal = Some((now, cause));
        if is_misfit(cause) && std::mem::take(&mut self.is_whole) {
            self.tags.down(describe_refusal(cause));
        }
    }

    pub fn is_overdue(&self, now: Mono) -> bool {
        now - self.heard_at >= self.reader.receive_timeout
    }

    pub fn state(&self, now: Mono) -> PubSubState {
        if self.is_overdue(now)
            || !self.is_whole && self.refusal.is_some_and(|(_, cause)| is_misfit(cause))
        {
            PubSubState::Error
        } else if self.is_whole {
            PubSubState::Operational
        } else {
            PubSubState::PreOperational
        }
    }

    pub fn awaits_key_frame(&self, now: Mono) -> bool {
        self.has_heard && self.state(now) == PubSubState::PreOperational
    }

    /// Gives each field its own quality, and drops those that the publisher has appended.
    fn qualify(&self, DataSetMessage { header, fields, .. }: &mut DataSetMessage) {
        fields.retain(|field| usize::from(field.index) < self.reader.fields.len());
        if header.encoding == FieldEncoding::Variant {
            for field in fields.iter_mut() {
                let declared = self.reader.fields[usize::from(field.index)].data_type;
                field.data = match std::mem::take(&mut field.data.value) {
                    value if declared.is_some() && value.built_in_type() == declared => {
                        value.into()
                    }
                    Value::StatusCode(code) if code.is_bad() => DataValue::new(Value::Null, code),
                    Value::DataValue(data) => *data,
                    value => value.into(),
                };
            }
        }
        // Unless some field explains it, the status of the whole may be that of any of them.
        let whole = status_of(header);
        if !whole.is_good() && fields.iter().all(|field| field.data.status.is_good()) {
            fields.iter_mut().for_each(|field| field.data.status = whole);
        }
        header.encoding = FieldEncoding::DataValue;
    }

    fn show(&mut self, DataSetMessage { header, fields, .. }: DataSetMessage) {
        if self.tags.patience().is_none() {
            if !matches!(header.kind, MessageKind::KeyFrame | MessageKind::Event) {
                self.is_whole = false;
                return;
            }
            let timeout = Some(self.reader.receive_timeout);
            self.tags.connected(Granted { timeout, ..Granted::default() });
        }
        self.tags.update(fields.into_iter().map(|mut field| {
            if field.data.source_timestamp.is_none() {
                field.data.source_timestamp = header.timestamp;
                field.data.source_picoseconds = header.picoseconds;
            }
            (self.tag_of_field[usize::from(field.index)], field.data)
        }));
    }
}

pub(super) const AWAITS_KEY_FRAME: &str = "it has missed a message or the last key frame, or the \
    publisher has marked the data set Bad, so delta frames cannot be trusted; wait for a key frame, \
    or lower the publisher's key frame count";

fn status_of(header: &DataSetHeader) -> StatusCode {
    StatusCode(u32::from(header.status.unwrap_or(0)) << 16)
}

fn is_misfit(cause: DropCause) -> bool {
    matches!(cause, DropCause::Mismatch | DropCause::NoMetadata)
}

/// With its cure.
pub(super) fn describe_refusal(cause: DropCause) -> String {
    use DropCause::*;
    let cure = match cause {
        Truncated | Malformed => "look at the stream with `plantmesh subscribe`",
        Unsigned | Unencrypted | Secured => {
            "give the publisher and the reader group the same `security-group` and `security-mode`"
        }
        UnknownKey | BadSignature | PastKey => {
            "let the publisher take its keys from the same security group and key service"
        }
        Replayed | Duplicate | Old | Invalid => {
            "check that no second publisher has these ids, and that `keep-alive` is the publisher's"
        }
        NoMetadata => "give each of the reader's `fields` its `type`",
        Mismatch => {
            "list the publisher's `fields` in the order of the wire, raw ones with a `type`"
        }
        Incomplete | OverLimit => "make the data set smaller, or mend the network's losses",
    };
    format!("it refuses what arrives, as {cause}; {cure}")
}
