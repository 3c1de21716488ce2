//! P4: clients on every node use a few strong keys, and porcupine judges what they were told.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use plantmesh_mesh::Mesh;
use plantmesh_mesh::store::Swap;
use porcupine_rs::{Model, Operation};

use super::Findings;
use crate::record::Promise;
use crate::world::World;

const KEYS: [&str; 2] = ["strong/x", "strong/y"];
/// The mean time between operations, over all nodes together.
const PACE: Duration = Duration::from_millis(400);

/// Each write has a value of its own. An absent key counts as 0.
type Value = u64;

#[derive(Clone, Copy, Debug)]
enum Step {
    Read(Value),
    Write(Value),
    Swap { expected: Value, value: Value },
    LostSwap { expected: Value, found: Value },
}

struct Call {
    key: usize,
    node: usize,
    /// What it did or, without an answer, what it may have done.
    step: Option<Step>,
    began: i64,
    answered: Option<i64>,
}

#[derive(Default)]
pub(crate) struct History {
    calls: Vec<Call>,
    /// Orders calls and answers, of which many share a simulated millisecond.
    ticks: i64,
}

impl History {
    fn begin(&mut self, key: usize, node: usize, step: impl Fn(Value) -> Option<Step>) -> usize {
        self.ticks += 1;
        let step = step(self.calls.len() as Value + 1);
        self.calls.push(Call { key, node, step, began: self.ticks, answered: None });
        self.calls.len() - 1
    }

    fn answer(&mut self, call: usize, step: Step) {
        self.ticks += 1;
        (self.calls[call].step, self.calls[call].answered) = (Some(step), Some(self.ticks));
    }

    pub fn judge(&self, at: Duration, findings: &mut Findings) {
        let answered = || self.calls.iter().filter(|call| call.answered.is_some());
        answered().for_each(|_| findings.checked(Promise::P4));
        // A write without an answer matters only if someone saw its value, and then it did happen.
        let mut seen = BTreeSet::new();
        let mut operations: [Vec<Operation<Register>>; KEYS.len()] = Default::default();
        seen.extend(self.calls.iter().filter_map(|call| match call.step? {
            Step::Read(value) | Step::LostSwap { found: value, .. } => Some(value),
            Step::Swap { expected, .. } => Some(expected),
            Step::Write(_) => None,
        }));
        for (value, call) in (1..).zip(&self.calls) {
            if let Some(op) = call.step.filter(|_| call.answered.is_some() || seen.contains(&value))
            {
                operations[call.key].push(Operation {
                    client_id: Some(call.node as u32),
                    call_time: call.began,
                    return_time: call.answered.unwrap_or(self.ticks + 1),
                    op,
                    metadata: None,
                });
            }
        }
        for (key, operations) in KEYS.iter().zip(operations) {
            if !porcupine_rs::check_operations(&operations) {
                let count = operations.len();
                let detail =
                    format!("no order of the {count} operations on {key} explains the answers");
                findings.violated(Promise::P4, at, detail);
            }
        }
    }
}

#[derive(Clone)]
struct Register;

impl Model for Register {
    type State = Value;
    type Op = Step;
    type Metadata = ();

    fn init() -> Value {
        0
    }

    fn step(state: &Value, step: &Step) -> (bool, Value) {
        match *step {
            Step::Read(value) => (value == *state, *state),
            Step::Write(value) => (true, value),
            Step::Swap { expected, value } => (expected == *state, value),
            Step::LostSwap { expected, found } => (found == *state && found != expected, *state),
        }
    }
}

fn encode(value: Value) -> Option<Bytes> {
    (value != 0).then(|| value.to_string().into())
}

fn decode(bytes: Option<Bytes>) -> Value {
    let parse = |bytes: Bytes| str::from_utf8(&bytes).ok()?.parse().ok();
    bytes.map_or(0, |bytes| parse(bytes).unwrap_or(Value::MAX))
}

/// Runs inside a node's process, and dies with it.
pub(crate) async fn run_client(world: Arc<World>, node: usize, mesh: Mesh) {
    let (keys, host) = (mesh.store(), mesh.host());
    let mut last_seen = [0; KEYS.len()];
    loop {
        let pace = PACE * world.machines().len() as u32;
        host.clock.sleep(pace * (host.random() % 200) as u32 / 100).await;
        let (key, kind) = (host.random() as usize % KEYS.len(), host.random() % 4);
        let expected = last_seen[key];
        let intent = |value| match kind {
            0 => Some(Step::Write(value)),
            1 => Some(Step::Swap { expected, value }),
            _ => None,
        };
        let call = world.store.lock().begin(key, node, intent);
        let answer = match intent(call as Value + 1) {
            Some(step @ Step::Write(value)) => {
                keys.put(KEYS[key], encode(value).unwrap_or_default()).await.map(|()| step)
            }
            Some(step @ Step::Swap { value, .. }) => {
                let swap = keys.compare_and_swap(KEYS[key], encode(expected), encode(value)).await;
                swap.map(|swap| match swap {
                    Swap::Won => step,
                    Swap::Lost { found } => Step::LostSwap { expected, found: decode(found) },
                })
            }
            _ => keys.get(KEYS[key]).await.map(|found| Step::Read(decode(found))),
        };
        if answer.as_ref().is_err_and(|error| !error.is_fate_unknown()) {
            // It was told that the write had no effect, so nobody may ever see its value.
            world.store.lock().calls[call].step = None;
        }
        if let Ok(step) = answer {
            let (Step::Read(value)
            | Step::Write(value)
            | Step::Swap { value, .. }
            | Step::LostSwap { found: value, .. }) = step;
            last_seen[key] = value;
            world.store.lock().answer(call, step);
        }
    }
}
