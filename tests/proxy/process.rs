//! `gapwatch run` on ports of its own.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::net::TcpStream;
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus, Stdio};

use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

use crate::client::Client;
use crate::{free_ports, until};

pub struct Gapwatch {
    /// The admin port is the one below.
    pub port: u16,
    dir: TempDir,
    child: Option<Child>,
}

impl Gapwatch {
    /// `config` is TOML.
    pub fn start(bootstrap: &str, config: &str) -> Self {
        let mut gapwatch = Self::prepare(bootstrap, config);
        gapwatch.run();
        gapwatch
    }

    pub fn prepare(bootstrap: &str, config: &str) -> Self {
        let gapwatch = Self { port: free_ports() + 1, dir: TempDir::new().unwrap(), child: None };
        gapwatch.configure(bootstrap, config);
        gapwatch
    }

    pub fn configure(&self, bootstrap: &str, config: &str) {
        let text = format!("bootstrap = '{bootstrap}'\ndata-dir = 'data'\nworkers = 2\n{config}\n");
        fs::write(self.path("gapwatch.toml"), text).unwrap();
    }

    pub fn command(&self, subcommand: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_gapwatch"));
        command.env_clear().arg(subcommand).arg("--config").arg(self.path("gapwatch.toml"));
        command.env("GAPWATCH_LISTEN", self.port.to_string()).env("GAPWATCH_ADMIN", (self.port - 1).to_string());
        command
    }

    pub fn run(&mut self) {
        self.run_with(&[]);
    }

    pub fn run_with(&mut self, flags: &[&str]) {
        let log = File::create(self.path("log")).unwrap();
        self.child = Some(self.command("run").args(flags).stderr(log).spawn().unwrap());
        self.await_log("ready: ");
    }

    /// With a standard error that nobody reads.
    pub fn run_unheard(&mut self) {
        self.child = Some(self.command("run").stderr(Stdio::piped()).spawn().unwrap());
        until(|| TcpStream::connect(("127.0.0.1", self.port - 1)).is_ok());
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    pub fn client(&self) -> Client {
        Client::connect(self.port)
    }

    pub fn pid(&self) -> Pid {
        Pid::from_child(self.child.as_ref().unwrap())
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(self.pid(), signal).unwrap();
    }

    pub fn await_exit(&mut self) -> ExitStatus {
        let child = self.child.as_mut().unwrap();
        until(|| child.try_wait().unwrap().is_some());
        self.child.take().unwrap().wait().unwrap()
    }

    pub fn stop(&mut self) {
        self.signal(Signal::TERM);
        assert!(self.await_exit().success());
    }

    pub fn log(&self) -> String {
        fs::read_to_string(self.path("log")).unwrap_or_default()
    }

    #[track_caller]
    pub fn await_log(&self, text: &str) {
        until(|| self.log().contains(text));
    }

    /// The whole response, from its status line on.
    pub fn http(&self, method_and_path: &str, body: &str) -> String {
        exchange_http(Client::connect(self.port - 1).0, method_and_path, body)
    }

    /// `series` is a name with its labels, as the exposition writes them.
    pub fn metric(&self, series: &str) -> Option<f64> {
        let metrics = self.http("GET /metrics", "");
        metrics.lines().find_map(|line| line.strip_prefix(series)?.strip_prefix(' ')?.parse().ok())
    }

    #[track_caller]
    pub fn await_metric(&self, series: &str, value: f64) {
        until(|| self.metric(series) == Some(value));
    }

    #[track_caller]
    pub fn await_limit(&self, limit: &str) {
        until(|| self.metric(&format!("gapwatch_limit_reached_total{{limit=\"{limit}\"}}")) > Some(0.0));
    }
}

impl Drop for Gapwatch {
    fn drop(&mut self) {
        if let Some(child) = &mut self.child {
            child.kill().unwrap();
            child.wait().unwrap();
        }
        let log = self.log();
        println!("{log}");
        assert!(std::thread::panicking() || !log.contains("panicked"));
    }
}

/// In HTTP/1.0, whose answers come in one piece.
pub fn exchange_http(mut socket: impl Read + Write, method_and_path: &str, body: &str) -> String {
    let headers = format!("Host: localhost\r\nContent-Type: application/json\r\nContent-Length: {}", body.len());
    socket.write_all(format!("{method_and_path} HTTP/1.0\r\n{headers}\r\n\r\n{body}").as_bytes()).unwrap();
    let mut response = String::new();
    socket.read_to_string(&mut response).unwrap();
    response
}
