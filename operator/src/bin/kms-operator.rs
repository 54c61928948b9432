//! Runs the operator, or prints its CRD.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};

use anyhow::Context as _;
use clap::{Parser, Subcommand};
use kms_operator::{admin::Metrics, api, controller};
use tokio::net::TcpListener;

/// Keeps Ranger KMS from hanging.
#[derive(Parser)]
#[command(version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Reconcile every KmsCluster.
    Run {
        /// The image with kms-sidecar and kms-token-manager.
        #[arg(long, value_name = "IMAGE")]
        sidecar_image: String,
        /// The port for /metrics, /livez and /readyz.
        #[arg(long, value_name = "PORT", default_value_t = 9610)]
        admin_port: u16,
    },
    /// Print the CRD.
    Crd,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<()> {
    let Command::Run { sidecar_image, admin_port } = Cli::parse().command else {
        print!("{}", api::crd_yaml()?);
        return Ok(());
    };
    tracing_subscriber::fmt().with_writer(std::io::stderr).with_target(false).init();
    let either_family = [
        SocketAddr::from((Ipv6Addr::UNSPECIFIED, admin_port)),
        SocketAddr::from((Ipv4Addr::UNSPECIFIED, admin_port)),
    ];
    let listener = TcpListener::bind(&either_family[..])
        .await
        .with_context(|| format!("cannot listen on port {admin_port}"))?;
    let metrics = Metrics::new()?;
    tokio::spawn(metrics.clone().serve(listener));
    let mut config = kube::Config::infer().await.context("cannot find a Kubernetes cluster")?;
    // A refused eviction is a 429, which we have to see rather than wait out. Passes back off by themselves.
    config.default_retry = false;
    let client = kube::Client::try_from(config)?;
    controller::run(client, sidecar_image, metrics).await
}
