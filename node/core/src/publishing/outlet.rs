//! An output that the groups sending to one destination share, and the probes that it hears.

use std::io;
use std::sync::{Arc, Weak};
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::{AbortHandle, abortable};
use parking_lot::Mutex;
use plantmesh_mesh::host::{Host, Lane};
use tokio::sync::broadcast::error::TryRecvError;
use tokio::sync::{OnceCell, broadcast};

use crate::plant::Publisher;
use crate::ports::{Destination, Output, Ports};

/// Probes are taken no faster than this. The transport drops what piles up.
const PROBE_GAP: Duration = Duration::from_millis(10);
/// How many probes wait for a group. Beyond that the oldest is dropped, and its sender asks again.
const PROBES_WAITING_MAX: usize = 64;

pub(crate) struct Outlet {
    host: Host,
    ports: Arc<dyn Ports>,
    pub destination: Destination,
    output: OnceCell<Arc<dyn Output>>,
    hearing: Mutex<Weak<Hearing>>,
}

/// The task that takes an output's probes, for as long as any group has an [`Inbox`].
struct Hearing {
    heard: broadcast::Sender<Arc<[u8]>>,
    task: AbortHandle,
}

/// One group's copy of the probes.
pub(super) struct Inbox {
    heard: broadcast::Receiver<Arc<[u8]>>,
    _hearing: Arc<Hearing>,
}

impl Outlet {
    pub fn new(host: Host, ports: Arc<dyn Ports>, destination: Destination) -> Outlet {
        Outlet { host, ports, destination, output: OnceCell::new(), hearing: Mutex::default() }
    }

    pub fn destination_of(publisher: &Publisher) -> Destination {
        let Publisher { url, interface, multicast_ttl, .. } = publisher;
        let multicast_ttl = Some(*multicast_ttl);
        Destination { url: url.clone(), interface: interface.clone(), multicast_ttl }
    }

    /// Opens the output when it is first needed.
    pub async fn open(&self) -> io::Result<Arc<dyn Output>> {
        let open = || async { self.ports.open_output(&self.destination).await.map(Arc::from) };
        self.output.get_or_try_init(open).await.cloned()
    }

    pub(super) fn inbox(&self, output: &Arc<dyn Output>) -> Inbox {
        let mut shared = self.hearing.lock();
        let hearing = shared.upgrade().unwrap_or_else(|| Arc::new(self.hear(output.clone())));
        *shared = Arc::downgrade(&hearing);
        Inbox { heard: hearing.heard.subscribe(), _hearing: hearing }
    }

    fn hear(&self, output: Arc<dyn Output>) -> Hearing {
        let heard = broadcast::Sender::new(PROBES_WAITING_MAX);
        let (inboxes, clock) = (heard.clone(), self.host.clock.clone());
        let (hearing, task) = abortable(async move {
            let mut probes = output.probes();
            while let Some(probe) = probes.next().await {
                _ = inboxes.send(probe.into());
                clock.sleep(PROBE_GAP).await;
            }
        });
        self.host.spawn(Lane::Background, async { _ = hearing.await });
        Hearing { heard, task }
    }
}

impl Drop for Hearing {
    fn drop(&mut self) {
        self.task.abort();
    }
}

impl Inbox {
    pub fn drain(&mut self, mut take: impl FnMut(&[u8])) {
        loop {
            match self.heard.try_recv() {
                Ok(probe) => take(&probe),
                Err(TryRecvError::Lagged(_)) => {}
                Err(TryRecvError::Empty | TryRecvError::Closed) => return,
            }
        }
    }
}
