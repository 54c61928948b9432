//! The `kubectl kms` plugin.

use std::{io::Write as _, process::ExitCode};

use clap::Parser as _;
use kms_operator::plugin::Cli;

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    match Cli::parse().run().await {
        Ok(output) => {
            // A closed pipe, as with `| head`, is no error.
            let _ = std::io::stdout().write_all(output.as_bytes());
            ExitCode::SUCCESS
        }
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}
