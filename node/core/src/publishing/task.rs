//! The task of one lease: stand by, drive its groups while holding it, and let go.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use plantmesh_mesh::host::{Mono, Timer};
use plantmesh_pubsub::redundancy::{Candidacy, Lease, PubSubState, UNFENCED};
use tokio::sync::watch;

use super::slot::{Fault, OUTPUT_RETRY, Output, Slot};
use super::stream::Stream;
use super::turn::Turn;
use super::{Activity, Charter, Context, Leave, Order, Role, Seat};
use crate::plant::Redundancy;

const READY: &str = "its sources have made their first attempt";
/// How often a standby looks whether it still has its keys.
const KEYS_CHECK: Duration = Duration::from_secs(1);

type Opened = (usize, Result<Stream, String>);

struct Task {
    context: Arc<Context>,
    charter: Arc<Charter>,
    /// One for each of the charter's groups.
    slots: Vec<Slot>,
    openings: FuturesUnordered<BoxFuture<'static, Opened>>,
    /// Declared before `turn`, so that a lease is no longer wanted by the time it is given up.
    candidacy: Option<Box<dyn Candidacy>>,
    turn: Option<Turn>,
    why_standby: String,
    /// When a standby next looks at what may stop it.
    next_look: Mono,
    /// For the beats, so that an interval allocates nothing.
    timer: Timer,
}

enum Event {
    Order(Order),
    Dismissed,
    Opened(Box<Opened>),
    Won(Box<dyn Lease>),
    Ended,
    Trouble,
    Due,
}

pub(crate) async fn run(
    context: Arc<Context>,
    charter: Arc<Charter>,
    mut orders: watch::Receiver<Order>,
) {
    let (slots, openings, candidacy, turn) = Default::default();
    let (why_standby, next_look) = (READY.into(), Mono::NEVER);
    let timer = Timer::new(async {});
    let mut task =
        Task { context, charter, slots, openings, candidacy, turn, why_standby, next_look, timer };
    let mut troubles = task.context.coordinator.troubles.subscribe();
    let mut event = Event::Order(orders.borrow_and_update().clone());
    let reason = loop {
        match event {
            Event::Order(order) => match order {
                Order::Follow(charter) => task.follow(charter),
                Order::Yield(charter, successor, motive) => {
                    task.let_go(Some(&successor), motive.reason(&successor));
                    task.follow(charter);
                }
                Order::Leave { why, successor } => break task.leave(why, successor),
            },
            Event::Dismissed => {
                task.candidacy = None;
                task.end_turn(None);
                break "the running revision no longer has this group".to_owned();
            }
            Event::Opened(opened) => task.install(*opened),
            Event::Won(lease) => task.take_up(lease),
            Event::Ended => task.lose(),
            Event::Trouble => task.note_trouble(),
            Event::Due => task.do_what_is_due().await,
        }
        let has_readers = task.slots.last().is_some_and(|slot| slot.part.writing.is_none());
        event = tokio::select! {
            biased;
            changed = orders.changed() => match changed {
                Ok(()) => Event::Order(orders.borrow_and_update().clone()),
                Err(_) => Event::Dismissed,
            },
            Ok(()) = troubles.changed(), if has_readers => Event::Trouble,
            event = task.next_event() => event,
        };
    };
    task.context.roles.end(&task.charter.key, &reason);
}

impl Task {
    /// Safe to cancel.
    async fn next_event(&mut self) -> Event {
        let Task { context, charter, openings, candidacy, turn, next_look, timer, .. } = self;
        let clock = &context.mesh.host().clock;
        let sleep_until = async |due| match due {
            Mono::NEVER => std::future::pending().await,
            due => clock.sleep_until(due).await,
        };
        let of_lease = async {
            match (turn, candidacy) {
                (Some(turn), _) => {
                    let due = turn.due();
                    clock.set(timer, due);
                    tokio::select! {
                        biased;
                        () = std::future::poll_fn(|context| turn.lease.poll_ended(context)) => Event::Ended,
                        () = timer, if due != Mono::NEVER => Event::Due,
                    }
                }
                (None, Some(candidacy)) => tokio::select! {
                    biased;
                    () = context.rival_appears(charter) => Event::Due,
                    lease = candidacy.won() => Event::Won(lease),
                    () = sleep_until(*next_look) => Event::Due,
                },
                (None, None) => sleep_until(*next_look).map(|()| Event::Due).await,
            }
        };
        tokio::select! {
            biased;
            Some(opened) = openings.next() => Event::Opened(opened.into()),
            event = of_lease => event,
        }
    }

