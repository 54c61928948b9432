//! A private CA. Its files are `NAME.crt` and `NAME.key` in the lab's directory.

use std::{
    fs,
    os::unix::fs::{PermissionsExt as _, chown},
};

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};

use super::servers::NOBODY;
use crate::{postgres::Postgres, sandbox::path, shell::write, wait};

pub fn file(name: &str) -> String {
    path(&format!("relay-pki/{name}")).display().to_string()
}

/// Makes the CA `ca`, and under it a certificate for each name.
pub fn issue(ca: &str, names: &[&str]) {
    let subject = |name: &str| {
        let mut parameters = CertificateParams::new([name.to_owned()]).expect("a name");
        parameters.distinguished_name.push(DnType::CommonName, name);
        (parameters, KeyPair::generate().expect("a key"))
    };
    let save = |name: &str, certificate: String, key: String| {
        write(&format!("relay-pki/{name}.pem"), key.clone() + &certificate);
        write(&format!("relay-pki/{name}.crt"), certificate);
        // As PostgreSQL insists.
        let key = write(&format!("relay-pki/{name}.key"), key);
        chown(&key, Some(NOBODY), None)
            .and(fs::set_permissions(&key, fs::Permissions::from_mode(0o600)))
            .expect("a key file");
    };
    let (mut parameters, key) = subject(ca);
    parameters.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    let key_text = key.serialize_pem();
    let issuer = CertifiedIssuer::self_signed(parameters, key).expect("a CA");
    save(ca, issuer.pem(), key_text);
    for name in names {
        let (parameters, key) = subject(name);
        save(name, parameters.signed_by(&key, &issuer).expect("a certificate").pem(), key.serialize_pem());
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
