//! The command line.

use std::process::ExitCode;

use clap::{Parser, Subcommand};

/// A Kafka proxy that reports real data loss per consumer, with exact offsets and the cause.
#[derive(Debug, Parser)]
#[command(name = "gapwatch", version)]
pub struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Debug, Subcommand)]
enum Command {}

pub fn main() -> ExitCode {
    match Cli::try_parse() {
        Ok(cli) => match cli.command {},
        Err(error) => error.exit(),
    }
}
