//! The admin port: probes, metrics and the report. It is read-only, since anyone can reach it.

use std::{convert::Infallible, sync::Arc, time::Duration};

use bytes::Bytes;
use http_body_util::Full;
use hyper::{Method, Request, Response, StatusCode, header, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use kms_common::report::Report;
use prometheus::{Registry, TextEncoder};
use tokio::{net::TcpListener, sync::Semaphore};

use crate::process;

const MAX_CONNECTIONS: usize = 256;
const CONNECTION_DEADLINE: Duration = Duration::from_secs(5);
const TEXT: &str = "text/plain; version=0.0.4; charset=utf-8";

pub trait Component: Send + Sync + 'static {
    /// Also brings the gauges up to date.
    fn report(&self) -> Report;

    /// Why the JVM beside this process has to be restarted now.
    fn jvm_must_restart(&self) -> Option<String> {
        None
    }
}

pub async fn serve(listener: TcpListener, registry: Registry, component: Arc<dyn Component>) {
    let slots = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    while let Ok(slot) = slots.clone().acquire_owned().await {
        let stream = process::accept(&listener).await;
        let (registry, component) = (registry.clone(), component.clone());
        tokio::spawn(async move {
            let service = service_fn(|request| {
                std::future::ready(Ok::<_, Infallible>(answer(&request, &registry, &*component)))
            });
            let connection =
                http1::Builder::new().keep_alive(false).serve_connection(TokioIo::new(stream), service);
            let _ = tokio::time::timeout(CONNECTION_DEADLINE, connection).await;
            drop(slot);
        });
    }
}

fn answer<B>(request: &Request<B>, registry: &Registry, component: &dyn Component) -> Response<Full<Bytes>> {
    let probe = |problem: Option<String>| match problem {
        None => (StatusCode::OK, TEXT, "ok\n".to_owned()),
        Some(problem) => (StatusCode::SERVICE_UNAVAILABLE, TEXT, problem + "\n"),
    };
    let (status, content_type, body) = match request.uri().path() {
        _ if !matches!(*request.method(), Method::GET | Method::HEAD) => {
            (StatusCode::METHOD_NOT_ALLOWED, TEXT, "use GET\n".to_owned())
        }
        "/livez" => probe(None),
        "/livez/jvm" => probe(component.jvm_must_restart()),
        "/readyz" => probe(component.report().not_ready),
        "/report" => {
            let report = Report { version: env!("CARGO_PKG_VERSION").to_owned(), ..component.report() };
            (StatusCode::OK, "application/json", serde_json::to_string(&report).unwrap_or_default())
        }
        "/metrics" => {
            component.report();
            (
                StatusCode::OK,
                TEXT,
                TextEncoder::new().encode_to_string(&registry.gather()).unwrap_or_default(),
            )
        }
        _ => (StatusCode::NOT_FOUND, TEXT, "try /metrics, /livez, /readyz or /report\n".to_owned()),
    };
    let mut response = Response::new(Full::from(body));
    *response.status_mut() = status;
    response.headers_mut().insert(header::CONTENT_TYPE, header::HeaderValue::from_static(content_type));
    response
}