    fn follow(&mut self, charter: Arc<Charter>) {
        if Arc::ptr_eq(&charter, &self.charter) && !self.slots.is_empty() {
            return;
        }
        if !charter.has_terms_of(&self.charter) && self.candidacy.is_some() {
            // With the new request in place, the lease comes straight back with its new claims.
            self.candidacy = Some(self.context.acquire(&charter));
            self.end_turn(None);
            self.why_standby = READY.into();
        }
        let before = self.slots.drain(..).map(|slot| (slot.part.name.clone(), slot));
        let mut before = BTreeMap::from_iter(before);
        self.slots.extend(charter.groups.iter().map(|part| match before.remove(&part.name) {
            Some(slot) => slot.revise(part.clone()),
            None => Slot::new(part.clone()),
        }));
        self.charter = charter;
        if let Some(turn) = &self.turn {
            // A group that has only changed its name must keep a silence that is still owed.
            let (now, claims) = (self.context.mesh.host().clock.now(), self.charter.claims.list());
            let is_silent = before.values().any(|slot| slot.result() == Some(&Err(Fault::Silence)));
            for slot in self.slots.iter_mut().filter(|slot| is_silent && slot.result().is_none()) {
                slot.begin(&*turn.lease, |claim| claims[claim].jump_limit(), now);
            }
            self.context
                .coordinator
                .give_up_seats(before.keys().map(String::as_str), &self.charter.key);
            self.take_seats();
        }
        self.openings.clear();
        if self.turn.is_some() || self.charter.mode != Redundancy::Cold {
            self.open_outputs(|_| true);
        } else {
            self.close_outputs();
        }
        self.review();
    }

    fn open_outputs(&mut self, is_needed: impl Fn(&Output) -> bool) {
        for (position, slot) in self.slots.iter_mut().enumerate() {
            if let Some(writing) = slot.part.writing.as_ref().filter(|_| is_needed(&slot.output)) {
                let opening = Stream::open(writing.plan.clone());
                self.openings.push(opening.map(move |opened| (position, opened)).boxed());
                if !matches!(slot.output, Output::Opening(_)) {
                    slot.output = Output::Opening(None);
                }
            }
        }
    }

    fn close_outputs(&mut self) {
        self.openings.clear();
        self.slots.iter_mut().for_each(|slot| slot.output = Output::Closed);
    }

    fn install(&mut self, first: Opened) {
        let mut next = Some(first);
        while let Some((position, opened)) = next {
            let slot = &mut self.slots[position];
            if let (Err(_), Some(writing)) = (&opened, &slot.part.writing) {
                let (pause, plan) =
                    (self.context.mesh.host().clock.sleep(OUTPUT_RETRY), writing.plan.clone());
                let again = pause.then(|()| Stream::open(plan));
                self.openings.push(again.map(move |opened| (position, opened)).boxed());
            }
            slot.install(opened);
            next = self.openings.next().now_or_never().flatten();
        }
        self.review();
    }

    /// Stands for the lease unless something forbids it, and brings the role up to date.
    fn review(&mut self) {
        let (context, ttl) = (self.context.clone(), self.context.mesh.timing().ttl());
        let now = context.mesh.host().clock.now();
        self.next_look = Mono::NEVER;
        if let Some(problem) =
            self.total_failure().filter(|_| self.charter.mode != Redundancy::Cold)
        {
            self.candidacy = None;
            self.let_go(None, READY.into());
            return self.set_role(Activity::Blocked, problem);
        }
        if let Some(turn) = &mut self.turn {
            turn.plan(&self.charter, &self.slots, &context);
            turn.run(&self.charter, &mut self.slots, &context);
            return self.show_turn();
        }
        if let Some(node) = context.rival(&self.charter) {
            (self.candidacy, self.next_look) = (None, now + ttl / 2);
            let reason = format!(
                "{node} ran this stream with redundancy none, and has not said that it has stopped; \
                 if {node} is off, drain or remove it"
            );
            return self.set_role(Activity::Blocked, reason);
        }
        let is_opening = self.slots.iter().any(|slot| matches!(slot.output, Output::Opening(_)));
        if self.candidacy.is_none() && is_opening {
            return;
        }
        self.candidacy.get_or_insert_with(|| context.acquire(&self.charter));
        let secured = self.charter.plans().filter_map(|plan| plan.settings.security.as_ref());
        let mut lack = None;
        for security in secured {
            self.next_look = now + KEYS_CHECK;
            lack = lack.or_else(|| context.keys.current(&security.group).err());
        }
        match lack {
            Some(cause) => {
                self.next_look = now + ttl / 2;
                self.set_role(Activity::Blocked, Fault::Key(cause).to_string());
            }
            None => self.set_role(Activity::Standby, self.why_standby.clone()),
        }
    }

