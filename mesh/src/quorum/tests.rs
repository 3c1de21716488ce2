use std::sync::Arc;

use openraft::StorageError;
use openraft::testing::log::{StoreBuilder, Suite};
use tempfile::TempDir;
use tokio::sync::watch;

use super::log::Log;
use super::machine::Machine;
use super::state::{Proposal, State};
use super::{Command, Reply, Types};
use crate::store::keyspace::{Condition, KeyCommand};
use crate::system::{FileDisk, Threads};
use crate::{Member, Profile, PublicKey, Roster, SealingKey, Storage, Timing};

struct OnRedb;

impl StoreBuilder<Types, Log, Machine, (TempDir, Threads)> for OnRedb {
    async fn build(&self) -> Result<((TempDir, Threads), Log, Machine), StorageError<Types>> {
        let (dir, threads) = (TempDir::new().unwrap(), Threads::start().unwrap());
        let disk = Arc::new(FileDisk::new(dir.path().join("state")).unwrap());
        let storage = Storage::open(&threads.host(), disk).await.unwrap();
        let log = Log::load(storage.clone()).unwrap();
        let machine = Machine::load(storage, log.clone(), watch::Sender::default()).unwrap();
        Ok(((dir, threads), log, machine))
    }
}

#[tokio::test]
async fn the_store_passes_the_suite_of_openraft() {
    Suite::test_all(OnRedb).await.unwrap();
}

#[test]
fn a_proposal_that_is_sent_twice_takes_effect_once() {
    let proposal = |serial, oldest_awaited, command| Proposal {
        node: PublicKey([1; 32]).id(),
        boot: 1,
        serial,
        oldest_awaited,
        command,
    };
    let write = |value, condition| {
        Command::Keys(KeyCommand::Write { key: "strong/k".into(), value, condition })
    };
    let create = || write(Some("v".into()), Condition::ValueIs(None));
    let delete = || write(None, Condition::Always);
    let address = "a:1".parse().unwrap();
    let profile = Profile { name: "a".into(), address, cell: "c".into(), is_witness: false };
    let member =
        Member::new(PublicKey([1; 32]), SealingKey::from_bytes([1; 32]).public_key(), profile);
    let mut state =
        State { roster: Roster::founded_by(member, Timing::Standard), ..State::default() };
    state.apply(proposal(1, 1, create()));
    state.apply(proposal(2, 1, delete()));
    assert!(matches!(state.apply(proposal(1, 1, create())), Reply::Keys(Ok(()))));
    assert!(state.keyspace.values.is_empty());

    state.apply(proposal(3, 3, delete()));
    state.apply(proposal(1, 1, create()));
    assert!(state.keyspace.values.is_empty(), "a copy that outlives its reply must not run again");
}
