//! The KMS's own configuration files. Passwords stay in the environment.

use kms_common::{
    config::{FRONT_PORT, JVM_PORT, RESERVED_USER, SECRETS_DIR, property},
    hadoop_xml::Configuration,
};

use super::access_files::{self, Reader};
use super::{COOKIE_SECRET_KEY, FIRST_POSTGRES_PORT, relay_addresses, zookeeper_names};
use crate::{
    api::{FRONT_OPERATIONS, TokenMode},
    validate::ValidatedCluster,
};

pub const DB_USER_VARIABLE: &str = "KMS_DB_USER";
pub const DB_PASSWORD_VARIABLE: &str = "KMS_DB_PASSWORD";
pub const MASTER_PASSWORD_VARIABLE: &str = "KMS_MASTER_KEY_PASSWORD";

pub fn all(cluster: &ValidatedCluster) -> [(&'static str, Configuration); 5] {
    [
        ("core-site.xml", access_files::with_name_rules(core_site(), cluster)),
        ("kms-site.xml", kms_site(cluster, Reader::Jvm)),
        (access_files::FRONT_SITE, kms_site(cluster, Reader::Front)),
        ("dbks-site.xml", dbks_site(cluster)),
        ("ranger-kms-site.xml", ranger_kms_site(cluster)),
    ]
}

fn core_site() -> Configuration {
    // A pod knows no groups, and the default mapping would fork a shell to find that out.
    Configuration::from_iter([(
        "hadoop.security.group.mapping",
        "org.apache.hadoop.security.NullGroupsMapping",
    )])
}

fn kms_site(cluster: &ValidatedCluster, reader: Reader) -> Configuration {
    let mut site = Configuration::from_iter([
        ("hadoop.kms.key.provider.uri", format!("dbks://http@localhost:{JVM_PORT}/kms")),
        (property::AUTHENTICATION_TYPE, "simple".to_owned()),
        // A client's handshake and its request may reach different pods.
        (property::SIGNER, "file".to_owned()),
        (property::SIGNER_SECRET_FILE, format!("{SECRETS_DIR}/{COOKIE_SECRET_KEY}")),
    ]);
    let servers = zookeeper_names::connection_string(cluster);
    access_files::add_settings(&mut site, cluster, reader, &servers);
    site
}

fn dbks_site(cluster: &ValidatedCluster) -> Configuration {
    let servers = relay_addresses(FIRST_POSTGRES_PORT, cluster.postgres.len());
    let database: String =
        form_urlencoded::byte_serialize(cluster.spec.postgres.database.as_bytes()).collect();
    let primary = if servers.len() > 1 { "&targetServerType=primary" } else { "" };
    let url = format!(
        "jdbc:postgresql://{}/{database}?sslmode=disable&gssEncMode=disable&ApplicationName=ranger-kms&loginTimeout=10{primary}",
        servers.join(",")
    );
    // Without `:-`, Ranger would take the text of an unset variable for a new master key's password.
    let from_environment = |name| format!("${{env.{name}:-}}");
    let mut site = Configuration::from_iter([
        (property::JDBC_URL, url),
        (property::JDBC_USER, from_environment(DB_USER_VARIABLE)),
        (property::JDBC_PASSWORD, from_environment(DB_PASSWORD_VARIABLE)),
        (property::MASTER_KEY_PASSWORD, from_environment(MASTER_PASSWORD_VARIABLE)),
        ("ranger.ks.jpa.jdbc.driver", "org.postgresql.Driver".to_owned()),
        (
            "ranger.ks.jpa.jdbc.dialect",
            "org.eclipse.persistence.platform.database.PostgreSQLPlatform".to_owned(),
        ),
    ]);
    let acls = &cluster.spec.acls;
    let keys = acls.keys.iter().map(|(key, acl)| (format!("key.acl.{key}"), acl));
    for (prefix, acl) in keys.chain([("default.key.acl".to_owned(), &acls.default_key)]) {
        for (_, operation, users) in acl.lists() {
            site.set(format!("{prefix}.{operation}"), user_list(users));
        }
    }
    for (_, operation, users) in acls.operations.lists() {
        let front = FRONT_OPERATIONS.contains(&operation).then(|| RESERVED_USER.to_owned());
        site.set(format!("hadoop.kms.acl.{operation}"), user_list(&[users, front.as_slice()].concat()));
    }
    for (_, operation, users) in acls.blacklist.lists() {
        site.set(format!("hadoop.kms.blacklist.{operation}"), user_list(users));
    }
    site
}

/// Hadoop reads an empty value as unset, which for an operation means everyone. A comma means nobody.
fn user_list(users: &[String]) -> String {
    match users {
        [] => ",".to_owned(),
        _ if users.iter().any(|user| user == "*") => "*".to_owned(),
        _ => users.join(","),
    }
}

fn ranger_kms_site(cluster: &ValidatedCluster) -> Configuration {
    let fronted = cluster.spec.tokens.mode == TokenMode::Front;
    let mut site = Configuration::from_iter([
        ("ranger.service.host", "localhost"),
        ("ranger.service.http.port", &if fronted { JVM_PORT } else { FRONT_PORT }.to_string()),
        // Large Kerberos tickets need more than Tomcat's 8 KiB.
        ("ranger.service.http.connector.property.maxHttpHeaderSize", "65536"),
        ("ranger.service.shutdown.port", "-1"),
        // It would record tokens in query strings. Ranger 2.4 cannot turn it off, so bound it too.
        ("ranger.accesslog.enabled", "false"),
        ("ranger.accesslog.pattern", "%s"),
        ("ranger.accesslog.rotate.max_days", "1"),
    ]);
    if fronted {
        site.set("ranger.service.http.connector.property.address", "127.0.0.1");
        // Its only client is the front, which keeps its connections.
        site.set("ranger.service.http.connector.property.maxKeepAliveRequests", "-1");
    }
    site
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::test_support::validated;

    fn dbks(change: &str, name: &str) -> String {
        dbks_site(&validated(change)).get(name, &|_| None).unwrap()
    }

    #[test]
    fn a_database_name_stays_a_name() {
        let url = dbks("postgres: {database: 'a?b&${c}', hosts: ['a:1', 'b:1']}", property::JDBC_URL);
        assert!(
            url.starts_with("jdbc:postgresql://127.0.0.1:15432,127.0.0.1:15433/a%3Fb%26%24%7Bc%7D?"),
            "{url}"
        );
        assert!(url.ends_with("targetServerType=primary"));
    }

    #[test]
    fn an_empty_list_admits_nobody_but_the_front_where_it_must() {
        let acls = "acls: {operations: {get: [], rollover: [admin]}, keys: {k: {read: [a, '*']}}}";
        assert_eq!(dbks(acls, "default.key.acl.DECRYPT_EEK"), ",");
        assert_eq!(dbks(acls, "hadoop.kms.acl.GET"), ",");
        assert_eq!(dbks(acls, "hadoop.kms.acl.ROLLOVER"), "admin,kms-operator.front");
        assert_eq!(dbks(acls, "key.acl.k.READ"), "*");
    }
}
