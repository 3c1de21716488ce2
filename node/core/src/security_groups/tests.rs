use std::cell::Cell;
use std::sync::Arc;
use std::time::Duration;

use plantmesh_mesh::documents::Serial;
use plantmesh_mesh::host::Mono;
use plantmesh_mesh::secrets::Era;
use plantmesh_pubsub::redundancy::KeyError;
use plantmesh_pubsub::security::Policy;

use super::Grant;
use super::held::{Held, LEDGER, Table};
use super::keeper::View;
use super::ledger::Standing;
use super::pull::checked;
use super::record::{Record, token_after};
use crate::plant::{KeyService, SecurityGroup};

const LIFETIME: Duration = Duration::from_secs(80);

fn random(bytes: &mut [u8]) {
    thread_local!(static COUNT: Cell<u64> = const { Cell::new(0) });
    let count = COUNT.replace(COUNT.get() + 1).to_le_bytes();
    bytes.iter_mut().zip(count.iter().cycle()).for_each(|(byte, count)| *byte = *count);
}

fn line() -> SecurityGroup {
    SecurityGroup { name: "line".into(), key_lifetime: LIFETIME, ..SecurityGroup::default() }
}

/// One node, and a quorum that takes whatever it writes.
#[derive(Default)]
struct Bench {
    table: Table,
    now: Mono,
    deference: Duration,
    invalidations: usize,
}

impl Bench {
    fn with(groups: &[SecurityGroup]) -> Bench {
        let mut bench = Bench::default();
        bench.deploy(1, groups);
        bench
    }

    fn deploy(&mut self, number: u64, groups: &[SecurityGroup]) {
        let standing = Standing { newest: Serial(number, 0), ..Standing::default() };
        self.review(Some((standing, groups)));
    }

    fn review(&mut self, wanted: Option<(Standing, &[SecurityGroup])>) {
        let (table, now, deference) = (&self.table, self.now, self.deference);
        let started = Mono::default();
        let review = View { table, wanted, now, started, deference, random: &random }.review();
        self.invalidations += review.invalidations.len();
        for (name, bytes) in review.writes {
            match bytes {
                Some(bytes) if name == LEDGER => {
                    self.table.ledger = postcard::from_bytes(&bytes).ok()
                }
                Some(bytes) => self.store(Record::decode(&bytes).unwrap()),
                None => _ = self.table.groups.remove(&name),
            }
        }
    }

    fn store(&mut self, record: Record) {
        let name = record.settings.name.clone();
        let old = self.table.groups.get(&name).map(Arc::as_ref);
        let held = Held::new(record, old, self.table.era, self.now);
        self.table.groups.insert(name, Arc::new(held));
    }

    fn run(&mut self, seconds: u64) {
        for _ in 0..seconds {
            self.now = self.now + Duration::from_secs(1);
            self.review(None);
        }
    }

    fn restart(&mut self) {
        self.now = Mono::default();
        let record = self.table.groups.remove("line").unwrap().record.clone();
        self.store(record);
    }

    fn held(&self) -> &Held {
        &self.table.groups["line"]
    }

    fn current(&self) -> Result<u32, KeyError> {
        self.held().current(self.now).map(|key| key.token_id())
    }

    fn accepted(&self) -> Vec<u32> {
        (0..30).filter(|token| self.held().key(*token, self.now).is_ok()).collect()
    }

    fn granted(&self, starting_token: u32, count: u32) -> Vec<u32> {
        self.held().grant(starting_token, count, self.now).unwrap().tokens().collect()
    }
}

#[test]
fn a_token_advances_once_a_lifetime_and_callers_get_the_keys_around_it() {
    let mut bench = Bench::with(&[line()]);
    bench.run(79);
    assert_eq!((bench.current(), bench.accepted()), (Ok(1), vec![1, 2, 3]));
    bench.run(1 + 3 * 80);
    assert_eq!((bench.current(), bench.accepted()), (Ok(5), vec![4, 5, 6, 7]));
    assert_eq!(bench.granted(0, 0), [5]);
    assert_eq!(bench.granted(0, u32::MAX), [5, 6, 7]);
    assert_eq!(bench.granted(4, 2), [4, 5, 6]);
    assert_eq!([bench.granted(2, 1), bench.granted(8, 1)], [[3, 4]; 2]);
}

#[test]
fn late_rotations_do_not_add_up() {
    let mut bench = Bench::with(&[line()]);
    bench.deference = Duration::from_secs(3);
    bench.run(10 * 80 + 2);
    assert_eq!(bench.current(), Ok(10));
    bench.run(1);
    assert_eq!(bench.current(), Ok(11));
}

#[test]
fn token_ids_wrap_to_one() {
    let mut bench = Bench::default();
    bench.store(Record::new(line(), u32::MAX - 1, Era::default(), &random));
    assert_eq!(bench.granted(0, 9), [u32::MAX, 1, 2]);
    bench.run(80);
    assert_eq!((bench.current(), bench.granted(u32::MAX, 1)), (Ok(1), vec![u32::MAX, 1]));
    assert_eq!(bench.accepted(), [1, 2, 3]);
}

#[test]
fn without_a_new_key_for_two_lifetimes_a_key_is_refused_for_good() {
    let mut bench = Bench::with(&[line()]);
    bench.now = bench.now + (LIFETIME * 2 - Duration::from_millis(1));
    assert_eq!(bench.current(), Ok(1));
    bench.now = bench.now + Duration::from_millis(1);
    assert!(bench.current().is_err() && bench.held().grant(0, 0, bench.now).is_err());
    assert_eq!(bench.accepted(), [2, 3]);
    bench.run(1);
    assert_eq!((bench.current(), bench.accepted()), (Ok(2), vec![2, 3, 4]));
}

