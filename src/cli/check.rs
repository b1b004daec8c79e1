//! `gapwatch check`: everything that could stop a start, without starting. It changes nothing.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::path::Path;
use std::process::ExitCode;

use jiff::{SignedDuration, Timestamp};
use rustix::fs::{Access, access};
use serde::Serialize;

use super::run::WRONG_SETTING;
use crate::app::Certificates;
use crate::config::{Config, KEYS, Sources};
use crate::proxy::{self, Ports};

const EXPIRY_NOTICE: SignedDuration = SignedDuration::from_hours(14 * 24);

#[derive(clap::Args)]
pub(super) struct Arguments {
    /// Print the results and the settings in force as JSON
    #[arg(long)]
    json: bool,
    /// Leave the ports alone, to check a config before the running gapwatch reloads it
    #[arg(long)]
    skip_ports: bool,
    /// Also dial each bootstrap broker, and ask for its API versions
    #[arg(long)]
    connect: bool,
    #[command(flatten)]
    sources: Sources,
}

#[derive(Default, Serialize)]
struct Report {
    ok: bool,
    checks: Vec<Check>,
    /// Those that have a value.
    settings: BTreeMap<String, Vec<String>>,
}

#[derive(Serialize)]
struct Check {
    subject: &'static str,
    status: Status,
    detail: String,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
enum Status {
    Ok,
    Warning,
    Failed,
}

pub(super) fn run(arguments: Arguments) -> ExitCode {
    let sources = arguments.sources.with_environment();
    let mut report = Report::default();
    for hint in sources.misspelt_variables() {
        report.add("config", Status::Warning, hint);
    }
    let config = sources.load();
    match &config {
        Ok(config) => report.examine(config, arguments.skip_ports, arguments.connect),
        Err(error) => report.add("config", Status::Failed, error),
    }
    report.ok = report.checks.iter().all(|check| check.status != Status::Failed);
    // With nobody reading, the exit code still tells.
    let _ = report.print(arguments.json);
    match config {
        Err(_) => WRONG_SETTING.into(),
        Ok(_) if report.ok => ExitCode::SUCCESS,
        Ok(_) => ExitCode::FAILURE,
    }
}

impl Report {
    fn examine(&mut self, config: &Config, skip_ports: bool, connect: bool) {
        let settings = KEYS.iter().map(|key| (key.name(), (key.show)(config)));
        self.settings = settings.filter(|(_, values)| !values.is_empty()).collect();
        self.add("config", Status::Ok, format!("it sets {}", config.changed_keys(&Config::default()).join(", ")));
        for caution in config.cautions() {
            self.add("config", Status::Warning, caution);
        }
        let certificates = self.examine_certificates(config);
        self.settle("data-dir", examine_data_dir(&config.data_dir.0));
        if !skip_ports {
            self.examine_ports(config);
        }
        if let Some(certificates) = certificates.filter(|_| connect) {
            self.examine_brokers(config, &certificates.proxy);
        }
    }

    fn examine_certificates(&mut self, config: &Config) -> Option<Certificates> {
        let certificates = Certificates::load(config).map_err(|error| self.add("tls", Status::Failed, error)).ok()?;
        let now = Timestamp::now();
        for watched in certificates.all() {
            let (status, detail) = match watched.validity().map(|validity| (validity.problem(now), validity.until)) {
                None => (Status::Ok, "the authorities are readable".to_owned()),
                Some((Some(problem), _)) => (Status::Failed, problem),
                Some((None, until)) if now.duration_until(until) < EXPIRY_NOTICE => {
                    (Status::Warning, format!("the certificate expires soon, at {until}"))
                }
                Some((None, until)) => (Status::Ok, format!("the certificate is valid until {until}")),
            };
            self.add("tls", status, format!("{}: {detail}", watched.role()));
        }
        if let Some(server) = config.client_side_tls() {
            for host in config.layout().advertised_hosts().into_iter().filter(|host| !server.covers(host)) {
                let detail = format!("--tls-cert does not list {host}, which clients dial; add it, or see --advertise");
                self.add("tls", Status::Warning, detail);
            }
        }
        Some(certificates)
    }

    fn examine_brokers(&mut self, config: &Config, tls: &proxy::Tls) {
        let runtime = match tokio::runtime::Builder::new_current_thread().enable_all().build() {
            Ok(runtime) => runtime,
            Err(error) => return self.add("brokers", Status::Failed, error),
        };
        let probes = config.bootstrap.iter().map(|broker| {
            let (broker, tls, allowed) = (broker.address.clone(), tls.clone(), config.connect_timeout);
            runtime.spawn(async move {
                let outcome = proxy::probe(&broker, &tls, allowed).await;
                outcome.map(|()| format!("{broker} answers")).map_err(|problem| format!("{broker}: {problem}"))
            })
        });
        for probe in probes.collect::<Vec<_>>() {
            self.settle("brokers", runtime.block_on(probe).unwrap_or_else(|error| Err(error.to_string())));
        }
        // A name lookup that has timed out may still block.
        runtime.shutdown_background();
    }

    fn examine_ports(&mut self, config: &Config) {
        // Both stay bound to the end, so that they can clash with each other as they would in a start.
        let (admin, ports) = (proxy::listen("admin", &config.admin.0), Ports::bind(config.layout()));
        let maps = if config.map.is_empty() { "" } else { ", and so is each of --map" };
        let outcomes = [
            ports.as_ref().map(|_| format!("{} is free{maps}", config.listen.0)),
            admin.as_ref().map(|_| format!("{} is free", config.admin.0)),
        ];
        for outcome in outcomes {
            let hint = "Beside a running gapwatch, check with --skip-ports";
            self.settle("ports", outcome.map_err(|error| format!("{error}. {hint}")));
        }
    }

    fn settle(&mut self, subject: &'static str, outcome: Result<String, String>) {
        match outcome {
            Ok(detail) => self.add(subject, Status::Ok, detail),
            Err(problem) => self.add(subject, Status::Failed, problem),
        }
    }

    fn add(&mut self, subject: &'static str, status: Status, detail: impl ToString) {
        self.checks.push(Check { subject, status, detail: detail.to_string() });
    }

    fn print(&self, json: bool) -> io::Result<()> {
        let mut out = io::stdout().lock();
        if json {
            serde_json::to_writer_pretty(&mut out, self)?;
            return writeln!(out);
        }
        self.checks.iter().try_for_each(|check| {
            let status = match check.status {
                Status::Ok => "ok",
                Status::Warning => "warning",
                Status::Failed => "FAILED",
            };
            writeln!(out, "{status:8} {:9} {}", check.subject, check.detail)
        })
    }
}

/// The directory, or the nearest one above it that exists, must be writable.
fn examine_data_dir(path: &Path) -> Result<String, String> {
    let absolute = std::path::absolute(path).map_err(|error| format!("{}: {error}", path.display()))?;
    let existing = absolute.ancestors().find(|ancestor| ancestor.exists()).unwrap_or(&absolute);
    let problem = match access(existing, Access::WRITE_OK | Access::EXEC_OK) {
        _ if !existing.is_dir() => "is not a directory".to_owned(),
        Err(error) => format!("is not writable: {error}"),
        Ok(()) if existing == absolute => return Ok(format!("{} is writable", absolute.display())),
        Ok(()) => return Ok(format!("{} can be created", absolute.display())),
    };
    Err(format!("{} {problem}; choose another --data-dir", existing.display()))
}
