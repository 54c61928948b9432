//! Mutual TLS 1.3 between fronts. Each shows a raw public key that it derives from the cluster's id and its
//! cookie secret, which already signs any login, and accepts the key of every secret in the ring.

use std::sync::Arc;

use anyhow::Context as _;
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, DistinguishedName, Error, ServerConfig,
    SignatureScheme,
    client::{
        AlwaysResolvesClientRawPublicKeys, Resumption,
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
    },
    crypto::{CryptoProvider, ring::sign::any_eddsa_type, verify_tls13_signature_with_raw_key},
    pki_types::{CertificateDer, ServerName, UnixTime},
    server::{
        AlwaysResolvesServerRawPublicKeys, NoServerSessionStorage,
        danger::{ClientCertVerified, ClientCertVerifier},
    },
    sign::CertifiedKey,
    version::TLS13,
};
use tokio_rustls::{TlsAcceptor, TlsConnector};

use crate::{
    front::{access::CookieRing, tls::provider},
    kms::cookie::CookieSigner,
};

const PURPOSE: &[u8] = b"kms-operator peer key v1\0";
/// What comes before the seed in an Ed25519 private key, by RFC 8410.
const PKCS8_PREFIX: [u8; 16] = [0x30, 0x2e, 2, 1, 0, 0x30, 5, 6, 3, 0x2b, 0x65, 0x70, 4, 0x22, 4, 0x20];

pub(super) fn endpoints(
    own: &CookieSigner,
    ring: Arc<CookieRing>,
    cluster: &str,
) -> anyhow::Result<(TlsAcceptor, TlsConnector)> {
    let key = Arc::new(key_of(own, cluster).context("cannot derive a key for the peers")?);
    let provider = provider();
    let verifier = Arc::new(Verifier {
        own: key.clone(),
        ring,
        cluster: cluster.to_owned(),
        provider: provider.clone(),
    });
    let mut server = ServerConfig::builder_with_provider(provider.clone())
        .with_protocol_versions(&[&TLS13])?
        .with_client_cert_verifier(verifier.clone())
        .with_cert_resolver(Arc::new(AlwaysResolvesServerRawPublicKeys::new(key.clone())));
    let mut client = ClientConfig::builder_with_provider(provider)
        .with_protocol_versions(&[&TLS13])?
        .dangerous()
        .with_custom_certificate_verifier(verifier)
        .with_client_cert_resolver(Arc::new(AlwaysResolvesClientRawPublicKeys::new(key)));
    // A resumed session would outlive a secret's removal from the ring.
    (server.session_storage, server.send_tls13_tickets) = (Arc::new(NoServerSessionStorage {}), 0);
    client.resumption = Resumption::disabled();
    Ok((Arc::new(server).into(), Arc::new(client).into()))
}

fn key_of(secret: &CookieSigner, cluster: &str) -> Option<CertifiedKey> {
    let seed = secret.derive(&[PURPOSE, cluster.as_bytes()])?;
    let key = any_eddsa_type(&[&PKCS8_PREFIX[..], &seed].concat().into()).ok()?;
    let public = key.public_key()?.to_vec();
    Some(CertifiedKey::new(vec![public.into()], key))
}

struct Verifier {
    own: Arc<CertifiedKey>,
    ring: Arc<CookieRing>,
    cluster: String,
    provider: Arc<CryptoProvider>,
}

impl std::fmt::Debug for Verifier {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Verifier(..)")
    }
}

impl Verifier {
    fn check_key(&self, shown: &CertificateDer<'_>) -> Result<(), Error> {
        let matches = |key: &CertifiedKey| key.cert.first() == Some(shown);
        if matches(&self.own)
            || self.ring.any(|secret| key_of(secret, &self.cluster).is_some_and(|key| matches(&key)))
        {
            return Ok(());
        }
        Err(CertificateError::UnknownIssuer.into())
    }

    fn check_signature(
        &self,
        message: &[u8],
        key: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let algorithms = &self.provider.signature_verification_algorithms;
        verify_tls13_signature_with_raw_key(message, &key.as_ref().into(), signature, algorithms)
    }
}

/// The methods that the client's and the server's verifier have in common.
macro_rules! signature_methods {
    () => {
        fn verify_tls12_signature(
            &self,
            _: &[u8],
            _: &CertificateDer<'_>,
            _: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            Err(CertificateError::BadSignature.into())
        }

        fn verify_tls13_signature(
            &self,
            message: &[u8],
            key: &CertificateDer<'_>,
            signature: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            self.check_signature(message, key, signature)
        }

        fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
            vec![SignatureScheme::ED25519]
        }

        fn requires_raw_public_keys(&self) -> bool {
            true
        }
    };
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        key: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        self.check_key(key).map(|()| ServerCertVerified::assertion())
    }

    signature_methods!();
}

impl ClientCertVerifier for Verifier {
    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &[]
    }

    fn verify_client_cert(
        &self,
        key: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        self.check_key(key).map(|()| ClientCertVerified::assertion())
    }

    signature_methods!();
}

#[cfg(test)]
pub(super) mod tests {
    use rustls::client::ResolvesClientCert;

    use super::*;

    fn secret(text: &str) -> CookieSigner {
        CookieSigner::new(text.as_bytes(), "simple").unwrap()
    }

    pub fn front(own: &str, others: &[&str], cluster: &str) -> (TlsAcceptor, TlsConnector) {
        let ring = CookieRing::of(others.iter().map(|&other| (other.to_owned(), secret(other))).collect());
        endpoints(&secret(own), ring.into(), cluster).unwrap()
    }

    async fn is_accepted(client: &TlsConnector, server: &TlsAcceptor) -> bool {
        let (near, far) = tokio::io::duplex(1 << 16);
        let (client, server) =
            tokio::join!(client.connect("peer".try_into().unwrap(), near), server.accept(far));
        client.is_ok() && server.is_ok()
    }

    #[tokio::test]
    async fn each_side_must_know_the_others_secret_and_cluster() {
        let (server, _) = front("old", &["new"], "prod");
        for (own, others, cluster, accepted) in [
            ("old", &[][..], "prod", true),
            ("new", &["old"], "prod", true),
            ("new", &[], "prod", false),
            ("other", &["old"], "prod", false),
            ("old", &[], "test", false),
        ] {
            let (_, client) = front(own, others, cluster);
            assert_eq!(is_accepted(&client, &server).await, accepted, "{own} {others:?} {cluster}");
        }
    }

    /// Anyone who connects is shown the public key.
    #[tokio::test]
    async fn the_public_key_alone_admits_nobody() {
        let (server, genuine) = front("ours", &[], "prod");
        let [ours, other] = ["ours", "other"].map(|text| key_of(&secret(text), "prod").unwrap());
        let copied: Arc<dyn ResolvesClientCert> =
            Arc::new(AlwaysResolvesClientRawPublicKeys::new(CertifiedKey::new(ours.cert, other.key).into()));
        let mut config = ClientConfig::clone(genuine.config());
        config.client_auth_cert_resolver = copied;
        assert!(!is_accepted(&Arc::new(config).into(), &server).await);
    }
}