#[test]
fn a_node_that_keeps_restarting_still_advances_the_token() {
    let mut bench = Bench::with(&[line()]);
    bench.deference = Duration::from_millis(100);
    for _ in 0..80 / 2 {
        bench.restart();
        bench.run(3);
    }
    assert_eq!(bench.current(), Ok(2));
}

#[test]
fn only_the_newest_revision_changes_a_group_and_no_token_id_comes_back() {
    let mut bench = Bench::with(&[line()]);
    let allowing = SecurityGroup { allowed_roles: vec!["scada".into()], future_keys: 3, ..line() };
    bench.deploy(2, &[allowing]);
    assert_eq!(bench.accepted(), [1, 2, 3, 4]);
    let weaker = [SecurityGroup { policy: Policy::Aes128Ctr, ..line() }];
    for (number, groups) in [(3, &weaker[..]), (1, &[line()]), (2, &[]), (3, &weaker)] {
        bench.deploy(number, groups);
        assert_eq!((bench.accepted(), bench.invalidations), (vec![5, 6, 7], 1));
    }
    bench.deploy(4, &[]);
    bench.deploy(3, &weaker);
    assert!(bench.table.groups.is_empty());
    bench.deploy(5, &[line()]);
    assert_eq!(bench.accepted(), [8, 9, 10]);
    bench.deploy(6, &[SecurityGroup { key_lifetime: LIFETIME * 2, ..line() }]);
    assert_eq!(bench.accepted(), [11, 12, 13]);

    // Even once the name is forgotten.
    for number in 7..300 {
        bench.deploy(number, &[SecurityGroup { name: number.to_string(), ..line() }]);
    }
    bench.deploy(300, &[line()]);
    assert!(bench.current().unwrap() > 13);
}

#[test]
fn a_new_era_replaces_all_keys_once() {
    let mut bench = Bench::with(&[line()]);
    bench.table.era.departure = 7;
    bench.run(5);
    assert_eq!((bench.accepted(), bench.invalidations), (vec![4, 5, 6], 1));
    bench.table.era = Era { generation: 1, departure: 0 };
    bench.restart();
    assert!(bench.current().is_err() && bench.accepted().is_empty());
    bench.run(5);
    assert!(bench.current().unwrap() > 1 << 24 && bench.invalidations == 2);
}

fn pulled() -> SecurityGroup {
    let service =
        KeyService { endpoint: "opc.tcp://sks".into(), user: None, password_secret: None };
    SecurityGroup { key_service: Some(service), ..line() }
}

fn answer(first_token: u32, seconds_left: u64) -> Grant {
    Grant {
        policy_uri: Policy::Aes256Ctr.uri().into(),
        first_token,
        keys: (0..3).map(|step| vec![token_after(first_token, step) as u8; 68]).collect(),
        time_to_next_key: Duration::from_secs(seconds_left),
        key_lifetime: LIFETIME,
    }
}

#[test]
fn pulled_keys_advance_on_the_schedule_of_their_service_until_they_run_out() {
    let mut bench = Bench::with(&[pulled()]);
    let pull = |bench: &mut Bench, answer| {
        let mut record = bench.held().record.clone();
        record.take_pulled(answer, bench.held().age(bench.now), &random);
        bench.store(record);
    };
    assert!(bench.current().is_err());
    pull(&mut bench, answer(7, 10));
    assert_eq!(bench.held().pull_due(false), Some(bench.now + LIFETIME / 2));
    bench.run(10);
    pull(&mut bench, answer(7, 0));
    assert_eq!((bench.current(), bench.accepted()), (Ok(8), vec![7, 8, 9]));
    bench.run(80 + 159);
    assert_eq!(bench.current(), Ok(9));
    bench.run(1);
    assert!(bench.current().is_err());

    // It has invalidated its keys, and then gets stuck.
    pull(&mut bench, answer(10, 80));
    assert_eq!((bench.current(), bench.accepted()), (Ok(10), vec![10, 11, 12]));
    for _ in 0..4 {
        assert_eq!(bench.current(), Ok(10));
        bench.run(40);
        pull(&mut bench, answer(10, 80));
    }
    assert!(bench.current().is_err());
    bench.deploy(2, &[line()]);
    assert_eq!(bench.current(), Ok(13));
}

#[test]
fn an_answer_that_does_not_fit_the_group_is_refused() {
    let good = || answer(1, 10);
    let cases = [
        (Grant { policy_uri: Policy::Aes128Ctr.uri().into(), ..good() }, "Aes128"),
        (Grant { keys: vec![vec![0; 68], vec![0; 76]], ..good() }, "76 bytes"),
        (Grant { keys: Vec::new(), ..good() }, "no key"),
        (Grant { first_token: 0, ..good() }, "token id 0"),
        (Grant { key_lifetime: Duration::ZERO, ..good() }, "lifetime"),
        (Grant { key_lifetime: Duration::MAX, ..good() }, "lifetime"),
    ];
    for (grant, words) in cases {
        let error = checked(grant, &pulled(), "opc.tcp://sks").err().unwrap();
        assert!(error.contains(words), "{error}");
    }
    let many = Grant { keys: vec![vec![0; 68]; 9999], time_to_next_key: Duration::MAX, ..good() };
    let kept = checked(many, &pulled(), "opc.tcp://sks").unwrap();
    assert_eq!((kept.keys.len(), kept.time_to_next_key), (3, LIFETIME));
}
