//! Each operation's answers when nothing goes wrong, and what they cost ZooKeeper.

use std::{collections::HashSet, time::Instant};

use futures::future::join_all;
use kms_sidecar::tokens::{Canceller, Denied, Error, Identifier, Invalid, NewToken, Token, codec::Record};

use crate::harness::{Cluster, DAY, HOUR, Op, PERSISTENT, UNKNOWN, alice, made_up, until};

#[tokio::test]
async fn a_token_is_created_verified_renewed_and_cancelled_across_replicas() {
    let cluster = Cluster::new().await;
    let (a, b) = (cluster.replica().await, cluster.replica().await);
    let token = a.issue().await;
    assert_eq!(cluster.stored_date(&token).await, Some(cluster.now() + DAY));
    assert_eq!(b.verify(&token).await, Ok(()));

    cluster.advance(HOUR);
    assert_eq!(b.renew(&token, "alice").await, Err(Denied::NotRenewer.into()));
    assert_eq!(b.renew(&token, "yarn").await, Ok(cluster.now() + DAY));
    assert_eq!(b.cancel(&token, Canceller::User("eve")).await, Err(Denied::NotOwnerOrRenewer.into()));
    assert_eq!(b.cancel(&token, Canceller::Holder).await, Ok(()));

    assert_eq!(b.verify(&token).await, Err(UNKNOWN));
    assert_eq!(b.cancel(&token, Canceller::User("alice")).await, Err(UNKNOWN));
    until("the other replica sees it", async || a.verify(&token).await == Err(UNKNOWN)).await;
    assert_eq!(b.metric(r#"kms_token_operations_total{operation="renew",outcome="denied"}"#), "1");
    assert_eq!(b.metric(r#"kms_lock_hold_seconds_count{lock="token"}"#), "2");
    assert_eq!(b.metric(r#"kms_zookeeper_call_seconds_count{operation="delete"}"#), "1");
}

#[tokio::test]
async fn a_replica_that_is_behind_asks_before_it_refuses() {
    let cluster = Cluster::new().await;
    let (a, behind) = (cluster.replica().await, cluster.replica().await);
    behind.proxy.drop_events();
    a.roll_key().await.unwrap();
    let token = a.issue().await;
    assert_eq!(behind.verify(&token).await, Ok(()));

    cluster.advance(DAY);
    a.renew(&token, "yarn").await.unwrap();
    cluster.advance(HOUR);
    assert_eq!(behind.verify(&token).await, Ok(()));
    assert_eq!(behind.renew(&token, "yarn").await, Ok(cluster.now() + DAY));
}

#[tokio::test]
async fn an_expired_token_is_refused_but_can_be_renewed_until_its_max_date() {
    let cluster = Cluster::new().await;
    let replica = cluster.replica().await;
    let token = replica.issue().await;
    cluster.advance(DAY + 1);
    assert_eq!(replica.verify(&token).await, Err(Invalid::Expired.into()));
    assert_eq!(replica.cancel(&token, Canceller::Holder).await, Err(Invalid::Expired.into()));
    cluster.advance(5 * DAY + HOUR);
    assert_eq!(replica.renew(&token, "yarn").await, Ok(token.identifier().max_date));
    cluster.advance(DAY);
    assert_eq!(replica.renew(&token, "yarn").await, Err(Invalid::PastMaxDate.into()));
    assert_eq!(replica.cancel(&token, Canceller::User("yarn")).await, Ok(()));
}

#[tokio::test]
async fn an_altered_token_can_do_nothing_to_the_real_one() {
    let cluster = Cluster::new().await;
    let replica = cluster.replica().await;
    let token = replica.issue().await;
    let payload = Record::new(&token, 0).encode();
    let password = payload[payload.len() - 20..].to_vec();
    let eves = Identifier { owner: "eve".into(), ..token.identifier().clone() };
    let other_owner = Token::new(eves, |_| password);
    let other_password = Token::new(token.identifier().clone(), |_| vec![0; 20]);

    for (altered, owner, why) in
        [(other_owner, "eve", UNKNOWN), (other_password, "alice", Invalid::WrongPassword.into())]
    {
        assert_eq!(replica.verify(&altered).await, Err(why));
        assert_eq!(replica.cancel(&altered, Canceller::Holder).await, Err(why));
        assert_eq!(replica.cancel(&altered, Canceller::User(owner)).await, Err(why));
        assert_eq!(replica.renew(&altered, "yarn").await, Err(Denied::WrongSignature.into()));
    }
    assert_eq!(replica.verify(&token).await, Ok(()));
}

#[tokio::test]
async fn an_owner_that_would_break_a_cookie_is_neither_issued_nor_honoured() {
    let cluster = Cluster::new().await;
    let replica = cluster.replica().await;
    for (sequence, owner) in [(-1, ""), (-2, "eve&p=hdfs")] {
        let refused = replica.create(NewToken { owner: owner.into(), ..alice() }).await;
        assert_eq!(refused.err(), Some(Denied::UnusableName.into()));

        let identifier = Identifier { owner: owner.into(), ..made_up(sequence).identifier().clone() };
        let foreign = Token::new(identifier, |_| vec![1]);
        let payload = Record::new(&foreign, i64::MAX).encode();
        cluster.zookeeper.create(&cluster.token_path(&foreign), &payload, &PERSISTENT).await.unwrap();
        assert_eq!(replica.verify(&foreign).await, Err(Invalid::Owner.into()));
    }
}

#[tokio::test]
async fn a_node_that_cannot_be_parsed_is_left_alone_and_its_number_is_skipped() {
    let cluster = Cluster::new().await;
    let replica = cluster.replica().await;
    let next = made_up(replica.issue().await.identifier().sequence + 1);
    for path in [cluster.token_path(&next), cluster.path("ZKDTSMTokensRoot/other"), cluster.key_path(999)] {
        cluster.zookeeper.create(&path, b"\x01", &PERSISTENT).await.unwrap();
    }
    assert!(replica.issue().await.identifier().sequence > next.identifier().sequence);
    let restarted = cluster.replica().await;
    restarted.sweep().await.unwrap();
    assert_eq!(restarted.verify(&next).await, Err(UNKNOWN));
    assert_eq!((restarted.status().tokens, cluster.stored_tokens().await), (2, 4));
}

#[tokio::test]
async fn a_create_costs_one_write_at_most_and_no_watch() {
    let cluster = Cluster::new().await;
    let (a, b) = (cluster.replica().await, cluster.replica().await);
    let creates_before = a.proxy.count(Op::Create);
    let tokens = join_all([&a, &b].iter().cycle().take(2000).map(|replica| replica.issue())).await;
    let sequences: HashSet<_> = tokens.iter().map(|token| token.identifier().sequence).collect();
    assert_eq!(sequences.len(), 2000);
    until("the watch has brought every token", async || a.status().tokens == 2000).await;
    assert!(a.proxy.count(Op::Create) - creates_before < 1000);
    assert_eq!((a.proxy.count(Op::Watch), cluster.stored_tokens().await), (1, 2000));
    assert!(a.proxy.count(Op::Update) < 10);
}

#[tokio::test]
async fn made_up_tokens_cannot_flood_zookeeper_or_crowd_out_a_real_one() {
    let cluster = Cluster::new().await;
    let (a, b) = (cluster.replica().await, cluster.replica().await);
    let b_knows_the_key = async || b.metric("kms_token_master_keys") == "2";
    until("the keys are loaded", b_knows_the_key).await;
    b.proxy.drop_events();
    let real = a.issue().await;
    let (reads_before, start) = (b.proxy.count(Op::Read), Instant::now());

    let flood = join_all((10_000..20_000).map(async |sequence| match sequence % 3 {
        0 => b.verify(&made_up(sequence)).await,
        1 => b.renew(&made_up(sequence), "yarn").await.map(drop),
        _ => b.cancel(&made_up(sequence), Canceller::User("alice")).await,
    }));
    let (answers, real_answer) = tokio::join!(flood, b.verify(&real));

    assert_eq!(real_answer, Ok(()));
    assert!(answers.contains(&Err(UNKNOWN)));
    assert!(answers.iter().all(|answer| matches!(answer, Err(UNKNOWN | Error::CannotTell(_)))));
    let reads = b.proxy.count(Op::Read) - reads_before;
    // One round in 100 ms, besides the real token's and a reload of the keys.
    assert!(reads as u128 <= 4 + start.elapsed().as_millis() / 100, "{reads} reads");
}
