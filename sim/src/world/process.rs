//! One run of the program on a machine: its tasks, which can be frozen or killed together.
//!
//! The tasks that openraft and chitchat spawn for themselves are out of reach, but they can affect
//! the world only through a seam, and each seam holds or drops what they ask of it.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock, Weak};
use std::task::{Poll, Waker};

use futures_util::future::{BoxFuture, poll_fn};
use parking_lot::Mutex;
use plantmesh_mesh::host::{Caller, Endpoint, Lane, Tasks};
use tokio::task::JoinSet;

use crate::determinism::as_node;

/// Stands for the kernel's socket buffers: what a frozen process cannot hold is dropped.
const HELD_MAX: usize = 4096;

pub(super) struct Process {
    pub machine: usize,
    pub endpoint: OnceLock<Weak<dyn Endpoint>>,
    /// The processes whose greeting this one has accepted, by id.
    pub callers: Mutex<BTreeMap<u64, Caller>>,
    pub id: u64,
    state: Arc<Mutex<State>>,
    tasks: Mutex<JoinSet<()>>,
}

#[derive(Default)]
struct State {
    is_dead: bool,
    is_frozen: bool,
    sleepers: Vec<Waker>,
    held: Vec<Box<dyn FnOnce() + Send>>,
}

impl Process {
    pub fn new(machine: usize, id: u64) -> Arc<Process> {
        let (endpoint, callers, state, tasks) = Default::default();
        Arc::new(Process { machine, endpoint, callers, id, state, tasks })
    }

    pub fn is_dead(&self) -> bool {
        self.state.lock().is_dead
    }

    pub fn kill(&self) {
        let held =
            std::mem::replace(&mut *self.state.lock(), State { is_dead: true, ..State::default() });
        drop(held);
        self.tasks.lock().abort_all();
    }

    pub fn set_frozen(&self, is_frozen: bool) {
        let mut state = self.state.lock();
        state.is_frozen = is_frozen;
        if !is_frozen {
            let (sleepers, held) =
                (std::mem::take(&mut state.sleepers), std::mem::take(&mut state.held));
            drop(state);
            sleepers.into_iter().for_each(Waker::wake);
            held.into_iter().for_each(|action| as_node(self.machine, action));
        }
    }

    /// Does it now, when the process is thawed, or never if it is dead.
    pub fn when_running(&self, action: impl FnOnce() + Send + 'static) {
        let mut state = self.state.lock();
        if !state.is_frozen && !state.is_dead {
            drop(state);
            as_node(self.machine, action);
        } else if !state.is_dead && state.held.len() < HELD_MAX {
            state.held.push(Box::new(action));
        }
    }

    pub fn run(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.spawn(Lane::Background, Box::pin(task));
    }
}

impl Tasks for Process {
    fn spawn(&self, _: Lane, mut task: BoxFuture<'static, ()>) {
        let (state, machine) = (self.state.clone(), self.machine);
        let gated = poll_fn(move |context| {
            let mut state = state.lock();
            if state.is_dead {
                return Poll::Ready(());
            }
            if state.is_frozen {
                state.sleepers.push(context.waker().clone());
                return Poll::Pending;
            }
            drop(state);
            as_node(machine, || task.as_mut().poll(context))
        });
        let mut tasks = self.tasks.lock();
        while tasks.try_join_next().is_some() {}
        tasks.spawn(gated);
    }
}
