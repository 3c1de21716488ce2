//! One stream, as an outside subscriber sees it, while nodes and the PLC fail.

use std::thread::sleep;
use std::time::{Duration, Instant};

use plantmesh_core::report::{SourceState, Status};
use plantmesh_tests::{Line, Signal, wait_until};

fn restart(line: &mut Line, name: &str) {
    line.cluster[name].start();
    line.cluster.wait_until_whole();
    line.wait_for_fresh_values();
}

/// Promises P1 and P2. Each `takeover_after` fails unless another node took over, and judges all
/// numbers so far.
#[test]
fn no_number_is_used_twice_whichever_node_fails() {
    let mut line = Line::running("standard");
    let mut last_token = line.token();
    let mut expect_successor = |line: &mut Line| {
        line.wait_for_fresh_values();
        line.cluster.active();
        assert!(line.token() > last_token, "a takeover must raise the fencing token");
        last_token = line.token();
    };

    let active = line.cluster.active();
    line.takeover_after(|cluster| cluster[&active].kill());
    expect_successor(&mut line);
    restart(&mut line, &active);

    let leader = line.cluster.leader();
    line.cluster[&leader].kill();
    assert_ne!(line.cluster.leader(), leader);
    line.wait_for_fresh_values();
    restart(&mut line, &leader);

    let active = line.cluster.active();
    let frozen_at = Instant::now();
    line.takeover_after(|cluster| cluster[&active].freeze());
    expect_successor(&mut line);
    sleep(Duration::from_secs(2).saturating_sub(frozen_at.elapsed()));
    line.cluster[&active].thaw();
    line.cluster.wait_until_whole();
    line.wait_for_fresh_values();

    line.takeover_after(|cluster| {
        cluster.nodes.iter_mut().for_each(|node| node.kill());
        cluster.nodes.iter_mut().for_each(|node| node.start());
    });
    expect_successor(&mut line);

    assert!(line.takeovers().len() >= 3);
    line.check_contents();
}

#[test]
fn a_lone_node_publishes_nothing_until_another_returns() {
    let mut line = Line::running("standard");
    // The active node is the one with something to give up.
    let survivor = line.cluster.active();
    let others: Vec<_> = ["a", "b", "c"].into_iter().filter(|name| *name != survivor).collect();
    others.iter().for_each(|name| line.cluster[name].kill());

    let status = line.cluster[&survivor].wait_for_status("the loss of the quorum", |status| {
        !status.quorum.available && status.streams[0].active.is_none()
    });
    assert!(status.streams[0].reason.contains("quorum"), "{status:?}");
    let for_people = line.cluster[&survivor].plantmesh(&["status"]);
    assert!(for_people.success().contains(&status.streams[0].reason), "{for_people:?}");

    // Silence can only be shown by waiting. A message that passed its lease check may still leave.
    let published = line.subscriber.catch_up().len();
    sleep(Duration::from_secs(2));
    assert!(line.subscriber.catch_up().len() <= published + 1, "it publishes without a quorum");

    line.cluster[others[0]].start();
    line.wait_for_fresh_values();
    line.takeovers();
    line.check_contents();
}

/// With `relaxed`, so that a busy PC does not turn the handover into a takeover.
#[test]
fn sigterm_hands_over_with_no_number_skipped() {
    let mut line = Line::running("relaxed");
    for _ in 0..3 {
        let active = line.cluster.active();
        let handover = line.takeover_after(|cluster| cluster[&active].terminate());
        assert_eq!(handover.skipped, 0, "{handover:?}");
        let first = &line.subscriber.messages()[handover.index];
        assert!(!first.fields().any(|field| field.is_bad()), "the standby was not hot: {first:?}");
        restart(&mut line, &active);
    }
    line.check_contents();
}

#[test]
fn the_log_says_why_a_role_changed() {
    let mut line = Line::running("relaxed");
    let expect_reason = |line: &Line, node: &str, role: &str, words: &str| {
        wait_until(&format!("node {node} to log the role {role}, and {words:?}"), || {
            line.cluster[node].log().iter().any(|entry| {
                entry["role"] == role
                    && entry["lease"] == "lease/pubsub/live/fast"
                    && entry["reason"].as_str().is_some_and(|reason| reason.contains(words))
            })
        });
    };

    let first = line.cluster.active();
    expect_reason(&line, &first, "active", "free lease");
    line.takeover_after(|cluster| cluster[&first].terminate());
    expect_reason(&line, &first, "none", "shutting down");
    let second = line.cluster.active();
    expect_reason(&line, &second, "active", &format!("{first} handed over"));

    restart(&mut line, &first);
    line.takeover_after(|cluster| cluster[&second].freeze());
    expect_reason(&line, &line.cluster.active(), "active", &format!("took over from {second}"));
    line.cluster[&second].thaw();
    expect_reason(&line, &second, "standby", "lapsed");
}

/// Promise P8, for a PLC that goes away and for one that goes quiet.
#[test]
fn fields_are_bad_while_the_plc_is_out() {
    let mut line = Line::running("relaxed");
    let expect_outage = |line: &mut Line| {
        line.subscriber.wait_for("Bad fields", |message| message.fields().all(|f| f.is_bad()));
        line.cluster.any().wait_for_status("the source to be down", |status: &Status| {
            let mut sources = status.nodes.iter().map(|node| &node.sources[0]);
            sources.all(|source| source.state != SourceState::Connected && source.detail.is_some())
        });
    };

    line.plc.switch_off();
    expect_outage(&mut line);
    line.plc.switch_on();
    line.wait_for_fresh_values();
    line.cluster.wait_until_whole();

    line.plc.process().unwrap().signal(Signal::STOP);
    expect_outage(&mut line);
    line.plc.process().unwrap().signal(Signal::CONT);
    line.wait_for_fresh_values();

    line.takeovers();
    line.check_contents();
}
