//! An exhaustive check of the lease protocol's production state machines. The model supplies only
//! their environment; `docs/model-check.md` gives its bounds and reductions.

mod identity;
mod node;
mod properties;
mod scope;
mod story;
mod world;

use std::hash::{Hash, Hasher};
use std::time::Instant;

pub use scope::Scope;
use serde::Serialize;
use stateright::{Checker, Expectation, HasDiscoveries, Model, Property};
use world::{Step, World};

/// What one exploration found. It is exhaustive unless it ended at a counterexample.
#[derive(Debug, Serialize)]
pub struct Exploration {
    #[serde(flatten)]
    pub scope: Scope,
    pub states: usize,
    pub wall_s: f64,
    /// The situations that were meant to be reachable, and were.
    pub reached: Vec<&'static str>,
    pub unreached: Vec<&'static str>,
    pub counterexample: Option<Counterexample>,
}

#[derive(Debug, Serialize)]
pub struct Counterexample {
    pub property: &'static str,
    pub story: Vec<String>,
}

pub fn explore(scope: Scope, threads: usize) -> Exploration {
    let started = Instant::now();
    let builder = scope.checker().threads(threads).finish_when(HasDiscoveries::AnyFailures);
    let checker = builder.spawn_bfs().join();
    let mut discoveries = checker.discoveries();
    let (mut reached, mut unreached, mut counterexample) = (Vec::new(), Vec::new(), None);
    for Property { expectation, name, .. } in scope.properties() {
        match (expectation, discoveries.remove(name)) {
            (Expectation::Sometimes, Some(_)) => reached.push(name),
            (Expectation::Sometimes, None) => unreached.push(name),
            (_, Some(path)) if counterexample.is_none() => {
                let story = story::tell(&scope, name, path.into_actions());
                counterexample = Some(Counterexample { property: name, story });
            }
            _ => {}
        }
    }
    let (states, wall_s) = (checker.unique_state_count(), started.elapsed().as_secs_f64());
    Exploration { scope, states, wall_s, reached, unreached, counterexample }
}

/// One world, standing for all that share its identity. A story is therefore always a real run.
#[derive(Clone, Debug)]
pub struct State {
    world: World,
    identity: u64,
}

impl State {
    fn new(scope: &Scope, world: World) -> State {
        State { identity: identity::identity(scope, &world), world }
    }
}

impl PartialEq for State {
    fn eq(&self, other: &State) -> bool {
        self.identity == other.identity
    }
}

impl Hash for State {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        self.identity.hash(hasher);
    }
}

impl Model for Scope {
    type State = State;
    type Action = Step;

    fn init_states(&self) -> Vec<State> {
        vec![State::new(self, World::new(self))]
    }

    fn actions(&self, state: &State, steps: &mut Vec<Step>) {
        state.world.steps(self, steps);
    }

    fn next_state(&self, state: &State, step: Step) -> Option<State> {
        let mut world = state.world.clone();
        world.take(self, &step);
        Some(State::new(self, world)).filter(|next| next != state)
    }

    fn properties(&self) -> Vec<Property<Scope>> {
        properties::properties(self)
    }
}
