//! The `kubectl kms` plugin.

use std::{io::Write as _, process::ExitCode};

use clap::Parser as _;
use kms_operator::plugin::{Cli, Refused};

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let (output, code) = match Cli::parse().run().await {
        Ok(output) => (output, ExitCode::SUCCESS),
        Err(error) => {
            eprintln!("error: {error:#}");
            (error.downcast().map(|refused: Refused| refused.output).unwrap_or_default(), ExitCode::FAILURE)
        }
    };
    // A closed pipe, as with `| head`, is no error.
    let _ = std::io::stdout().write_all(output.as_bytes());
    code
}
