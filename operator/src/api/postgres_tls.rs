//! TLS from the sidecar to PostgreSQL.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PostgresTls {
    /// As libpq's sslmode. Default verify-full.
    #[serde(default)]
    pub mode: SslMode,
    /// A Secret with the key `ca.crt`. The verify modes need it.
    pub ca_secret: Option<String>,
    /// A Secret with the keys `tls.crt` and `tls.key`, for a server that asks for a certificate.
    pub client_certificate_secret: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum SslMode {
    Disable,
    Prefer,
    Require,
    VerifyCa,
    #[default]
    VerifyFull,
}

impl SslMode {
    pub fn label(self) -> &'static str {
        match self {
            Self::Disable => "disable",
            Self::Prefer => "prefer",
            Self::Require => "require",
            Self::VerifyCa => "verify-ca",
            Self::VerifyFull => "verify-full",
        }
    }
}
