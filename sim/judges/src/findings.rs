//! The promises, and what a run found out about them.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

/// One broken promise tends to show again with every message.
const VIOLATIONS_PER_PROMISE_MAX: usize = 5;

/// How often each promise was checked, and where it was broken.
#[derive(Debug, Default)]
pub struct Findings {
    pub checks: BTreeMap<Promise, u64>,
    pub violations: Vec<Violation>,
}

impl Findings {
    pub fn checked(&mut self, promise: Promise) {
        *self.checks.entry(promise).or_default() += 1;
    }

    pub fn violated(&mut self, promise: Promise, at: Duration, detail: String) {
        let earlier = self.violations.iter().filter(|violation| violation.promise == promise);
        if earlier.count() < VIOLATIONS_PER_PROMISE_MAX {
            tracing::error!(?promise, "{detail}");
            self.violations.push(Violation { promise, at_s: at.as_secs_f64(), detail });
        }
    }
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, strum::VariantArray,
)]
pub enum Promise {
    P1,
    P2,
    P3,
    P4,
    P5,
    P6,
    P8,
    P9,
    #[serde(rename = "strong-mode")]
    StrongMode,
    #[serde(rename = "draft")]
    Draft,
    #[serde(rename = "audit")]
    Audit,
    #[serde(rename = "tokens")]
    Tokens,
    #[serde(rename = "primary")]
    Primary,
    #[serde(rename = "level")]
    ServiceLevel,
    #[serde(rename = "certificate")]
    Certificate,
    #[serde(rename = "quarantine")]
    Quarantine,
    #[serde(rename = "secrets")]
    Secrets,
    #[serde(rename = "keys")]
    Keys,
    #[serde(rename = "metadata")]
    Metadata,
    #[serde(rename = "dispatch")]
    Dispatch,
    #[serde(rename = "forgery")]
    Forgery,
    #[serde(rename = "liveness")]
    Liveness,
    #[serde(rename = "no-crash")]
    NoCrash,
}

impl Promise {
    pub const ALL: &[Promise] = <Promise as strum::VariantArray>::VARIANTS;

    pub fn statement(self) -> &'static str {
        match self {
            Promise::P1 => "At most one node drives a stream, and fencing tokens only rise.",
            Promise::P2 => {
                "A successor continues above its predecessor's numbers; no nonce repeats."
            }
            Promise::P3 => "A healthy active node is not interrupted by the faults of others.",
            Promise::P4 => "Strong keys are linearizable, and acknowledged writes survive.",
            Promise::P5 => "Eventual keys take writes anywhere and converge; no switch loses one.",
            Promise::P9 => "What a node holds depends on the plant's size, and not on its age.",
            Promise::StrongMode => "In strong mode a minority refuses to deploy or edit the draft.",
            Promise::Draft => "Edits to the draft merge, and no acknowledged one is lost.",
            Promise::Audit => "Every node's audit log holds each acknowledged action once.",
            Promise::Tokens => "An admin token works on every node until it is revoked.",
            Promise::Primary => "A cell never has two primaries, and a healthy one has one.",
            Promise::ServiceLevel => "A lost PLC lowers a node's level only if a peer can read it.",
            Promise::Certificate => "All nodes of a cell show their PLCs the same certificate.",
            Promise::Quarantine => "A node that has gone back in time is turned away.",
            Promise::Secrets => "Every member can read a secret, and no disk shows it.",
            Promise::Keys => "All nodes use the same PubSub keys, and rotate them on time.",
            Promise::Metadata => "A metadata version stands for one data set, on every node.",
            Promise::Dispatch => {
                "Only the active subscriber dispatches, and it leaves nothing out."
            }
            Promise::Forgery => "A secured reader counts forged input, and never dispatches it.",
            Promise::P6 => "All nodes agree on the revision and on each deployment's outcome.",
            Promise::P8 => "A value is never sent as Good once its source has gone away.",
            Promise::Liveness => "Publishing resumes once a majority of voters is healthy.",
            Promise::NoCrash => "No node stops by itself.",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Violation {
    pub promise: Promise,
    pub at_s: f64,
    pub detail: String,
}
