//! The commands of the person on call. They read a running gapwatch's admin API, or are Kafka clients of their own.

mod api;
mod arguments;
#[cfg(feature = "client")]
mod audit;
mod explain;
mod findings;
mod holds;
mod incidents;
mod kafka;
mod manual;
#[cfg(feature = "client")]
mod recover;
mod report;
mod status;
mod text;
mod trace;
#[cfg(feature = "client")]
mod witness;

use std::fmt::Display;
use std::io::{self, BufWriter, Write};
use std::process::ExitCode;

use clap::Subcommand;
use serde::Serialize;

#[derive(Debug, Subcommand)]
pub enum Command {
    /// List incidents with each consumer's part, open losses first
    Incidents(incidents::ListArguments),
    /// Acknowledge a consumer's part of an incident, so that it stops paging
    Ack(incidents::AckArguments),
    /// Take an acknowledgement back
    Reopen(incidents::NoteArguments),
    /// List findings, newest first
    Findings(findings::Arguments),
    /// Tell who lost what in one incident or finding, why, and what to do next
    Explain(explain::Arguments),
    /// Tell what one offset held, who wrote it, and which consumers got it
    Trace(trace::Arguments),
    /// Tell whether a group, client id, host or topic is watched
    Coverage(status::CoverageArguments),
    /// Tell whether a running gapwatch is well
    Status(status::StatusArguments),
    /// Write an account of a period for a post-mortem, as Markdown or CSV
    Report(report::Arguments),
    /// Read the records of an incident or a finding back from the log, to JSON lines or to a topic
    ///
    /// It reads exactly the ranges that were missed, each record once, under the consumer's isolation level, and moves no group's offsets.
    #[command(after_help = "Exit codes: 0 all recovered, 1 a part is missing, 2 wrong usage, 3 failed, \
                            4 no such id, 5 the log cannot have these records, 141 the output was closed")]
    Recover(Box<kafka::RecoverArguments>),
    /// Look at a cluster for what no traffic shows
    ///
    /// It finds stopped groups that retention has passed or soon will, tiered-storage metadata that one failure can
    /// lose, and topics that allow unclean elections. It changes nothing.
    #[command(after_help = "Exit codes: 0 nothing found, 1 a loss or a risk, 2 wrong usage, \
                            3 failed, or nothing found but a part could not be checked")]
    Audit(kafka::AuditArguments),
    /// Keep asking a cluster for what no traffic shows, beside a proxy or with none
    ///
    /// It is a read-only Kafka client. With --report-to, its answers go to a running gapwatch. Alone, it has its own
    /// findings, page, metrics and webhooks, for every group of the cluster.
    Witness(Box<kafka::WitnessArguments>),
    /// List the consumers that the guard has stopped
    Holds(holds::ListArguments),
    /// Let a held consumer go on, and so skip the lost records
    Release(holds::ReleaseArguments),
    /// Print a shell's completion script
    Completions(manual::CompletionsArguments),
    /// Print the man page, or write one for each command
    Man(manual::ManArguments),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Exit {
    Success = 0,
    Found = 1,
    Usage = 2,
    Failed = 3,
    NotFound = 4,
    #[cfg(feature = "client")]
    Refused = 5,
    /// What a shell reports of a program that SIGPIPE ended.
    OutputClosed = 141,
}

#[derive(Debug)]
struct Failure {
    exit: Exit,
    message: String,
}

/// `cli` is the whole command line, for the completions and the man page.
pub fn run(command: Command, cli: clap::Command) -> ExitCode {
    let out = &mut BufWriter::new(io::stdout().lock());
    let (result, json) = match &command {
        Command::Incidents(arguments) => (incidents::list(arguments, out), arguments.json),
        Command::Ack(arguments) => (incidents::acknowledge(arguments, out), arguments.note.json),
        Command::Reopen(arguments) => (incidents::reopen(arguments, out), arguments.json),
        Command::Trace(arguments) => (trace::run(arguments, out), arguments.json),
        Command::Coverage(arguments) => (status::coverage(arguments, out), arguments.json),
        Command::Status(arguments) => (status::status(arguments, out), arguments.json),
        Command::Findings(arguments) => (findings::run(arguments, out), arguments.json),
        Command::Explain(arguments) => (explain::run(arguments, out), arguments.json),
        Command::Report(arguments) => (report::run(arguments, out), arguments.json),
        #[cfg(feature = "client")]
        Command::Recover(arguments) => (recover::run(arguments, out), arguments.json),
        #[cfg(feature = "client")]
        Command::Audit(arguments) => (audit::run(arguments, out), arguments.json),
        #[cfg(feature = "client")]
        Command::Witness(arguments) => (witness::run(arguments), false),
        #[cfg(not(feature = "client"))]
        Command::Witness(_) => (Err(Failure::new(Exit::Usage, kafka::NOT_BUILT)), false),
        #[cfg(not(feature = "client"))]
        Command::Recover(arguments) => (Err(Failure::new(Exit::Usage, kafka::NOT_BUILT)), arguments.json),
        #[cfg(not(feature = "client"))]
        Command::Audit(arguments) => (Err(Failure::new(Exit::Usage, kafka::NOT_BUILT)), arguments.json),
        Command::Holds(arguments) => (holds::list(arguments, out), arguments.json),
        Command::Release(arguments) => (holds::release(arguments, out), arguments.json),
        Command::Completions(arguments) => (manual::completions(arguments, cli, out), false),
        Command::Man(arguments) => (manual::man(arguments, cli, out), false),
    };
    let flushed = out.flush().map_err(Failure::from);
    let exit = result.and_then(|exit| flushed.map(|()| exit)).unwrap_or_else(|Failure { exit, message }| {
        match exit {
            Exit::OutputClosed => {}
            _ if json => tell(serde_json::json!({"error": message, "exit": exit as u8})),
            _ => tell(format_args!("gapwatch: {}", text::printable_lines(&message))),
        }
        exit
    });
    ExitCode::from(exit as u8)
}

impl Failure {
    fn new(exit: Exit, message: impl Display) -> Self {
        Self { exit, message: message.to_string() }
    }
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        let exit = if error.kind() == io::ErrorKind::BrokenPipe { Exit::OutputClosed } else { Exit::Failed };
        Self::new(exit, format_args!("cannot write the output: {error}"))
    }
}

/// A line on standard error. Unlike `eprintln!`, it does not panic when that is closed.
fn tell(line: impl Display) {
    let _ = writeln!(io::stderr(), "{line}");
}

fn write_json(out: &mut dyn Write, value: &impl Serialize) -> io::Result<()> {
    serde_json::to_writer_pretty(&mut *out, value)?;
    writeln!(out)
}
