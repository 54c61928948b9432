//! A private CA. Its files are `NAME.crt` and `NAME.key` in the lab's directory.

use std::{
    fs,
    os::unix::fs::{PermissionsExt as _, chown},
};

use super::servers::NOBODY;
use crate::{
    pki::{Authority, Certificate},
    postgres::Postgres,
    sandbox::path,
    shell::write,
    wait,
};

pub fn file(name: &str) -> String {
    path(&format!("relay-pki/{name}")).display().to_string()
}

/// Makes the CA `ca`, and under it a certificate for each name.
pub fn issue(ca: &str, names: &[&str]) {
    let authority = Authority::new(ca);
    let issued = names.iter().map(|&name| (name, authority.issue(&[name])));
    for (name, Certificate { chain, key, .. }) in issued.chain([(ca, authority.own())]) {
        write(&format!("relay-pki/{name}.pem"), key.clone() + &chain);
        write(&format!("relay-pki/{name}.crt"), chain);
        // As PostgreSQL insists.
        let key = write(&format!("relay-pki/{name}.key"), key);
        chown(&key, Some(NOBODY), None)
            .and(fs::set_permissions(&key, fs::Permissions::from_mode(0o600)))
            .expect("a key file");
    }
}

/// Has the lab's server offer TLS as `host`, and trust clients of the CA `ca`.
pub fn offer_tls(server: &Postgres, ca: &str, host: &str) {
    for (setting, value) in [
        ("ssl_ca_file", file(&format!("{ca}.crt"))),
        ("ssl_cert_file", file(&format!("{host}.crt"))),
        ("ssl_key_file", file(&format!("{host}.key"))),
        ("ssl", "on".to_owned()),
    ] {
        server.sql("postgres", &format!("ALTER SYSTEM SET {setting} = '{value}'"));
    }
    server.sql("postgres", "SELECT pg_reload_conf()");
    wait::until("PostgreSQL offers TLS", || server.sql("postgres", "SHOW ssl") == ["on"]);
}
