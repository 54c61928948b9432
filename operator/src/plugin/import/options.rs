//! What the files cannot say.

use std::{net::IpAddr, path::PathBuf};

use clap::{Args, ValueEnum};
use serde::Serialize;

#[derive(Args)]
pub struct Source {
    /// The directory that holds kms-site.xml, or a copy. A file that the settings name elsewhere is
    /// looked for here first.
    #[arg(value_name = "CONF_DIR")]
    pub directory: PathBuf,
    /// Replace a property, or give a variable such as user.home or env.DB_HOST. Repeatable.
    #[arg(short = 'D', long = "define", value_name = "NAME=VALUE", value_parser = pair::<String>)]
    pub defines: Vec<(String, String)>,
}

#[derive(Args)]
pub struct Options {
    #[command(flatten)]
    pub source: Source,
    /// The KMS image for the pods.
    #[arg(long)]
    pub image: Option<String>,
    /// The KmsCluster's name, which also starts its Secrets' names.
    #[arg(long, default_value = "kms")]
    pub name: String,
    /// The number of pods [default: 2 if they can share keys and tokens, otherwise 1]
    #[arg(long, value_parser = clap::value_parser!(u8).range(0..=64))]
    pub replicas: Option<u8>,
    /// Every name that clients dial, with commas [default: those of the provider URI in core-site.xml]
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    pub hostnames: Vec<String>,
    /// How clients reach the pods.
    #[arg(long, value_enum, ignore_case = true, default_value = "ClusterIP")]
    pub service_type: ServiceType,
    /// Jvm lets Ranger's policies see clients' addresses, and gives up key safety and TLS.
    #[arg(long, value_enum, ignore_case = true, default_value = "Front")]
    pub token_mode: TokenMode,
    /// The default Kerberos realm [default: from a krb5.conf in CONF_DIR, or the principals]
    #[arg(long)]
    pub realm: Option<String>,
    /// The realm's KDCs, with commas [default: from a krb5.conf in CONF_DIR]
    #[arg(long, value_name = "HOST:PORT", value_delimiter = ',')]
    pub kdcs: Vec<String>,
    /// Users' groups, as `groups USER...` prints them on the old host.
    #[arg(long, value_name = "FILE")]
    pub groups: Option<PathBuf>,
    /// Ranger's policies, as its cache or its export has them [default: the KMS's policy cache]
    #[arg(long, value_name = "FILE")]
    pub policies: Option<PathBuf>,
    /// The address of a host that a proxy user may call from. Repeatable.
    #[arg(long = "resolve", value_name = "HOST=ADDRESS", value_parser = pair::<IpAddr>)]
    pub addresses: Vec<(String, IpAddr)>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, ValueEnum)]
#[value(rename_all = "verbatim")]
pub enum ServiceType {
    ClusterIP,
    NodePort,
    LoadBalancer,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
#[value(rename_all = "verbatim")]
pub enum TokenMode {
    Front,
    Jvm,
}

fn pair<T: std::str::FromStr<Err: ToString>>(text: &str) -> Result<(String, T), String> {
    let (name, value) = text.split_once('=').ok_or("it has no =")?;
    Ok((name.to_owned(), value.parse().map_err(|error: T::Err| error.to_string())?))
}
