//! The values of one connection, and which tags it does not deliver.

use std::collections::BTreeMap;
use std::time::Duration;

use plantmesh_mesh::host::Mono;
use plantmesh_pubsub::{BuiltInType, DataValue, StatusCode, Value};

use super::journal::Journal;
use super::switch::Switch;
use super::{Granted, QUIET_LIMIT, Refusal};
use crate::plant::Tag;

/// How long changes to the status are gathered before other nodes are told.
const BAD_TAGS_NEWS_DELAY: Duration = Duration::from_millis(250);
const OVERFLOW_NEWS_DELAY: Duration = Duration::from_secs(5);

/// The info type DataValue with its Overflow bit (Part 4, 7.39).
const OVERFLOW: u32 = 0x480;

/// A PLC may accept a tag, and only then say with one of these that it cannot be read.
const LATE_REFUSALS: [(u32, &str); 5] = [
    (0x801F_0000, "BadUserAccessDenied"),
    (0x8033_0000, "BadNodeIdInvalid"),
    (0x8034_0000, "BadNodeIdUnknown"),
    (0x8035_0000, "BadAttributeIdInvalid"),
    (0x803A_0000, "BadNotReadable"),
];

/// Its values end with it, so that a later connection cannot revive them.
pub(super) struct Link {
    pub values: Vec<Option<DataValue>>,
    values_missing: usize,
    /// Why each tag that is not delivered is not.
    pub bad_tags: BTreeMap<usize, String>,
    pub endpoint: usize,
    pub sampling: Option<Duration>,
    pub deadbands_refused: usize,
    /// Not yet added to the source's count.
    pub overflows: u64,
    pub quiet_limit: Duration,
    pub heard_at: Mono,
    /// When a tag last reported for the first time.
    progress_at: Mono,
    is_settled: bool,
    pub news_due: Mono,
    switch: Option<Switch>,
}

impl Link {
    pub fn new(tag_count: usize, granted: &Granted, switch: Option<Switch>, now: Mono) -> Self {
        Self {
            values: vec![None; tag_count],
            values_missing: tag_count,
            bad_tags: BTreeMap::new(),
            endpoint: granted.endpoint,
            sampling: None,
            deadbands_refused: 0,
            overflows: 0,
            quiet_limit: granted.quiet_limit(),
            heard_at: now,
            progress_at: now,
            is_settled: false,
            news_due: Mono::NEVER,
            switch,
        }
    }

    pub fn revise(&mut self, granted: Granted, journal: &mut Journal, now: Mono) {
        self.sampling = granted.sampling;
        self.deadbands_refused = granted.deadbands_refused;
        for Refusal { index, status, reason } in granted.refused {
            self.switch.iter_mut().for_each(|switch| switch.forget(index));
            self.put(index, DataValue::new(Value::Null, status), Some(reason), journal, now);
        }
    }

    #[inline]
    pub fn get(&self, index: usize) -> Option<&DataValue> {
        self.values[index].as_ref().or_else(|| self.switch.as_ref()?.bridge(index))
    }

    pub fn store(
        &mut self,
        index: usize,
        tag: &Tag,
        mut data: DataValue,
        journal: &mut Journal,
        now: Mono,
    ) {
        let is_first = self.values[index].is_none();
        // The bits tell of the PLC's queue for this node, not of the value.
        if data.status.0 & OVERFLOW == OVERFLOW {
            data.status.0 &= !0x80;
            if data.status.0 & 0x3FF == 0 {
                data.status.0 &= !OVERFLOW;
            }
            // A queue fills while the other tags are being subscribed to.
            if self.is_settled {
                self.overflows += 1;
                self.news_due = self.news_due.min(now + OVERFLOW_NEWS_DELAY);
            }
        }
        if is_first && !self.switch.as_ref().is_some_and(|switch| switch.holds(index)) {
            self.progress_at = now;
        }
        if let Some(switch) = &mut self.switch {
            let Some(admitted) = switch.admit(index, data) else { return };
            data = admitted;
        }
        let (data, fault) = checked(data, tag.data_type);
        self.put(index, data, fault, journal, now);
    }

    /// Ends what a switch of servers allows only for a time.
    pub fn expire(&mut self, tags: &[Tag], journal: &mut Journal, now: Mono) {
        if self.switch.as_mut().is_some_and(|switch| switch.ends_bridge(now)) {
            journal.record_wholesale();
        }
        if let Some(switch) = self.switch.take_if(|_| now - self.progress_at >= QUIET_LIMIT) {
            journal.record_wholesale();
            for (index, data) in switch.into_held() {
                let (data, fault) = checked(data, tags[index].data_type);
                self.put(index, data, fault, journal, now);
            }
        }
    }

    /// Whether the initial values are in, or overdue. The tags that have none by then are named.
    pub fn settle(&mut self, now: Mono) -> bool {
        let is_overdue = now - self.progress_at >= self.quiet_limit;
        if !self.is_settled && (self.values_missing == 0 || is_overdue) {
            self.is_settled = true;
            self.news_due = now;
            let silent = self.values.iter().enumerate().filter(|(_, value)| value.is_none());
            let reason = "the PLC accepted it, but sends no value";
            self.bad_tags.extend(silent.map(|(index, _)| (index, reason.into())));
        }
        self.is_settled
    }

    /// The last value of each tag, even of one that only the server before this one reported.
    pub fn into_last_values(mut self) -> Vec<Option<DataValue>> {
        for (value, before) in
            self.values.iter_mut().zip(self.switch.into_iter().flat_map(Switch::into_before))
        {
            *value = value.take().or(before);
        }
        self.values
    }

    fn put(
        &mut self,
        index: usize,
        data: DataValue,
        fault: Option<String>,
        journal: &mut Journal,
        now: Mono,
    ) {
        // A tag that is refused again, or that a new server confirms, has not changed.
        let may_repeat = fault.is_some() || self.switch.is_some();
        if !(may_repeat && self.get(index) == Some(&data)) {
            journal.record(index, &data);
        }
        if self.values[index].replace(data).is_none() {
            self.values_missing -= 1;
        }
        if self.bad_tags.get(&index) != fault.as_ref() {
            match fault {
                Some(reason) => self.bad_tags.insert(index, reason),
                None => self.bad_tags.remove(&index),
            };
            self.news_due = self.news_due.min(now + BAD_TAGS_NEWS_DELAY);
        }
    }
}

/// The value to show, and why the tag is not delivered, if it is not. An array counts as the type
/// of its items.
fn checked(data: DataValue, declared: Option<BuiltInType>) -> (DataValue, Option<String>) {
    if data.status.is_bad() {
        let refusal = LATE_REFUSALS.iter().find(|(code, _)| *code == data.status.0 & !0xFFFF);
        return (data, refusal.map(|(_, name)| (*name).into()));
    }
    match (declared, data.value.built_in_type()) {
        (Some(declared), Some(actual))
            if declared != actual && declared != BuiltInType::Variant =>
        {
            let reason = format!("its type is {}, not {}", actual.name(), declared.name());
            let status = StatusCode::BAD_TYPE_MISMATCH;
            (DataValue { value: Value::Null, status, ..data }, Some(reason))
        }
        _ => (data, None),
    }
}
