//! SASL towards ZooKeeper, with a real KDC.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use kms_common::hadoop_xml::Configuration;
use kms_sidecar::{
    locks::LockMetrics,
    tokens::{Canceller, Settings, TokenManager, system_clock},
};
use tokio::net::TcpStream;
use zookeeper_client as zk;

use crate::harness::{
    Proxy, alice, run_in_child,
    server::{Server, zookeeper},
    tool, until,
};

const SERVER_ADDRESS: &str = "KMS_TOKENS_SASL_SERVER";

fn start_kdc() -> Server {
    let programs = ["kdb5_util", "kadmin.local", "krb5kdc"].map(|name| tool(&format!("conda/sbin/{name}")));
    let [database_tool, admin_tool, kdc] = &programs;
    Server::start(|address, directory| {
        let (path, file) = (directory.display(), directory.join("krb5.conf"));
        let configuration = format!(
            "[libdefaults]\ndefault_realm = LAB\ndns_lookup_kdc = false\ndns_lookup_realm = false\n\
             dns_canonicalize_hostname = false\nqualify_shortname = \"\"\nudp_preference_limit = 1\n\
             [realms]\nLAB = {{\nkdc = {address}\nkdc_listen = {address}\nkdc_tcp_listen = {address}\n\
             database_name = {path}/principals\nkey_stash_file = {path}/stash\n}}\n\
             [logging]\ndefault = STDERR\n"
        );
        fs::write(&file, configuration).unwrap();
        let command = |program: &PathBuf, arguments: &[&str]| {
            let mut command = Command::new(program);
            command.args(arguments).env("KRB5_CONFIG", &file).env("KRB5_KDC_PROFILE", &file);
            command
        };
        let run = |program, arguments: &[&str]| {
            let output = command(program, arguments).output().unwrap();
            assert!(output.status.success(), "{output:?}");
        };
        run(database_tool, &["create", "-s", "-P", "only for this test"]);
        for name in ["zookeeper", "kms"] {
            let principal = format!("{name}/localhost");
            run(admin_tool, &["addprinc", "-randkey", &principal]);
            run(admin_tool, &["ktadd", "-k", &format!("{path}/{name}.keytab"), &principal]);
        }
        command(kdc, &["-n"])
    })
}

fn start_zookeeper(kdc_directory: &Path) -> Server {
    let path = kdc_directory.display();
    let login = format!(
        "Server {{ com.sun.security.auth.module.Krb5LoginModule required useKeyTab=true storeKey=true \
         isInitiator=false keyTab=\"{path}/zookeeper.keytab\" principal=\"zookeeper/localhost@LAB\"; }};"
    );
    fs::write(kdc_directory.join("jaas.conf"), login).unwrap();
    zookeeper(
        "authProvider.1=org.apache.zookeeper.server.auth.SASLAuthenticationProvider\n\
         kerberos.removeHostFromPrincipal=true\nkerberos.removeRealmFromPrincipal=true\n",
        &[
            format!("-Djava.security.auth.login.config={path}/jaas.conf"),
            format!("-Djava.security.krb5.conf={path}/krb5.conf"),
        ],
    )
}

async fn use_the_store(address: &str) {
    let proxy = Proxy::start(address.parse().unwrap()).await;
    let properties = [
        ("enable", "true"),
        ("zkConnectionString", &proxy.address.to_string()),
        ("zkAuthType", "sasl"),
        ("kerberos.principal", "kms/localhost@LAB"),
        ("kerberos.server.principal", "zookeeper/localhost@LAB"),
        ("kerberos.keytab", "${env.KRB5_CLIENT_KTNAME}"),
    ];
    let prefixed = properties
        .map(|(key, value)| (format!("hadoop.kms.authentication.zk-dt-secret-manager.{key}"), value));
    let settings =
        Settings::from_configuration(&Configuration::from_iter(prefixed), &|name| std::env::var(name).ok());
    let registry = prometheus::Registry::new();
    let locks = LockMetrics::new(&registry).unwrap();
    let manager = TokenManager::start(settings.unwrap().unwrap(), system_clock(), &registry, &locks).unwrap();
    until("it has a key", async || manager.status().signing).await;
    let token = manager.create(alice()).await.unwrap();

    let stranger = zk::Client::connect(address).await.unwrap();
    let sasl = zk::SaslOptions::gssapi().with_hostname("localhost");
    let peer = zk::Client::connector().with_sasl(sasl).connect(address).await.unwrap();
    let token_node = format!("/ZKDTSMTokensRoot/DT_{}", token.identifier().sequence);
    let key_node = format!("/ZKDTSMMasterKeyRoot/DK_{}", token.identifier().key_id);
    for node in ["", "/ZKDTSMSeqNumRoot", "/ZKDTSMTokensRoot", &token_node, &key_node] {
        let path = format!("/zkdtsm/ZKDTSMRoot{node}");
        assert_eq!(stranger.get_data(&path).await.err(), Some(zk::Error::NoAuth), "{path}");
        let only_us = zk::Acl::new(zk::Permission::ALL, zk::AuthId::new("sasl", "kms"));
        assert_eq!(peer.get_acl(&path).await.unwrap().0, [only_us], "{path}");
    }

    proxy.partition();
    until("it notices", async || !manager.status().connected).await;
    proxy.heal();
    until("it authenticates again", async || manager.renew(&token, "yarn").await.is_ok()).await;
    assert_eq!(manager.cancel(&token, Canceller::Holder).await, Ok(()));
}

/// Runs itself again as the client, since the Kerberos library is set up through the environment.
#[tokio::test]
async fn with_sasl_every_node_admits_only_the_kms_principal() {
    if let Ok(address) = std::env::var(SERVER_ADDRESS) {
        return use_the_store(&address).await;
    }
    let kdc = start_kdc();
    let zookeeper = start_zookeeper(&kdc.directory);
    for server in [&kdc, &zookeeper] {
        until("the server listens", async || TcpStream::connect(server.address).await.is_ok()).await;
    }
    let environment = [
        (SERVER_ADDRESS, zookeeper.address.to_string()),
        ("KRB5_CONFIG", format!("{}/krb5.conf", kdc.directory.display())),
        ("KRB5_CLIENT_KTNAME", format!("{}/kms.keytab", kdc.directory.display())),
        ("KRB5CCNAME", "MEMORY:kms".to_owned()),
    ];
    run_in_child("kerberos::with_sasl", &environment).await;
}