    /// Why no group at all has an output.
    fn total_failure(&self) -> Option<String> {
        let problems = self.slots.iter().map(|slot| match &slot.output {
            Output::Failed(problem) => Some(problem),
            _ => None,
        });
        problems.collect::<Option<Vec<_>>>()?.first().copied().cloned()
    }

    fn take_up(&mut self, lease: Box<dyn Lease>) {
        self.turn = Some(Turn::begin(lease, &self.charter, &mut self.slots, &self.context));
        self.open_outputs(|output| matches!(output, Output::Closed));
        self.take_seats();
        self.review();
    }

    fn take_seats(&self) {
        let Some(turn) = &self.turn else { return };
        let seat = Seat { lease: self.charter.key.clone(), token: turn.lease.token() };
        self.context
            .coordinator
            .take_seats(self.slots.iter().map(|it| it.part.name.as_str()), &seat);
    }

    async fn do_what_is_due(&mut self) {
        let Some(turn) = &mut self.turn else { return self.review() };
        let has_news = turn.run(&self.charter, &mut self.slots, &self.context);
        let is_behind = turn.due() <= self.context.mesh.host().clock.now();
        if has_news {
            self.show_turn();
        }
        if is_behind {
            let_others_run().await;
        }
    }

    fn note_trouble(&mut self) {
        let readers = self.slots.iter_mut().filter(|slot| slot.part.writing.is_none());
        readers.for_each(|slot| slot.due = Mono(0));
        self.review();
    }

    fn show_turn(&mut self) {
        let Some(turn) = &mut self.turn else { return };
        turn.store_states(&mut self.slots, &self.context);
        if let Some(role) = turn.role(&self.charter, &self.slots, &self.context) {
            self.context.roles.set(&self.charter.key, role);
        }
    }

    fn lose(&mut self) {
        let token = self.turn.as_ref().map(|turn| turn.lease.token());
        let reason = match self.context.leases.acting_token(&self.charter.key) == token {
            true => "it has sent all that one tenure may, and starts another",
            false => "its support lapsed, and another node revoked its lease",
        };
        self.let_go(None, reason.into());
    }

    /// Becomes a standby, if it is not one.
    fn let_go(&mut self, successor: Option<&str>, reason: String) {
        if self.end_turn(successor) {
            self.why_standby = reason;
            self.slots.iter_mut().for_each(Slot::stand_by);
            if self.charter.mode == Redundancy::Cold {
                self.close_outputs();
            }
            if self.candidacy.is_some() {
                self.review();
            }
        }
    }

    fn end_turn(&mut self, successor: Option<&str>) -> bool {
        let Some(Turn { lease, .. }) = self.turn.take() else { return false };
        let groups = self.slots.iter().map(|slot| slot.part.name.as_str());
        self.context.coordinator.give_up_seats(groups, &self.charter.key);
        self.slots.iter_mut().for_each(|slot| slot.write_checkpoint(&self.context, &*lease));
        lease.release(successor);
        true
    }

    fn leave(&mut self, why: Leave, successor: Option<String>) -> String {
        let (why, states) = (why.reason(), self.context.states.clone());
        self.candidacy = None;
        match (self.end_turn(successor.as_deref()), successor) {
            (false, _) => why.into(),
            _ if self.charter.is_solo() => {
                for slot in &mut self.slots {
                    slot.set_state(&*states, UNFENCED, PubSubState::Paused);
                    states.set_state(&slot.part.connection, UNFENCED, PubSubState::Paused);
                }
                why.into()
            }
            (true, Some(successor)) => format!("{why}, and hands over to {successor}"),
            (true, None) => format!("{why}, and releases the lease"),
        }
    }

    /// For a node that does not hold the lease.
    fn set_role(&self, activity: Activity, reason: String) {
        let cannot_send = self.slots.iter().any(|slot| slot.cannot_send(&self.context));
        let role = Role { activity, token: None, reason, cannot_send, blocked: BTreeMap::new() };
        self.context.roles.set(&self.charter.key, role);
    }
}

async fn let_others_run() {
    let mut has_yielded = false;
    std::future::poll_fn(|context| {
        if std::mem::replace(&mut has_yielded, true) {
            return Poll::Ready(());
        }
        context.waker().wake_by_ref();
        Poll::Pending
    })
    .await;
}
