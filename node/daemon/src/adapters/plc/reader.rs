//! Keeps a session with each endpoint of a source, and a subscription on the one that is chosen.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use futures_util::future::join_all;
use opcua::client::Session;
use opcua::types::VariableId;
use plantmesh_core::diagnostic::printable;
use plantmesh_core::endpoints::Endpoints;
use plantmesh_core::plant::Source;
use plantmesh_core::tags::{Granted, SourceTags};
use plantmesh_mesh::host::{Clock, Mono};
use tokio::sync::watch;
use tokio::time::{Instant, sleep};

use super::connection::Connection;
use super::items::Items;
use super::orphans::Orphans;
use super::pace::{Pace, Turns};
use super::succession::Ticket;
use super::types::Types;
use super::{Dialer, subscription};

const BACK_OFF_MIN: Duration = Duration::from_millis(50);
const BACK_OFF_MAX: Duration = Duration::from_secs(1);
/// How often each server of a redundant PLC is asked for its ServiceLevel.
const LEVEL_PERIOD: Duration = Duration::from_millis(500);

pub struct Reader {
    pub dialer: Dialer,
    pub source: Source,
    pub tags: Arc<SourceTags>,
    pub clock: Arc<dyn Clock>,
    pub ticket: Ticket,
    pub orphans: Arc<Orphans>,
}

impl Reader {
    /// Reads until its ticket ends, then closes its sessions.
    pub async fn run(self) {
        tokio::select! {
            () = self.ticket.superseded() => {}
            () = self.orphans.wait_for_room(&self.tags) => {}
        }
        let urls = Vec::from_iter(self.source.endpoints());
        let endpoints = watch::Sender::new(Endpoints::new(urls.len(), self.clock.now()));
        let lines = Vec::from_iter(urls.into_iter().enumerate().map(|(number, url)| {
            Line { reader: &self, endpoints: &endpoints, number }.keep_open(url)
        }));
        join_all(lines).await;
        self.tags.down("its settings have changed, or the node is stopping");
    }
}

/// The work on one endpoint. Those of a source share a task, so one never writes to the tag table
/// after the other has taken over.
struct Line<'a> {
    reader: &'a Reader,
    endpoints: &'a watch::Sender<Endpoints>,
    number: usize,
}

impl Line<'_> {
    async fn keep_open(self, url: &str) {
        let Reader { dialer, source, ticket, orphans, .. } = self.reader;
        let (mut pace, mut back_off) = (Pace::default(), BACK_OFF_MIN);
        while ticket.is_current() {
            let started = Instant::now();
            // Never cancelled, as that could leave a session behind.
            match Connection::open(dialer, source, url).await {
                Ok(connection) => {
                    orphans.note_session();
                    if let Err(error) = self.follow(&connection.session, &mut pace).await {
                        self.fail(&error).await;
                    }
                    connection.close().await;
                }
                Err(error) => self.fail(&error).await,
            }
            if started.elapsed() > BACK_OFF_MAX {
                back_off = BACK_OFF_MIN;
            }
            // The jitter keeps the nodes of a cell from all calling a starting PLC at once.
            let pause = back_off.mul_f64(rand::random_range(0.75..1.0));
            _ = tokio::time::timeout(pause, ticket.superseded()).await;
            back_off = BACK_OFF_MAX.min(back_off * 2);
        }
    }

    async fn fail(&self, error: &anyhow::Error) {
        // The text may come from the PLC.
        let reason = printable(&format!("{error:#}"));
        let down = self.tell(|endpoints, now| endpoints.failed(self.number, reason, now));
        // The reader that this one replaces may hold the PLC's last session.
        if let Some(reason) = down
            && !self.reader.ticket.evict_predecessors().await
            && self.endpoints.borrow().in_use().is_none()
        {
            self.reader.tags.down(reason);
        }
    }

    /// Returns when the session has failed, or is no longer wanted.
    async fn follow(&self, session: &Session, pace: &mut Pace) -> Result<()> {
        let Reader { tags, ticket, .. } = self.reader;
        let (items, granted) = tokio::select! {
            biased;
            () = ticket.superseded() => return Ok(()),
            subscribed = self.subscribe_when_chosen(session, pace) => subscribed?,
        };
        if !self.tell(|endpoints, _| endpoints.take_over(self.number)) {
            return Ok(());
        }
        ticket.forget_predecessors();
        let quiet_limit = granted.quiet_limit();
        tags.connected(Granted { endpoint: self.number, ..granted });
        let (types, turns) = (Types::new(tags, items.namespaces.clone()), Turns::default());
        tokio::select! {
            biased;
            () = ticket.ended() => Ok(()),
            () = self.until(|endpoints| endpoints.in_use() != Some(self.number)) => Ok(()),
            Err(error) = subscription::receive(session, tags, &types, quiet_limit) => Err(error),
            Err(error) = self.tend(session, items, &types, &turns) => Err(error),
            never = types.learn(session, &turns) => match never {},
        }
    }

    async fn subscribe_when_chosen<'a>(
        &'a self,
        session: &'a Session,
        pace: &'a mut Pace,
    ) -> Result<(Items<'a>, Granted)> {
        let is_chosen = |endpoints: &Endpoints| endpoints.chosen() == Some(self.number);
        loop {
            self.ask_level(session).await?;
            if tokio::time::timeout(LEVEL_PERIOD, self.until(is_chosen)).await.is_ok() {
                break;
            }
        }
        let (mut items, mut granted) = Items::subscribe(session, &self.reader.source, pace).await?;
        if items.is_plc_full() && self.reader.ticket.evict_predecessors().await {
            let refused = granted.refused.iter().map(|refusal| refusal.index).collect();
            granted = items.add(refused).await?;
        }
        Ok((items, granted))
    }

    /// The periodic checks and retries.
    async fn tend(
        &self,
        session: &Session,
        mut items: Items<'_>,
        types: &Types<'_>,
        turns: &Turns,
    ) -> Result<Infallible> {
        loop {
            for _ in 0..2 {
                sleep(LEVEL_PERIOD).await;
                // Whether the link lives is for the subscription to show.
                _ = turns.take(self.ask_level(session)).await;
            }
            turns.take(items.tend(&self.reader.tags, types)).await?;
        }
    }

    async fn ask_level(&self, session: &Session) -> Result<()> {
        let mut level = None;
        if self.reader.source.backup_endpoint.is_some() {
            let read = subscription::read_value(session, VariableId::Server_ServiceLevel).await;
            level = read.context("cannot read the PLC's ServiceLevel")?;
        }
        self.tell(|endpoints, now| endpoints.answered(self.number, level.unwrap_or(u8::MAX), now));
        Ok(())
    }

    fn tell<T>(&self, news: impl FnOnce(&mut Endpoints, Mono) -> T) -> T {
        let mut answer = None;
        self.endpoints.send_modify(|endpoints| {
            answer = Some(news(endpoints, self.reader.clock.now()));
        });
        self.reader.tags.warn(self.endpoints.borrow().warning());
        answer.expect("send_modify runs its closure")
    }

    async fn until(&self, holds: impl FnMut(&Endpoints) -> bool) {
        _ = self.endpoints.subscribe().wait_for(holds).await;
    }
}
