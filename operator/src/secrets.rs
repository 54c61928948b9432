//! Checks the user's Secrets, and keeps the one that signs cookies.

use hmac::{Hmac, KeyInit as _, Mac as _};
use k8s_openapi::{ByteString, api::core::v1::Secret};
use kms_common::hadoop_xml::has_variable;
use kube::{Api, Client, api::PostParams};
use sha2::Sha256;

use crate::{
    apply::ensure_ours,
    build::{self, COOKIE_SECRET_KEY, KEYTAB_KEY, TLS_KEYS},
    reconcile::Error,
    validate::{Invalid, ValidatedCluster, invalid},
};

/// Changes when any Secret that the pods read does. It is keyed, so it does not help to guess a password.
pub async fn digest(client: &Client, cluster: &ValidatedCluster) -> Result<String, Error> {
    let secrets = Api::<Secret>::namespaced(client.clone(), &cluster.namespace);
    let mut values = Vec::new();
    for (field, name, keys) in [
        ("spec.masterKeySecret", &cluster.spec.master_key_secret, &["password"][..]),
        (
            "spec.postgres.credentialsSecret",
            &cluster.spec.postgres.credentials_secret,
            &["username", "password"],
        ),
    ] {
        let secret = secrets.get_opt(name).await?;
        for key in keys {
            values.push(text(secret.as_ref(), field, name, key).map_err(Error::Secret)?);
        }
    }
    let server = cluster.spec.kerberos.as_ref().map(|own| ("spec.kerberos.keytabSecret", &own.keytab_secret));
    let client =
        cluster.spec.zookeeper_sasl().map(|own| ("spec.zookeeper.sasl.keytabSecret", &own.keytab_secret));
    for (field, name) in server.into_iter().chain(client) {
        let secret = secrets.get_opt(name).await?;
        let keytab = bytes(secret.as_ref(), field, name, KEYTAB_KEY);
        values.push(hex::encode(keytab.map_err(Error::Secret)?));
    }
    // Not part of the digest: the front reads a new certificate by itself.
    if let Some(tls) = &cluster.spec.tls {
        let secret = secrets.get_opt(&tls.secret).await?;
        for key in TLS_KEYS {
            bytes(secret.as_ref(), "spec.tls.secret", &tls.secret, key).map_err(Error::Secret)?;
        }
    }
    // Not in the digest: the sidecar reads these anew for each connection.
    for wanted in build::postgres_access::tls_secrets(cluster) {
        let secret = secrets.get_opt(wanted.name).await?;
        let lacks = |key| secret.as_ref().and_then(|secret| value(secret, key)).is_none();
        if let Some((key, _)) = wanted.files.iter().find(|(key, _)| lacks(key)) {
            let fix = format!("create Secret {:?} in this namespace, with the key {key:?}", wanted.name);
            return Err(Error::Secret(invalid(wanted.field, fix)));
        }
    }
    let mut mac = Hmac::<Sha256>::new_from_slice(&cookie_secret(&secrets, cluster).await?)
        .map_err(|_| Error::Random)?;
    mac.update(values.join("\0").as_bytes());
    Ok(hex::encode(&mac.finalize().into_bytes()[..8]))
}

fn value<'a>(secret: &'a Secret, key: &str) -> Option<&'a [u8]> {
    secret.data.as_ref()?.get(key).map(|bytes| bytes.0.as_slice()).filter(|bytes| !bytes.is_empty())
}

fn bytes<'a>(secret: Option<&'a Secret>, field: &str, name: &str, key: &str) -> Result<&'a [u8], Invalid> {
    let problem = |problem: &str| invalid(field, format!("Secret {name:?} {problem}"));
    let secret = secret.ok_or_else(|| {
        problem(&format!("does not exist; create it in this namespace, with the key {key:?}"))
    })?;
    value(secret, key).ok_or_else(|| problem(&format!("has no key {key:?}, or it is empty; add it")))
}

fn text(secret: Option<&Secret>, field: &str, name: &str, key: &str) -> Result<String, Invalid> {
    let problem = |problem: &str| invalid(field, format!("Secret {name:?} {problem}"));
    match std::str::from_utf8(bytes(secret, field, name, key)?) {
        Ok(text) if has_variable(text) => {
            Err(problem(&format!("has ${{...}} in {key:?}, which Hadoop would rewrite; choose another")))
        }
        Ok(text) if text.ends_with(['\n', '\r']) => {
            Err(problem(&format!("has a line break at the end of {key:?}; remove it")))
        }
        Ok(text) if !text.contains('\0') => Ok(text.to_owned()),
        _ => Err(problem(&format!("has binary data in {key:?}; use text"))),
    }
}

/// Written without force, so that two operators cannot give the pods different ones.
async fn cookie_secret(secrets: &Api<Secret>, cluster: &ValidatedCluster) -> Result<Vec<u8>, Error> {
    let name = build::cookie_secret_name(cluster);
    let live = secrets.get_opt(&name).await?;
    if let Some(live) = &live {
        ensure_ours(live, cluster)?;
    }
    if let Some(existing) = live.as_ref().and_then(|live| value(live, COOKIE_SECRET_KEY)) {
        return Ok(existing.to_vec());
    }
    let mut random = [0; 32];
    getrandom::fill(&mut random).map_err(|_| Error::Random)?;
    // Hadoop reads the file as text.
    let fresh = hex::encode(random).into_bytes();
    let mut secret = Secret {
        metadata: build::metadata(cluster, name.clone(), "cookie"),
        data: Some([(COOKIE_SECRET_KEY.to_owned(), ByteString(fresh.clone()))].into()),
        ..Default::default()
    };
    if let Some(emptied) = live {
        secret.metadata.resource_version = emptied.metadata.resource_version;
        secrets.replace(&name, &PostParams::default(), &secret).await?;
    } else {
        secrets.create(&PostParams::default(), &secret).await?;
    }
    Ok(fresh)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_that_would_not_reach_the_kms_intact_is_refused_without_being_quoted() {
        for (bytes, problem) in [
            (&b"hunter2${x}"[..], "rewrite"),
            (b"hunter2\n", "line break"),
            (b"hunter2\xff", "binary"),
            (b"", "empty"),
        ] {
            let secret = Secret {
                data: Some([("password".into(), ByteString(bytes.into()))].into()),
                ..Default::default()
            };
            let message =
                text(Some(&secret), "spec.masterKeySecret", "master", "password").unwrap_err().to_string();
            assert!(message.starts_with("spec.masterKeySecret") && message.contains(problem), "{message}");
            assert!(!message.contains("hunter2"));
        }
    }
}
