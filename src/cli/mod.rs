//! The command line.

mod check;
mod operator;
mod run;

use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

use crate::config::Sources;

/// A Kafka proxy that reports real data loss per consumer, with exact offsets and the cause.
#[derive(Parser)]
#[command(name = "gapwatch", version)]
pub struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Relay clients to Kafka, and account for what they consume
    Run(Sources),
    /// Validate the config, the certificates and the ports, without starting
    Check(check::Arguments),
    #[command(flatten)]
    Operator(Box<operator::Command>),
}

pub fn main() -> ExitCode {
    match Cli::parse().command {
        Command::Run(sources) => run::run(sources),
        Command::Check(arguments) => check::run(arguments),
        Command::Operator(command) => operator::run(*command, Cli::command()),
    }
}
