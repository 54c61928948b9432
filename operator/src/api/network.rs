//! What the sidecar enforces on each socket.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::DurationText;

#[derive(Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Network {
    /// Keeps a firewall from forgetting an idle connection.
    #[serde(default)]
    pub keepalive: Keepalive,
    /// How long a connection outlasts an outage (TCP_USER_TIMEOUT). Default 60s.
    pub user_timeout: Option<DurationText>,
    /// How new connections are tried.
    #[serde(default)]
    pub connect: Connect,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Keepalive {
    /// Silence before a probe. Keep it below every firewall's idle timeout. Default 30s.
    pub idle: Option<DurationText>,
    /// Time between unanswered probes. Default 5s.
    pub interval: Option<DurationText>,
    /// Unanswered probes that end a connection, where no user timeout applies. Default 3.
    #[schemars(range(min = 1, max = 127))]
    pub count: Option<i32>,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Connect {
    /// Limit on each attempt. Default 3s.
    pub timeout: Option<DurationText>,
    /// Further attempts after the first. Default 2.
    #[schemars(range(min = 0, max = 10))]
    pub retries: Option<i32>,
}
