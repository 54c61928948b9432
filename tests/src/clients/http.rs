//! Plain HTTP, with a deadline and no retries.

use std::time::Duration;

use ureq::{Agent, http::Request};

/// Status 0 means that no answer came.
#[derive(Clone, Debug)]
pub struct Failure {
    pub status: u16,
    pub body: String,
}

impl Failure {
    pub fn is_retryable(&self) -> bool {
        self.status == 0 || self.status == 503 && self.body.contains("StandbyException")
    }
}

pub(super) fn agent(deadline: Duration) -> Agent {
    // A new connection each time, as a Service then picks a pod each time.
    let config = Agent::config_builder().proxy(None).http_status_as_error(false).max_idle_connections(0);
    config.timeout_connect(Some(Duration::from_secs(2))).timeout_global(Some(deadline)).build().into()
}

pub(super) fn send(agent: &Agent, request: Request<String>) -> Result<String, Failure> {
    let no_answer = |error: ureq::Error| Failure { status: 0, body: error.to_string() };
    let mut response = agent.run(request).map_err(no_answer)?;
    let body = response.body_mut().read_to_string().map_err(no_answer)?;
    if response.status().is_success() {
        Ok(body)
    } else {
        Err(Failure { status: response.status().as_u16(), body })
    }
}

pub fn http_get(url: &str) -> Result<String, Failure> {
    http_get_within(url, Duration::from_secs(3))
}

pub(crate) fn http_get_within(url: &str, deadline: Duration) -> Result<String, Failure> {
    let request = Request::get(url)
        .body(String::new())
        .map_err(|error| Failure { status: 0, body: error.to_string() })?;
    send(&agent(deadline), request)
}
