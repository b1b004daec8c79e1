//! Log lines go to standard error through a queue, so that a stalled terminal or log collector stalls no connection.

use std::io::{self, IsTerminal, Write};
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::thread;
use std::time::Duration;

use prometheus::IntCounter;
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::util::SubscriberInitExt;
use tracing_subscriber::{Layer, Registry, fmt, reload};

use crate::config::LogFormat;

/// Past it, lines are dropped and counted.
const LINES_WAITING_MAX: usize = 8192;
const FLUSH_TIMEOUT: Duration = Duration::from_secs(2);

pub(super) struct Logging {
    filter: reload::Handle<Targets, Registry>,
    queue: Queue,
}

#[derive(Clone)]
struct Queue {
    messages: SyncSender<Message>,
    dropped: IntCounter,
}

enum Message {
    Line(Vec<u8>),
    Flush(SyncSender<()>),
}

impl Logging {
    pub(super) fn start(format: LogFormat, level: Level) -> io::Result<Self> {
        let (messages, waiting) = mpsc::sync_channel(LINES_WAITING_MAX);
        thread::Builder::new().name("log".to_owned()).spawn(move || write_out(&waiting))?;
        let dropped =
            IntCounter::new("gapwatch_log_lines_dropped_total", "Log lines that standard error was too slow for.");
        let queue = Queue { messages, dropped: dropped.map_err(io::Error::other)? };
        let writer = queue.clone();
        let lines = fmt::layer().with_writer(move || writer.clone()).with_target(false);
        let lines = match format {
            LogFormat::Text => {
                lines.with_ansi(io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none()).boxed()
            }
            LogFormat::Json => lines.json().flatten_event(true).boxed(),
        };
        let (levels, filter) = reload::Layer::new(targets(level));
        tracing_subscriber::registry().with(levels).with(lines).try_init().map_err(io::Error::other)?;
        Ok(Self { filter, queue })
    }

    pub(super) fn set_level(&self, level: Level) {
        // It fails only once the subscriber is gone, which it never is.
        let _ = self.filter.reload(targets(level));
    }

    pub(super) fn dropped_lines(&self) -> IntCounter {
        self.queue.dropped.clone()
    }

    pub(super) fn flush(&self) {
        let (done, written) = mpsc::sync_channel(1);
        if self.queue.messages.try_send(Message::Flush(done)).is_ok() {
            let _ = written.recv_timeout(FLUSH_TIMEOUT);
        }
    }
}

impl Drop for Logging {
    fn drop(&mut self) {
        self.flush();
    }
}

/// The formatter writes each line in one call.
impl Write for Queue {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        if self.messages.try_send(Message::Line(line.to_vec())).is_err() {
            self.dropped.inc();
        }
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Libraries stay at warnings whatever the level: below that, some of them print what they send.
fn targets(level: Level) -> Targets {
    Targets::new().with_default(level.min(Level::WARN)).with_target(env!("CARGO_CRATE_NAME"), level)
}

fn write_out(waiting: &Receiver<Message>) {
    for message in waiting {
        // There is nowhere to report that reporting fails.
        match message {
            Message::Line(line) => drop(io::stderr().write_all(&line)),
            Message::Flush(done) => drop(done.send(())),
        }
    }
}
