//! Tokens that are created at the same moment share a transaction, and each caller still gets its own true answer.

use std::time::Duration;

use futures::future::join_all;
use kms_common::name_rules::MAX_NAME_BYTES;
use kms_sidecar::tokens::{Canceller, NewToken, Token};

use crate::harness::{Cluster, DAY, Fault, HOUR, Op, PERSISTENT, Replica, UNKNOWN, made_up};

const BURST: usize = 10;

async fn burst(replica: &Replica) -> Vec<Token> {
    join_all((0..BURST).map(|_| replica.issue())).await
}

/// One that has sequence numbers in hand, and has stored one token.
async fn warm_replica(cluster: &Cluster) -> (Replica, Token) {
    let replica = cluster.replica().await;
    let token = replica.issue().await;
    replica.settled().await;
    (replica, token)
}

async fn assert_stored(cluster: &Cluster, tokens: &[Token]) {
    let restarted = cluster.replica().await;
    for token in tokens {
        assert_eq!(restarted.verify(token).await, Ok(()));
    }
}

#[tokio::test]
async fn a_burst_is_one_write_and_its_tokens_live_like_any_other() {
    let cluster = Cluster::new().await;
    let (replica, _) = warm_replica(&cluster).await;
    let before = replica.proxy.count(Op::Create);
    let tokens = burst(&replica).await;
    assert_eq!(replica.proxy.count(Op::Create) - before, 1);
    assert_stored(&cluster, &tokens).await;

    cluster.advance(HOUR);
    assert_eq!(replica.renew(&tokens[0], "yarn").await, Ok(cluster.now() + DAY));
    replica.cancel(&tokens[1], Canceller::Holder).await.unwrap();
    assert_eq!(replica.verify(&tokens[1]).await, Err(UNKNOWN));
    assert_eq!(cluster.stored_date(&tokens[0]).await, Some(cluster.now() + DAY));
    assert_eq!(cluster.stored_tokens().await, BURST);
}

#[tokio::test]
async fn a_burst_whose_write_fails_stores_each_token_once() {
    for fault in [Fault::LoseRequest, Fault::LoseReply, Fault::Refuse] {
        let cluster = Cluster::new().await;
        let (replica, _) = warm_replica(&cluster).await;
        let trap = replica.proxy.trap(Op::Create, "DT_", fault);
        let tokens = burst(&replica).await;
        trap.triggered().await;
        assert_stored(&cluster, &tokens).await;
        assert_eq!(cluster.stored_tokens().await, 1 + BURST, "{fault:?}");
    }
}

#[tokio::test]
async fn a_number_that_is_taken_costs_the_rest_of_its_burst_nothing() {
    let cluster = Cluster::new().await;
    let (replica, last) = warm_replica(&cluster).await;
    let taken = cluster.token_path(&made_up(last.identifier().sequence + 3));
    cluster.zookeeper.create(&taken, b"\x01", &PERSISTENT).await.unwrap();
    assert_stored(&cluster, &burst(&replica).await).await;
    assert_eq!(cluster.stored_tokens().await, 2 + BURST);
    assert_eq!(cluster.zookeeper.get_data(&taken).await.unwrap().0, b"\x01");
}

#[tokio::test]
async fn a_burst_that_lands_after_its_deadline_restores_no_token() {
    let cluster = Cluster::new().await;
    let replica = cluster.replica_with(|settings| settings.call_timeout = Duration::from_secs(1)).await;
    let trap = replica.proxy.trap(Op::Create, "DT_", Fault::PauseRequest);
    let tokens = burst(&replica).await;
    for token in &tokens {
        replica.cancel(token, Canceller::Holder).await.unwrap();
    }
    trap.release().await;
    assert!(cluster.stored_tokens().await > 0);
    for token in &tokens {
        assert_eq!(replica.verify(token).await, Err(UNKNOWN));
    }
}

#[tokio::test]
async fn a_burst_of_the_longest_names_fits_zookeepers_limit_on_a_request() {
    let cluster = Cluster::new().await;
    let (replica, _) = warm_replica(&cluster).await;
    let longest = "n".repeat(MAX_NAME_BYTES);
    let names = NewToken { owner: longest.clone(), renewer: longest.clone(), real_user: longest };
    let created = join_all((0..1000).map(|_| replica.create(names.clone()))).await;
    assert!(created.iter().all(Result::is_ok));
    assert_eq!(cluster.stored_tokens().await, 1001);
    assert_eq!(replica.metric(r#"kms_zookeeper_call_failures_total{operation="create"}"#), "0");
}
