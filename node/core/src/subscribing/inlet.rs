//! The input that the reader groups of one address share.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use plantmesh_mesh::host::Mono;

use super::{Subscribers, Task};

const RETRY: Duration = Duration::from_secs(1);
/// After this much, the other tasks of the data thread have their turn. What arrives meanwhile
/// waits in the input, which drops what it has no room for.
const TURN_MESSAGES_MAX: usize = 16;
const TURN_BYTES_MAX: usize = 32 << 10;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Address {
    pub url: String,
    pub interface: Option<String>,
}

pub(super) struct Inlet {
    pub hearing: Hearing,
    pub _task: Task,
}

#[derive(Clone, Default)]
pub(super) enum Hearing {
    #[default]
    Opening,
    /// With the time of the last message, whoever it was for.
    Open(Option<Mono>),
    Failed(String),
}

impl Subscribers {
    /// Never completes.
    pub(super) async fn listen(self: Arc<Self>, address: Address) {
        loop {
            let Err(error) = self.receive(&address).await;
            let cause = format!("it cannot listen on {}: {error}", address.url);
            self.note_hearing(&address, Hearing::Failed(cause));
            self.mesh.host().clock.sleep(RETRY).await;
        }
    }

    async fn receive(&self, address: &Address) -> io::Result<std::convert::Infallible> {
        let mut input = self.ports.open_input(&address.url, address.interface.as_deref()).await?;
        self.note_hearing(address, Hearing::Open(None));
        loop {
            let (mut messages, mut bytes) = (0, 0);
            while messages < TURN_MESSAGES_MAX && bytes < TURN_BYTES_MAX {
                let message = input.receive().await?;
                (messages, bytes) = (messages + 1, bytes + message.len());
                self.deliver_to_groups(address, message);
            }
            tokio::task::yield_now().await;
        }
    }

    fn deliver_to_groups(&self, address: &Address, message: &[u8]) {
        let (state, now) = (&mut *self.state.lock(), self.mesh.host().clock.now());
        let Some(inlet) = state.inlets.get_mut(address) else { return };
        inlet.hearing = Hearing::Open(Some(now));
        for name in state.routes.get(address).into_iter().flat_map(|it| it.groups_for(message)) {
            let Some(group) = state.groups.get_mut(name) else { continue };
            group.receive(message, &*self.keys, self.callback.get().is_some(), now);
        }
    }

    fn note_hearing(&self, address: &Address, hearing: Hearing) {
        if let Some(inlet) = self.state.lock().inlets.get_mut(address) {
            inlet.hearing = hearing;
        }
        self.review_now.notify_one();
    }
}
