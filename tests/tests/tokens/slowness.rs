//! ZooKeeper is connected, and slow or silent.

use std::time::Duration;

use futures::FutureExt as _;
use kms_sidecar::tokens::Unavailable;

use crate::harness::{Cluster, Fault, Op, made_up, until};

const SESSIONS: &str = "kms_zookeeper_sessions_total";

#[tokio::test]
async fn a_stalled_create_shows_in_metrics_while_it_lasts() {
    let cluster = Cluster::new().await;
    let replica = cluster.replica_with(|settings| settings.call_timeout = Duration::from_secs(1)).await;
    let cached = replica.issue().await;
    // One for each time that it is tried.
    for _ in 0..40 {
        replica.proxy.trap(Op::Create, "DT_", Fault::PauseRequest);
    }
    let create = replica.spawn_create();
    until("the stall is counted", async || {
        assert_eq!(replica.verify(&cached).now_or_never(), Some(Ok(())));
        replica.metric(r#"kms_zookeeper_call_failures_total{operation="create"}"#) != "0"
    })
    .await;
    assert!(!create.is_finished());
}

#[tokio::test]
async fn a_server_that_is_slow_but_progressing_keeps_its_session() {
    let cluster = Cluster::new().await;
    let replica = cluster
        .replica_with(|settings| {
            (settings.call_timeout, settings.session_timeout) =
                (Duration::from_millis(500), Duration::from_secs(5));
        })
        .await;
    replica.proxy.slow_down(Duration::from_millis(600));
    assert_eq!(replica.verify(&made_up(-1)).await, Err(Unavailable::Timeout.into()));
    let heartbeats = replica.proxy.count(Op::Sync);
    until("more than a session's timeout has passed", async || {
        assert!(replica.status().connected && replica.metric(SESSIONS) == "1");
        replica.proxy.count(Op::Sync) > heartbeats + 5
    })
    .await;
}

#[tokio::test]
async fn a_server_that_answers_only_pings_loses_its_session() {
    let cluster = Cluster::new().await;
    let replica = cluster
        .replica_with(|settings| {
            (settings.call_timeout, settings.session_timeout) =
                (Duration::from_secs(1), Duration::from_secs(4));
        })
        .await;
    for _ in 0..40 {
        replica.proxy.trap(Op::Sync, "ZKDTSMRoot", Fault::PauseRequest);
    }
    until("it starts a new session", async || replica.metric(SESSIONS) != "1").await;
    replica.proxy.heal();
    replica.settled().await;
    replica.assert_serving(&replica.issue().await).await;
}
