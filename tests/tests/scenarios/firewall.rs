//! A firewall forgets the connection to PostgreSQL, and then somebody creates a key.

use std::{sync::Arc, time::Duration};

use kms_common::report::Protocol;
use kms_lab::{
    Lab,
    clients::{concurrent::at_once, hadoop::Hadoop},
    faults::tripwire,
    servers::postgres,
    wait::{self, timed},
};

crate::scenarios![
    an_unguarded_kms_hangs_once_its_idle_flow_is_forgotten,
    idle_flows_outlive_the_firewalls_timeout,
    after_the_firewall_loses_its_state_a_create_succeeds_and_no_decrypt_fails,
];

const IDLE_TIMEOUT_SECONDS: u64 = 5;

fn an_unguarded_kms_hangs_once_its_idle_flow_is_forgotten(lab: &Lab) {
    lab.stock_database("hang");
    lab.firewall.forget_idle_flows_after(IDLE_TIMEOUT_SECONDS);
    let stock = lab.unguarded("hang", "hang", &Arc::default());
    let mut hadoop = Hadoop::new(&stock.kms);
    hadoop.start_decrypting(&stock.kms.seed("zone"));
    wait::until("the firewall has forgotten the flow", || {
        lab.firewall.flows(&stock.ip, tripwire::PORT).is_empty()
    });

    assert_eq!(stock.kms.with_timeout(Duration::from_secs(6)).create("new").unwrap_err().status, 0);
    let stats = hadoop.take_stats();
    assert!(stats.hanging == 8 && stats.stall > Duration::from_secs(5), "{stats:?}");
}

fn idle_flows_outlive_the_firewalls_timeout(lab: &Lab) {
    lab.firewall.forget_idle_flows_after(IDLE_TIMEOUT_SECONDS);
    let cluster =
        lab.cluster("idle", &["network: {keepalive: {idle: 2s, interval: 1s, count: 4}, userTimeout: 45s}"]);
    let (kms, pods) = (cluster.kms(), cluster.pods());
    let mut hadoop = Hadoop::new(&kms);
    hadoop.start_decrypting(&kms.seed("zone"));

    let sessions = pods[0].sidecar().sessions;
    for protocol in [Protocol::Postgres, Protocol::ZooKeeper] {
        assert!(sessions.iter().any(|session| session.protocol == protocol), "{sessions:?}");
    }
    for session in sessions {
        let socket = session.socket;
        assert_eq!(
            (socket.keepalive_idle_seconds, socket.keepalive_count, socket.user_timeout_millis),
            (2, 4, 45_000)
        );
        assert_eq!(session.server_keepalive, (session.protocol == Protocol::Postgres).then_some(true));
    }
    let flows = lab.firewall.flows(&pods[0].ip, postgres::PORT);
    wait::throughout(2 * IDLE_TIMEOUT_SECONDS, "the firewall remembers every flow", || {
        let now = lab.firewall.flows(&pods[0].ip, postgres::PORT);
        !flows.is_empty() && flows.iter().all(|flow| now.contains(flow))
    });

    for pod in &pods {
        pod.kms.create(&format!("by-{}", pod.name)).unwrap();
        assert_eq!(pod.sidecar().drops, []);
    }
    hadoop.after_decrypts(100).assert_none_failed();
    drop(hadoop);
    cluster.audit();
}

fn after_the_firewall_loses_its_state_a_create_succeeds_and_no_decrypt_fails(lab: &Lab) {
    let (cluster, prometheus) = (lab.cluster("failover", &[]), lab.prometheus());
    let (kms, [writer, _]) = (cluster.kms(), cluster.replicas());
    let mut hadoop = Hadoop::with_settings(&kms, &["hadoop.security.kms.client.failover.max.retries=0"]);
    hadoop.start_decrypting(&kms.seed("zone"));
    prometheus.wait_scraping("failover", 2);
    // A key that does not exist sends each request to the database.
    at_once(&(0..16).collect::<Vec<_>>(), |number| {
        writer.kms.generate(&format!("absent{number}")).unwrap_err()
    });
    // Those loads of the table delay decrypts too, and are not the fault.
    let before = hadoop.after_decrypts(100);
    before.assert_none_failed();

    lab.firewall.forget_everything();
    let (created, took) = timed(|| writer.kms.create("new"));
    let stats = hadoop.after_decrypts(100);
    drop(hadoop);
    eprintln!("the create took {took:.1?}; {stats:?}; before the fault {before:?}");
    assert_eq!(created.unwrap(), "new@0");
    stats.assert_none_failed();
    // The create waited for the verdict on the dead flows, and no decrypt waited with it.
    assert!(stats.stall < took.max(Duration::from_secs(2)), "{stats:?}");

    wait::until("the sidecar has its evidence", || {
        writer.sidecar().drops.iter().any(|flow| flow.evidence.contains("fresh connections succeed"))
    });
    prometheus.wait_alert("KmsFlowDropped", "failover");
    wait::until("an Event names the cause", || {
        cluster.events("FlowDropped").iter().any(|event| event.contains("example.com"))
    });
    cluster.wait_condition("DependenciesReachable", "Reachable");
    cluster.audit();
}
