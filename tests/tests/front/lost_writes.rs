//! A write is made, and its answer never reaches the client.

use std::fs;

use kms_lab::{
    clients::{hadoop::RECOMMENDED_RETRIES, http::http_get},
    host::network::next_port,
    servers::standalone::{Release, Server, site, with_tokens_in},
    wait,
};

use crate::{FIXTURE, client, curl, quick_start, wire::Wire};

crate::tests![
    hadoops_client_does_not_repeat_a_roll_that_may_have_been_made,
    a_token_operation_is_audited_though_its_client_hangs_up
];

fn hadoops_client_does_not_repeat_a_roll_that_may_have_been_made() {
    let mut jvm = Server::kms(Release::Hadoop34, site(), &quick_start());
    jvm.wait_answering();
    let (direct, wire, port) = (curl(&jvm), Wire::before(&mut jvm), next_port());
    let hosts = ["127.0.0.2", "127.0.0.3"];
    let _fronts = hosts.map(|host| Server::front_at(host, port, &jvm, &site(), &[]));
    for host in hosts {
        wait::until_ok("the front is ready", || http_get(&format!("http://{host}:{}/readyz", port + 1)));
    }
    let mut keys = (0..).map(|number| format!("key{number}"));
    // Gives the client's outcome, and how many times the key was rolled.
    let mut roll_losing =
        |hadoop: &mut kms_lab::clients::hadoop::Hadoop, fault: fn(&Wire, &str), resource: &str| {
            let key = keys.next().unwrap();
            hadoop.run(&format!("admin create {key}")).unwrap();
            fault(&wire, &format!("POST /kms/v1/key/{key}{resource}"));
            let outcome = hadoop.run(&format!("admin roll {key}"));
            assert!(wire.has_lost_it());
            let metadata = direct.send(&format!("GET key/{key}/_metadata?user.name=admin")).expect(200);
            (outcome, metadata["versions"].as_i64().unwrap() - 1)
        };

    let mut unfronted = client(Release::Hadoop34, &format!("http@127.0.0.1;127.0.0.1:{}", jvm.port), &[]);
    assert_eq!(roll_losing(&mut unfronted, Wire::lose_reply_to, "").1, 2, "the fault did not bite");
    for release in [Release::Hadoop33, Release::Hadoop34] {
        let mut hadoop = client(release, &format!("http@{}:{port}", hosts.join(";")), &[RECOMMENDED_RETRIES]);
        let (outcome, rolls) = roll_losing(&mut hadoop, Wire::lose_reply_to, "");
        assert_eq!(rolls, 1, "{release:?}");
        assert!(outcome.as_ref().is_err_and(|error| error.contains("may have been made")), "{outcome:?}");
        let (outcome, rolls) = roll_losing(&mut hadoop, Wire::lose_reply_to, "/_invalidatecache");
        assert_eq!((outcome.is_ok(), rolls), (true, 1), "{release:?}: {outcome:?}");
    }
    let impatient = ["hadoop.security.kms.client.timeout=10"];
    let mut hadoop = client(Release::Hadoop34, &format!("http@{}:{port}", hosts.join(";")), &impatient);
    let (outcome, rolls) = roll_losing(&mut hadoop, Wire::hold, "/_invalidatecache");
    assert_eq!((outcome.is_ok(), rolls, wire.release() > 0), (true, 1, true), "{outcome:?}");
}

fn a_token_operation_is_audited_though_its_client_hangs_up() {
    let (zookeeper, port) = Wire::to(FIXTURE.zookeeper.port());
    let front = Server::front_before(FIXTURE.jvm.port, &with_tokens_in(port, "hung-up", site()), &[]);
    let token = curl(&front).get_token("&user.name=alice");
    let impatient = curl(&front).with(&["--max-time", "1"]);
    zookeeper.hold("");
    for request in [
        "GET ?op=GETDELEGATIONTOKEN&user.name=bob".to_owned(),
        format!("PUT ?op=CANCELDELEGATIONTOKEN&token={token}"),
    ] {
        assert_eq!(impatient.send(&request).status, 0, "it was answered");
    }
    zookeeper.release();
    wait::until("the token is cancelled", || {
        curl(&front).with_token(&token).send("GET key/zone/_metadata").status == 403
    });
    for line in [r#"event="create" outcome="ok" user="bob""#, r#"event="cancel" outcome="ok" user="alice""#] {
        wait::until(line, || fs::read_to_string(front.log()).unwrap().contains(line));
    }
}
