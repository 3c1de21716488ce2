//! Simulated PLCs, and the wires to the subscriber and to the application.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{AbortHandle, Abortable, BoxFuture};
use plantmesh_core::plant::{KeyService, SecurityGroup, Source};
use plantmesh_core::ports::{Destination, Dispatch, Input, Output, Ports, Post};
use plantmesh_core::security_groups::Grant;
use plantmesh_core::tags::{Granted, SourceTags};
use plantmesh_pubsub::{BuiltInType, Value};

use super::World;
use super::faults::Trap;
use super::process::Process;
use crate::plant::UNKNOWN_HOST;

const CONNECT_TIME: Duration = Duration::from_millis(30);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(1);
const RECONNECT_PAUSE: Duration = Duration::from_millis(400);
const REQUEST_TIME: Duration = Duration::from_millis(2);
const PUBLISH_PERIOD: Duration = Duration::from_millis(250);
/// Only this many tags of a source change, so that a large plant costs little to simulate.
const CHANGING_TAGS: usize = 8;

#[derive(Clone)]
pub(super) struct SimPorts {
    pub world: Arc<World>,
    pub process: Arc<Process>,
}

struct StopOnDrop(AbortHandle);

impl Drop for StopOnDrop {
    fn drop(&mut self) {
        self.0.abort();
    }
}

impl Ports for SimPorts {
    fn read_source(&self, source: &Source, tags: Arc<SourceTags>) -> Box<dyn Send + Sync> {
        let (handle, registration) = AbortHandle::new_pair();
        let reading = Abortable::new(self.clone().read(source.clone(), tags), registration);
        self.process.run(async { _ = reading.await });
        Box::new(StopOnDrop(handle))
    }

    fn open_output(&self, to: &Destination) -> BoxFuture<'static, io::Result<Box<dyn Output>>> {
        let (ports, machine) = (self.clone(), self.world.machine(self.process.machine));
        let is_unknown = to.url.starts_with(&format!("{UNKNOWN_HOST}{}:", machine.index));
        Box::pin(async move {
            // A node opens outputs between any two revisions, so none passes unseen.
            ports.world.observer.lock().note_revision(&ports.world, &machine);
            match is_unknown {
                true => Err(io::Error::other("the name does not resolve")),
                false => Ok(Box::new(ports) as Box<dyn Output>),
            }
        })
    }

    fn open_input(
        &self,
        url: &str,
        _: Option<&str>,
    ) -> BoxFuture<'static, io::Result<Box<dyn Input>>> {
        let input = self.world.clone().listen(self.process.clone(), url);
        Box::pin(async { Ok(input) })
    }

    fn pull_keys(
        &self,
        group: &SecurityGroup,
        _: &KeyService,
    ) -> BoxFuture<'static, Result<Grant, String>> {
        let is_reached = self.world.machine(self.process.machine).can_hear_since(Duration::MAX);
        let grant = is_reached.then(|| self.world.outside_keys(group));
        Box::pin(async { grant.ok_or_else(|| "the key service does not answer".into()) })
    }

    fn open_dispatch(&self, _: &str) -> Box<dyn Dispatch> {
        Box::new(self.clone())
    }
}

impl Dispatch for SimPorts {
    fn post(&self, post: Post) -> BoxFuture<'static, io::Result<u16>> {
        let (world, machine) = (self.world.clone(), self.world.machine(self.process.machine));
        Box::pin(async move {
            tokio::time::sleep(REQUEST_TIME).await;
            let is_answered = machine.can_dispatch_since(Duration::MAX);
            if !(post.may_send)() || !is_answered && world.random(2) == 0 {
                return Err(io::ErrorKind::ConnectionRefused.into());
            }
            world.trace(machine.index, machine.index, &post.body);
            let mut observer = world.observer.lock();
            world.dispatches.lock().take(
                &world,
                &machine,
                &post,
                is_answered,
                &mut observer.findings,
            );
            drop(observer);
            is_answered.then_some(204).ok_or(io::ErrorKind::TimedOut.into())
        })
    }
}

impl SimPorts {
    async fn read(self, source: Source, tags: Arc<SourceTags>) {
        let machine = self.world.machine(self.process.machine);
        let outage = || machine.plc_outage(&source.name);
        let sample = |count: usize| {
            let now = self.world.elapsed();
            let tags = source.tags.iter().take(count).enumerate();
            tags.map(move |(index, tag)| (index, value(tag.data_type, now, index).into()))
        };
        loop {
            tokio::time::sleep(if outage() == Some(true) { CONNECT_TIMEOUT } else { CONNECT_TIME })
                .await;
            if outage().is_none() {
                let (sampling, keep_alive) = (Some(source.sampling), PUBLISH_PERIOD);
                tags.connected(Granted { sampling, keep_alive, ..Granted::default() });
                tags.update(sample(usize::MAX));
                while outage() != Some(false) && tags.patience().is_some() {
                    tokio::time::sleep(PUBLISH_PERIOD).await;
                    if outage().is_none() {
                        tags.update(sample(CHANGING_TAGS));
                    }
                }
            }
            tags.down("the PLC does not answer");
            tokio::time::sleep(RECONNECT_PAUSE).await;
        }
    }
}

/// A changing tag of a wide type holds the millisecond of its sampling, so that a subscriber can
/// tell its age. Every other number is zero.
pub(super) fn value(data_type: Option<BuiltInType>, now: Duration, index: usize) -> Value {
    let millis = if index < CHANGING_TAGS { now.as_millis() as u32 } else { 0 };
    match data_type.unwrap_or(BuiltInType::Double) {
        BuiltInType::Double => Value::Double(millis.into()),
        BuiltInType::Int64 => Value::Int64(millis.into()),
        BuiltInType::UInt64 => Value::UInt64(millis.into()),
        BuiltInType::Int32 => Value::Int32(millis as i32),
        BuiltInType::UInt32 => Value::UInt32(millis),
        BuiltInType::Float => Value::Float(millis as f32),
        BuiltInType::Int16 => Value::Int16(0),
        BuiltInType::UInt16 => Value::UInt16(0),
        BuiltInType::SByte => Value::SByte(0),
        BuiltInType::Byte => Value::Byte(0),
        BuiltInType::Boolean => Value::Boolean(true),
        BuiltInType::String => Value::String(Some("text".into())),
        _ => Value::Null,
    }
}

impl Output for SimPorts {
    fn send(&self, message: &[u8]) -> io::Result<()> {
        let (world, machine) = (self.world.clone(), self.world.machine(self.process.machine));
        if !machine.can_send_since(Duration::MAX) {
            return Err(io::ErrorKind::NetworkUnreachable.into());
        }
        let Some(decoded) = world.observer.lock().note_lease_check(&world, &machine, message)
        else {
            return Ok(());
        };
        world.trace(machine.index, machine.index, message);
        let was_frozen = world.spring(machine.index, Trap::Send) || machine.is_frozen();
        self.process.when_running(move || {
            world.observer.lock().hear(&world, &machine, &decoded, was_frozen);
        });
        Ok(())
    }
}
