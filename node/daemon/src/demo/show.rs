//! The demo's plot: values flow, the active node dies, another takes over, the dead one returns.

use std::convert::Infallible;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use tokio::time::{sleep, timeout};

use super::Takeover;
use super::fleet::{self, Fleet, NAMES};
use super::screen::{Role, Screen};
use super::stream::Stream;

/// These set the pace for a reader; no result depends on them.
const ROW_INTERVAL: Duration = Duration::from_millis(300);
const CALM: Duration = Duration::from_millis(2500);
const OUTAGE: Duration = Duration::from_millis(1600);

/// No kill starts this close to the end, where its takeover might be cut off.
const LAST_KILL_BEFORE_END: Duration = Duration::from_secs(1);
/// A message that arrives this long after a kill was not sent by the killed process.
const IN_FLIGHT_MAX: Duration = Duration::from_millis(500);
const TAKEOVER_PATIENCE: Duration = Duration::from_secs(10);

pub struct Show<'a> {
    screen: Screen,
    stream: &'a Stream,
    started: Instant,
    roles: [Role; NAMES.len()],
}

impl<'a> Show<'a> {
    pub fn new(screen: Screen, stream: &'a Stream) -> Self {
        Self { screen, stream, started: Instant::now(), roles: [Role::Standby; _] }
    }

    pub async fn play(
        mut self,
        mut fleet: Fleet<'_>,
        duration: Option<Duration>,
        takeovers: &mut Vec<Takeover>,
    ) -> Result<()> {
        let duration = duration.unwrap_or(Duration::MAX);
        let last_kill = duration.saturating_sub(LAST_KILL_BEFORE_END);
        let rounds = async {
            self.look_at(&mut fleet).await?;
            self.screen.headings()?;
            loop {
                self.flow_while(pause(CALM.min(duration / 3))).await?;
                let (active, is_leader) = self.look_at(&mut fleet).await?;
                if self.started.elapsed() > last_kill {
                    continue;
                }
                takeovers.extend(self.kill(&mut fleet, active, is_leader).await?);
                self.screen.headings()?;
                self.flow_while(pause(OUTAGE)).await?;
                fleet.nodes[active].start()?;
                self.roles[active] = Role::Starting;
                self.screen.line(format_args!(
                    "\n  Node {} starts again, and rejoins as a standby.\n",
                    NAMES[active]
                ))?;
                self.look_at(&mut fleet).await?;
            }
        };
        let ended: Result<Result<Infallible>, _> = timeout(duration, rounds).await;
        ended.map_or(Ok(()), |failed| failed.map(drop))
    }

    /// Waits until all nodes are ready. Returns the active one, and whether it leads the quorum.
    async fn look_at(&mut self, fleet: &mut Fleet<'_>) -> Result<(usize, bool)> {
        let status = self.flow_while(fleet.wait_until_redundant()).await?;
        let active = fleet::active(&status).context("no node is active")?;
        self.roles = [Role::Standby; _];
        self.roles[active] = Role::Active;
        Ok((active, status.quorum.leader.as_deref() == Some(NAMES[active])))
    }

    async fn kill(
        &mut self,
        fleet: &mut Fleet<'_>,
        victim: usize,
        was_leader: bool,
    ) -> Result<Option<Takeover>> {
        let node = &mut fleet.nodes[victim];
        self.screen.kill(node.name, node.process_id().context("it is not running")?, was_leader)?;
        let killed_at = Instant::now();
        node.kill()?;

        let resumed = self.stream.wait_for(|seen| {
            seen.latest_switch.as_ref().is_some_and(|switch| switch.first.at > killed_at)
                || seen.latest.as_ref().is_some_and(|latest| latest.at > killed_at + IN_FLIGHT_MAX)
        });
        let resumed = timeout(TAKEOVER_PATIENCE, resumed).await;
        let survivor = &mut fleet.nodes[(victim + 1) % NAMES.len()];
        let Ok(seen) = resumed else {
            let seconds = TAKEOVER_PATIENCE.as_secs();
            return Err(survivor.failure(&format!("saw no takeover within {seconds} s")));
        };
        let other_active = |status: &_| fleet::active(status).filter(|active| *active != victim);
        let status = survivor.wait_until("name a successor", |s| other_active(s).is_some()).await?;
        let successor = other_active(&status).context("no node is active")?;
        self.roles[victim] = Role::Dead;
        self.roles[successor] = Role::Active;

        let Some(switch) = seen?.latest_switch.filter(|switch| switch.first.at > killed_at) else {
            let name = NAMES[successor];
            self.screen.line(format_args!("  Node {name} had taken over just before: no gap."))?;
            return Ok(None);
        };
        let takeover = Takeover {
            from: NAMES[victim],
            to: NAMES[successor],
            was_leader,
            gap_ms: (switch.first.at - switch.last.at).as_micros() as f64 / 1e3,
            last_sequence_number: switch.last.sequence_number,
            first_sequence_number: switch.first.sequence_number,
        };
        self.screen.takeover(&takeover)?;
        Ok(Some(takeover))
    }

    /// Shows the newest message at a readable rate until `work` is done.
    async fn flow_while<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let mut work = std::pin::pin!(work);
        loop {
            if let Ok(done) = timeout(ROW_INTERVAL, &mut work).await {
                return done;
            }
            match self.stream.seen().latest.filter(|latest| latest.at.elapsed() < ROW_INTERVAL) {
                Some(latest) => self.screen.row(self.started.elapsed(), self.roles, &latest)?,
                None => self.screen.line("         (no message)")?,
            }
        }
    }
}

async fn pause(duration: Duration) -> Result<()> {
    sleep(duration).await;
    Ok(())
}
