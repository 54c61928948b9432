//! SASL towards ZooKeeper, with a real KDC.

use kms_common::hadoop_xml::Configuration;
use kms_lab::{
    host::sandbox,
    servers::{kdc::Kdc, zookeeper::ZooKeeper},
};
use kms_sidecar::{
    locks::LockMetrics,
    tokens::{Canceller, Settings, TokenManager, system_clock},
};

use zookeeper_client as zk;

use crate::harness::{Proxy, alice, run_in_child, until};

const SERVER_ADDRESS: &str = "KMS_TOKENS_SASL_SERVER";
const STEP: &str = "KMS_TOKENS_SASL_STEP";

/// `name` must be the one in the keytab.
fn start(address: &str, name: &str, path: &str) -> TokenManager {
    let properties = [
        ("enable", "true"),
        ("zkConnectionString", address),
        ("znodeWorkingPath", path),
        ("zkAuthType", "sasl"),
        ("kerberos.principal", &format!("{name}/localhost@EXAMPLE.COM")),
        ("kerberos.server.principal", "zookeeper/localhost@EXAMPLE.COM"),
        ("kerberos.keytab", "${env.KRB5_CLIENT_KTNAME}"),
    ];
    let prefixed = properties
        .map(|(key, value)| (format!("hadoop.kms.authentication.zk-dt-secret-manager.{key}"), value));
    let settings =
        Settings::from_configuration(&Configuration::from_iter(prefixed), &|name| std::env::var(name).ok());
    let registry = prometheus::Registry::new();
    let locks = LockMetrics::new(&registry).unwrap();
    TokenManager::start(settings.unwrap().unwrap(), system_clock(), &registry, &locks).unwrap()
}

async fn log_in(address: &str) -> zk::Client {
    let sasl = zk::SaslOptions::gssapi().with_hostname("localhost");
    zk::Client::connector().with_sasl(sasl).connect(address).await.unwrap()
}

async fn issue_a_token(address: &str, name: &str, path: &str) {
    let manager = start(address, name, path);
    until("it has a key", async || manager.status().signing).await;
    manager.create(alice()).await.unwrap();
}

async fn assert_shut_out(address: &str, path: &str) {
    let client = log_in(address).await;
    for node in ["", "/ZKDTSMRoot", "/ZKDTSMRoot/ZKDTSMTokensRoot", "/ZKDTSMRoot/ZKDTSMSeqNumRoot"] {
        let path = format!("/{path}{node}");
        assert_eq!(client.get_data(&path).await.err(), Some(zk::Error::NoAuth), "{path}");
        assert_eq!(client.delete(&path, None).await, Err(zk::Error::NoAuth), "{path}");
    }
}

/// `/released` is as release 0.2.0 made it, and `/chosen` was made private by hand.
async fn share_parents(address: &str, step: &str) {
    match step {
        "kms starts" => {
            issue_a_token(address, "kms", "fresh/ns/kms").await;
            let (client, private) = (log_in(address).await, [only("kms")]);
            let options = zk::CreateMode::Persistent.with_acls(zk::Acls::new(&private));
            for path in ["/released/ns/kms/ZKDTSMRoot", "/chosen"] {
                client.mkdir(path, &options).await.unwrap();
            }
            client.set_acl("/chosen", &private, None).await.unwrap();
        }
        "other starts" => {
            issue_a_token(address, "other", "fresh/ns/other").await;
            assert_shut_out(address, "fresh/ns/kms").await;
            let refused = start(address, "other", "released/elsewhere/other");
            let cause = "ACL on /released does not let this KMS create /released/elsewhere;";
            until("it names the cause", async || {
                refused.session_failure().is_some_and(|text| text.contains(cause))
            })
            .await;
        }
        "kms is upgraded" => {
            assert_shut_out(address, "fresh/ns/other").await;
            issue_a_token(address, "kms", "released/ns/kms").await;
            issue_a_token(address, "kms", "chosen/kms").await;
            assert_eq!(log_in(address).await.get_acl("/chosen").await.unwrap().0, [only("kms")]);
        }
        "other starts again" => {
            issue_a_token(address, "other", "released/elsewhere/other").await;
            issue_a_token(address, "other", "released/ns/other").await;
            assert_shut_out(address, "released/ns/kms").await;
        }
        _ => panic!("no step {step}"),
    }
}

fn only(name: &str) -> zk::Acl {
    zk::Acl::new(zk::Permission::ALL, zk::AuthId::new("sasl", name))
}

async fn use_the_store(address: &str) {
    let proxy = Proxy::start(address.parse().unwrap()).await;
    let manager = start(&proxy.address.to_string(), "kms", "zkdtsm");
    until("it has a key", async || manager.status().signing).await;
    manager.create(alice()).await.unwrap();
    // These two share a transaction, which has to carry the ACL too.
    let (token, _) = tokio::try_join!(manager.create(alice()), manager.create(alice())).unwrap();

    let anonymous = zk::Client::connect(address).await.unwrap();
    let authenticated = log_in(address).await;
    let token_node = format!("/ZKDTSMTokensRoot/DT_{}", token.identifier().sequence);
    let key_node = format!("/ZKDTSMMasterKeyRoot/DK_{}", token.identifier().key_id);
    for node in ["", "/ZKDTSMSeqNumRoot", "/ZKDTSMTokensRoot", &token_node, &key_node] {
        let path = format!("/zkdtsm/ZKDTSMRoot{node}");
        assert_eq!(anonymous.get_data(&path).await.err(), Some(zk::Error::NoAuth), "{path}");
        assert_eq!(authenticated.get_acl(&path).await.unwrap().0, [only("kms")], "{path}");
    }

    proxy.partition();
    until("it notices", async || !manager.status().connected).await;
    proxy.heal();
    until("it authenticates again", async || manager.renew(&token, "yarn").await.is_ok()).await;
    assert_eq!(manager.cancel(&token, Canceller::Holder).await, Ok(()));
}

/// Runs itself again as each client, since the Kerberos library is set up through the environment.
#[tokio::test]
async fn with_sasl_each_cluster_keeps_its_nodes_private_and_shares_their_parents() {
    if let (Ok(address), Ok(step)) = (std::env::var(SERVER_ADDRESS), std::env::var(STEP)) {
        return match step.as_str() {
            "kms alone" => use_the_store(&address).await,
            step => share_parents(&address, step).await,
        };
    }
    let kdc = Kdc::start();
    let zookeeper = ZooKeeper::with_kerberos(&kdc);
    for step in ["kms alone", "kms starts", "other starts", "kms is upgraded", "other starts again"] {
        let name = step.split(' ').next().unwrap();
        let environment = [
            (SERVER_ADDRESS, zookeeper.address.to_string()),
            (STEP, step.to_owned()),
            ("KRB5_CONFIG", sandbox::krb5_conf().display().to_string()),
            ("KRB5_CLIENT_KTNAME", kdc.keytab(&step.replace(' ', "-"), &[&format!("{name}/localhost")])),
            ("KRB5CCNAME", "MEMORY:kms".to_owned()),
        ];
        run_in_child("kerberos::with_sasl", &environment).await;
    }
}
