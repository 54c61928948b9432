//! The operator's own metrics and probes.

use std::{convert::Infallible, sync::Arc, time::Duration};

use bytes::Bytes;
use http_body_util::Full;
use hyper::{Response, StatusCode, header, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use k8s_openapi::jiff::Timestamp;
use kube::{ResourceExt as _, runtime::reflector::Store};
use parking_lot::Mutex;
use prometheus::{IntCounterVec, IntGaugeVec, Opts, Registry, TextEncoder};
use tokio::{net::TcpListener, sync::Semaphore};

use crate::controller::Guarded;

/// An eviction can end a breach before any scrape of the pod has seen it. This outlasts a scrape
/// interval and Alertmanager's default wait.
const NEW_BREACH_SECONDS: i64 = 60;
const MAX_CONNECTIONS: usize = 64;
const CONNECTION_DEADLINE: Duration = Duration::from_secs(5);

pub struct Metrics {
    registry: Registry,
    passes: IntCounterVec,
    conditions: IntGaugeVec,
    replicas: IntGaugeVec,
    restarts: IntGaugeVec,
    breaches: IntGaugeVec,
    clusters: Mutex<Vec<Store<Guarded>>>,
}

impl Metrics {
    pub fn new() -> prometheus::Result<Arc<Self>> {
        let registry = Registry::new();
        let by_cluster = |name: &str, help: &str, labels: &[&str]| {
            let gauge =
                IntGaugeVec::new(Opts::new(name, help), &[&["namespace", "kms_cluster"], labels].concat())?;
            registry.register(Box::new(gauge.clone())).map(|()| gauge)
        };
        let passes =
            IntCounterVec::new(Opts::new("kms_operator_passes_total", "Reconcile passes."), &["result"])?;
        registry.register(Box::new(passes.clone()))?;
        for result in ["ok", "conflict", "error"] {
            passes.with_label_values(&[result]);
        }
        Ok(Arc::new(Self {
            conditions: by_cluster(
                "kms_cluster_condition",
                "1 for each condition in status.",
                &["type", "status", "reason"],
            )?,
            replicas: by_cluster("kms_cluster_replicas", "Replicas wanted and ready.", &["state"])?,
            restarts: by_cluster("kms_cluster_restarts", "Evictions that count against the budget.", &[])?,
            breaches: by_cluster(
                "kms_cluster_new_breach_seconds",
                "The hold that began an incident, then 0.",
                &["pod", "lock"],
            )?,
            passes,
            registry,
            clusters: Mutex::default(),
        }))
    }

    pub(crate) fn follow(&self, clusters: Store<Guarded>) {
        self.clusters.lock().push(clusters);
    }

    pub(crate) fn count_pass(&self, result: &str) {
        self.passes.with_label_values(&[result]).inc();
    }

    /// Rebuilt at each scrape, so that a deleted cluster leaves no series behind.
    fn render(&self) -> String {
        let stores = self.clusters.lock();
        for gauge in [&self.conditions, &self.replicas, &self.restarts, &self.breaches] {
            gauge.reset();
        }
        for guarded in stores.iter().flat_map(Store::state) {
            let Ok(cluster) = &guarded.0 else { continue };
            let (namespace, name) = (cluster.namespace().unwrap_or_default(), cluster.name_any());
            let set = |gauge: &IntGaugeVec, labels: &[&str], value: i32| {
                gauge.with_label_values(&[&[namespace.as_str(), &name], labels].concat()).set(value.into());
            };
            let status = cluster.status.clone().unwrap_or_default();
            for condition in &status.conditions {
                set(&self.conditions, &[&condition.type_, &condition.status, &condition.reason], 1);
            }
            for incident in &status.incidents {
                let is_new = Timestamp::now().duration_since(incident.began.0).as_secs() < NEW_BREACH_SECONDS;
                if let Some(hold) = &incident.hold {
                    set(&self.breaches, &[&incident.pod, &hold.lock], if is_new { hold.seconds } else { 0 });
                }
            }
            set(&self.replicas, &["wanted"], cluster.spec.replicas);
            set(&self.replicas, &["ready"], status.ready_replicas);
            set(&self.restarts, &[], status.restarts.iter().map(|_| 1).sum());
        }
        TextEncoder::new().encode_to_string(&self.registry.gather()).unwrap_or_default()
    }

    fn answer(&self, path: &str) -> Result<Response<Full<Bytes>>, hyper::http::Error> {
        let (status, body) = match path {
            "/metrics" => (StatusCode::OK, self.render()),
            "/readyz" if self.clusters.lock().is_empty() => {
                (StatusCode::SERVICE_UNAVAILABLE, "starting\n".to_owned())
            }
            "/livez" | "/readyz" => (StatusCode::OK, "ok\n".to_owned()),
            _ => (StatusCode::NOT_FOUND, "try /metrics, /livez or /readyz\n".to_owned()),
        };
        Response::builder()
            .status(status)
            .header(header::CONTENT_TYPE, prometheus::TEXT_FORMAT)
            .body(body.into())
    }

    pub async fn serve(self: Arc<Self>, listener: TcpListener) -> Infallible {
        let slots = Arc::new(Semaphore::new(MAX_CONNECTIONS));
        loop {
            let (Ok(slot), Ok((stream, _))) = (slots.clone().acquire_owned().await, listener.accept().await)
            else {
                tokio::time::sleep(Duration::from_millis(100)).await;
                continue;
            };
            let metrics = self.clone();
            tokio::spawn(async move {
                let service = service_fn(|request| std::future::ready(metrics.answer(request.uri().path())));
                let connection =
                    http1::Builder::new().keep_alive(false).serve_connection(TokioIo::new(stream), service);
                let _ = tokio::time::timeout(CONNECTION_DEADLINE, connection).await;
                drop(slot);
            });
        }
    }
}
