//! The environment: time, the network, the log and restarts. It decides nothing for the protocol.

use std::collections::BTreeMap;
use std::sync::Arc;

use plantmesh_mesh::host::Mono;
use plantmesh_mesh::lease::{Lease, LeaseCommand, LeaseTable, Promise, Voter};

use super::identity::Hashed;
use super::node::{KEY, NODES, Node, Request};
use super::scope::{Scope, TICK, TTL, VOTERS, first_voters, second_voters};

/// A request of one node at one voter. It is a heartbeat if the epoch is the node's own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Exchange {
    pub node: usize,
    pub voter: usize,
    pub request: Request,
}

impl Exchange {
    pub fn is_heartbeat(&self) -> bool {
        self.request.epoch.node == NODES[self.node]
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Reply {
    Promised,
    Answer(Promise),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Step {
    Tick,
    RequestArrives(Exchange),
    ReplyArrives(Exchange),
    /// A node proposes its next epoch. The keeper may wait for an earlier command first.
    Propose {
        node: usize,
    },
    Commit(Hashed<LeaseCommand>),
    /// A node's view moves on by some number of commands.
    Learn {
        node: usize,
        commands: usize,
    },
    Restart {
        voter: usize,
    },
}

#[derive(Clone, Debug)]
pub struct World {
    pub now: Mono,
    pub nodes: [Arc<Node>; 2],
    pub voters: [Arc<Voter>; 4],
    /// Replies under way. Like requests, they are not used up.
    pub replies: BTreeMap<Exchange, Reply>,
    /// Commands that may yet commit. Committing does not use one up either.
    pub proposed: Vec<Hashed<LeaseCommand>>,
    /// The table after each command, from the oldest that a node still goes by.
    pub log: Vec<Hashed<LeaseTable>>,
    /// Each node's place in `log`.
    pub views: [usize; 2],
    pub history: History,
}

/// What the properties need to know of the past.
#[derive(Clone, Copy, Debug, Default, Hash)]
pub struct History {
    pub highest_token: u64,
    pub token_failed_to_rise: bool,
    pub voter_restarted: bool,
    pub takeover_followed_restart: bool,
}

impl World {
    /// Both nodes have opened an epoch, and A holds the lease.
    pub fn new(scope: &Scope) -> World {
        let mut table = LeaseTable::default();
        table.apply(LeaseCommand::SetVoters(first_voters()));
        let mut world = World {
            now: Mono(0),
            nodes: NODES.map(|id| Arc::new(Node::new(id))),
            voters: VOTERS.map(|_| Arc::new(Voter::new(Mono(0)))),
            replies: BTreeMap::new(),
            proposed: Vec::new(),
            log: vec![Hashed::new(table)],
            views: [0; 2],
            history: History::default(),
        };
        for node in 0..NODES.len() {
            world.advance(scope, node);
            world.answer_all_heartbeats(node);
            world.take(scope, &Step::Propose { node });
            // The epoch, and then the lease if it is free.
            for _ in 0..2 {
                for command in std::mem::take(&mut world.proposed) {
                    world.commit(&command);
                }
                for node in 0..NODES.len() {
                    let commands = world.commands_unseen(node);
                    world.take(scope, &Step::Learn { node, commands });
                }
            }
        }
        if scope.voter_change {
            world.propose(LeaseCommand::SetVoters(second_voters()));
        }
        world
    }

    pub fn committed(&self) -> &LeaseTable {
        &self.log[self.log.len() - 1]
    }

    pub fn lease(&self) -> Option<&Lease> {
        self.committed().lease(KEY)
    }

    pub fn view(&self, node: usize) -> &LeaseTable {
        &self.log[self.views[node]]
    }

    pub fn acting_token(&self, node: usize) -> Option<u64> {
        self.nodes[node].acting_token(self.now, self.view(node))
    }

    /// Everything that can happen next.
    pub fn steps(&self, scope: &Scope, steps: &mut Vec<Step>) {
        steps.push(Step::Tick);
        for node in 0..NODES.len() {
            let is_heard = |exchange: &Exchange| {
                let serial = exchange.request.epoch.serial;
                !exchange.is_heartbeat() || scope.epochs_of(node).is_some_and(|max| serial <= max)
            };
            steps.extend(self.exchanges(node).filter(is_heard).map(Step::RequestArrives));
            steps.push(Step::Propose { node });
            let unseen = 1..=self.commands_unseen(node);
            steps.extend(unseen.map(|commands| Step::Learn { node, commands }));
        }
        steps.extend(self.replies.keys().copied().map(Step::ReplyArrives));
        steps.extend(self.proposed.iter().cloned().map(Step::Commit));
        if scope.restarts {
            steps.extend(scope.voters().map(|voter| Step::Restart { voter }));
        }
    }

    pub fn take(&mut self, scope: &Scope, step: &Step) {
        match *step {
            Step::Tick => {
                self.now = self.now + TICK;
                (0..NODES.len()).for_each(|node| self.advance(scope, node));
            }
            Step::RequestArrives(exchange) => {
                let reply = self.reply_to(exchange);
                if !scope.slow_replies {
                    self.deliver(exchange, reply);
                    self.advance(scope, exchange.node);
                } else if self.could_matter(exchange, reply) {
                    self.replies.insert(exchange, reply);
                }
            }
            Step::ReplyArrives(exchange) => {
                self.deliver(exchange, self.replies[&exchange]);
                self.advance(scope, exchange.node);
            }
            Step::Propose { node } => {
                let holder = &mut Arc::make_mut(&mut self.nodes[node]).holder;
                if let Some(command) = holder.proposal(self.now, &self.log[self.views[node]]) {
                    self.propose(command);
                }
            }
            Step::Commit(ref command) => self.commit(command),
            Step::Learn { node, commands } => {
                self.views[node] += commands;
                let seen_by_all = self.views[0].min(self.views[1]);
                self.log.drain(..seen_by_all);
                self.views = self.views.map(|view| view - seen_by_all);
                self.advance(scope, node);
            }
            Step::Restart { voter } => {
                self.voters[voter] = Arc::new(Voter::new(self.now));
                self.history.voter_restarted = true;
            }
        }
    }

    fn commands_unseen(&self, node: usize) -> usize {
        self.log.len() - 1 - self.views[node]
    }

    fn exchanges(&self, node: usize) -> impl Iterator<Item = Exchange> {
        self.nodes[node].requests.iter().flat_map(move |(request, to)| {
            let voters = (0..VOTERS.len()).filter(|voter| to.contains(&VOTERS[*voter]));
            voters.map(move |voter| Exchange { node, voter, request: *request })
        })
    }

    fn advance(&mut self, scope: &Scope, index: usize) {
        let (now, other) = (self.now, 1 - index);
        let view = self.log[self.views[index]].clone();
        let node = Arc::make_mut(&mut self.nodes[index]);
        node.advance(now, &view, scope.epochs_of(other).map(|_| NODES[other]));
        node.requests.retain(|(request, _)| now - request.sent <= scope.round_trip());
        self.replies.retain(|exchange, _| exchange.node != index || node.awaits(exchange.request));
        if scope.epochs_of(index).is_none() {
            self.answer_all_heartbeats(index);
        }
        if let Some(command) = self.nodes[index].acquisition(now, &view) {
            self.propose(command);
        }
    }

    fn answer_all_heartbeats(&mut self, node: usize) {
        for exchange in self.exchanges(node).filter(Exchange::is_heartbeat).collect::<Vec<_>>() {
            let reply = self.reply_to(exchange);
            self.deliver(exchange, reply);
        }
        let node = Arc::make_mut(&mut self.nodes[node]);
        node.requests.retain(|(request, _)| request.epoch.node != node.id);
    }

    pub fn reply_to(&mut self, exchange: Exchange) -> Reply {
        let (voter, epoch) = (&mut self.voters[exchange.voter], exchange.request.epoch);
        if exchange.is_heartbeat() {
            Arc::make_mut(voter).promise(self.now, epoch);
            Reply::Promised
        } else {
            Reply::Answer(voter.answer(self.now, epoch, TTL))
        }
    }

    fn deliver(&mut self, Exchange { node, voter, request }: Exchange, reply: Reply) {
        let (node, voter) = (Arc::make_mut(&mut self.nodes[node]), VOTERS[voter]);
        match (reply, &mut node.probe) {
            (Reply::Promised, _) => {
                node.holder.on_promise(self.now, voter, request.epoch, request.sent);
            }
            (Reply::Answer(promise), Some(probe)) => {
                probe.on_answer(self.now, voter, request.sent, promise);
            }
            (Reply::Answer(_), None) => {}
        }
    }

    /// An answer that the probe would not count even now is as good as lost.
    fn could_matter(&self, exchange: Exchange, reply: Reply) -> bool {
        let (Reply::Answer(promise), Some(probe)) = (reply, &self.nodes[exchange.node].probe)
        else {
            return true;
        };
        let (voter, asked) = (VOTERS[exchange.voter], exchange.request.sent);
        let mut informed = probe.clone();
        informed.on_answer(self.now, voter, asked, promise);
        informed.has_lapsed() || !informed.evidence().eq(probe.evidence())
    }

    fn propose(&mut self, command: LeaseCommand) {
        if self.proposed.iter().all(|known| **known != command) && !self.is_spent(&command) {
            self.proposed.push(Hashed::new(command));
        }
    }

    fn commit(&mut self, command: &LeaseCommand) {
        let Some(table) = self.table_after(command) else { return };
        let tenure = |lease: &Lease| (lease.holder, lease.token);
        if let Some(lease) = table.lease(KEY)
            && self.lease().map(tenure) != Some(tenure(lease))
        {
            let history = &mut self.history;
            history.token_failed_to_rise |= lease.token <= history.highest_token;
            history.highest_token = history.highest_token.max(lease.token);
            history.takeover_followed_restart |=
                history.voter_restarted && lease.holder != NODES[0];
        }
        self.log.push(Hashed::new(table));
        let proposed = std::mem::take(&mut self.proposed);
        self.proposed = proposed.into_iter().filter(|command| !self.is_spent(command)).collect();
    }

    /// `None` if the command would change nothing.
    fn table_after(&self, command: &LeaseCommand) -> Option<LeaseTable> {
        let mut table = self.committed().clone();
        table.apply(command.clone());
        (table != *self.committed()).then_some(table)
    }

    /// Neither epochs nor voter sets come back, so a command that does nothing now never will. The
    /// exception is a bid for the lease by a current epoch, since the lease may yet come free.
    fn is_spent(&self, command: &LeaseCommand) -> bool {
        let is_open_bid = matches!(command, LeaseCommand::Acquire { by: Some(by), .. }
            if self.committed().current_epoch(by.node).is_some_and(|epoch| epoch.id == *by));
        !is_open_bid && self.table_after(command).is_none()
    }
}
