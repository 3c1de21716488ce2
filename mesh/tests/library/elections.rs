use plantmesh_mesh::lease::{Election, Standing};
use plantmesh_mesh::store::{Fence, StoreError};
use tokio::time::sleep;

use crate::node::{Node, TTL, trio, until};

fn stand(node: &Node) -> Election {
    node.leases().elect("scheduler".into())
}

fn standing(election: &Election) -> Standing {
    *election.standing().borrow()
}

async fn won(election: &Election) -> Fence {
    until("it leads", || matches!(standing(election), Standing::Leader { .. })).await;
    election.fence().unwrap()
}

#[tokio::test(start_paused = true)]
async fn a_leader_keeps_its_token_without_writing_and_each_successor_gets_a_higher_one() {
    let [a, b, c] = &trio().await;
    let mut leader = stand(c);
    let mut fence = won(&leader).await;
    let standby = stand(a);
    until("it follows", || standing(&standby) == Standing::Follower { leader: Some(c.id()) }).await;
    sleep(TTL).await;
    let (events, entries) = (leader.standing().borrow().to_owned(), a.footprint().log_entries);
    for _ in 0..200 {
        sleep(TTL / 4).await;
        assert_eq!((leader.fence(), standby.fence()), (Some(fence.clone()), None));
    }
    assert_eq!((standing(&leader), a.footprint().log_entries), (events, entries));

    drop(standby);
    for node in [b, a, c] {
        let resigned = tokio::time::Instant::now();
        leader = stand(node);
        let next = won(&leader).await;
        assert!(resigned.elapsed() < TTL, "a release does not wait for a lapse");
        assert!(next.token > fence.token);
        fence = next;
    }
    drop(leader);
    until("it is free", || a.leases().table().borrow().lease("scheduler").is_none()).await;
    let late = c.store().set_fenced("strong/plan", Some("late".into()), fence.clone()).await;
    assert_eq!(late, Err(StoreError::Fenced(fence)));
}

#[tokio::test(start_paused = true)]
async fn a_leader_that_is_cut_off_is_suspended_and_keeps_its_token_unless_it_is_replaced() {
    let [a, _, c] = &trio().await;
    let leader = stand(c);
    let old = won(&leader).await;
    let suspended = Standing::Suspended { token: old.token };
    c.switch.cut(c.id());
    until("it is suspended", || standing(&leader) == suspended).await;
    assert_eq!(leader.fence(), None);
    c.switch.heal();
    assert_eq!(won(&leader).await, old);
    c.store().set_fenced("strong/plan", Some("old".into()), old.clone()).await.unwrap();

    let standby = stand(a);
    c.switch.cut(c.id());
    until("the standby leads", || standby.fence().is_some()).await;
    assert_eq!((leader.fence(), standing(&leader)), (None, suspended));
    let new = won(&standby).await;
    assert!(new.token > old.token);
    c.switch.heal();
    until("it follows", || standing(&leader) == Standing::Follower { leader: Some(a.id()) }).await;

    let late = c.store().set_fenced("strong/plan", None, old.clone()).await;
    assert_eq!(late, Err(StoreError::Fenced(old)));
    assert_eq!(a.store().get("strong/plan").await, Ok(Some("old".into())));
    a.store().set_fenced("strong/plan", None, new.clone()).await.unwrap();
    assert_eq!(c.store().get("strong/plan").await, Ok(None));
    let eventual = a.store().set_fenced("plan", None, new).await;
    assert_eq!(eventual, Err(StoreError::NotStrong("plan".into())));
}
