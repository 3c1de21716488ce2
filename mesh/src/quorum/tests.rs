use std::sync::Arc;

use openraft::StorageError;
use openraft::testing::log::{StoreBuilder, Suite};
use tempfile::TempDir;
use tokio::sync::watch;

use super::log::Log;
use super::machine::Machine;
use super::state::{Proposal, State};
use super::{Command, Reply, Swap, Types};
use crate::system::{FileDisk, Threads};
use crate::{NodeId, Storage};

struct OnRedb;

impl StoreBuilder<Types, Log, Machine, (TempDir, Threads)> for OnRedb {
    async fn build(&self) -> Result<((TempDir, Threads), Log, Machine), StorageError<Types>> {
        let (dir, threads) = (TempDir::new().unwrap(), Threads::start().unwrap());
        let disk = Arc::new(FileDisk::new(dir.path().join("state")).unwrap());
        let storage = Storage::open(&threads.host(), disk).await.unwrap();
        let machine = Machine::load(storage.clone(), watch::Sender::default()).unwrap();
        Ok(((dir, threads), Log::load(storage).unwrap(), machine))
    }
}

#[tokio::test]
async fn the_store_passes_the_suite_of_openraft() {
    Suite::test_all(OnRedb).await.unwrap();
}

#[test]
fn a_proposal_that_is_sent_twice_takes_effect_once() {
    let proposal = |serial, oldest_awaited, command| Proposal {
        node: NodeId(1),
        boot: 1,
        serial,
        oldest_awaited,
        command,
    };
    let create = || Command::Swap { key: "k".into(), expected: None, value: Some("v".into()) };
    let delete = || Command::Set { key: "k".into(), value: None };
    let mut state = State::default();
    state.apply(proposal(1, 1, create()));
    state.apply(proposal(2, 1, delete()));
    assert!(matches!(state.apply(proposal(1, 1, create())), Reply::Swapped(Swap::Won)));
    assert!(state.keys.is_empty());

    state.apply(proposal(3, 3, delete()));
    state.apply(proposal(1, 1, create()));
    assert!(state.keys.is_empty(), "a copy that outlives its reply must not run again");
}
