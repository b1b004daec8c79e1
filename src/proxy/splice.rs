//! splice(2): bytes that the walker need not see go from socket to socket, and are never copied.

use std::cell::RefCell;
use std::io::{self, ErrorKind, PipeReader, PipeWriter, Read};
use std::os::fd::AsFd;
use std::task::{Context, Poll, ready};

use tokio::io::Interest;
use tokio::net::TcpStream;

use super::stream::CHUNK_BYTES;

/// Below this, two splices and a read of the next header cost more than the copy.
const RUN_BYTES_MIN: usize = 48 << 10;
/// Enough for the headers between two long runs.
const HEADER_READ_BYTES: usize = 2 << 10;
/// One short run says little: the fetch size cuts off the last batch of most responses.
const SHORT_RUNS_MAX: u8 = 2;

thread_local! {
    /// Empty between any two calls, so one serves all of a worker's connections.
    static PIPE: RefCell<Option<Pipe>> = RefCell::new(open_pipe());
}

struct Pipe {
    out: PipeReader,
    into: PipeWriter,
}

/// How one direction should read next. After a long run another is likely, and a full-sized read would copy most of it.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Pace {
    /// How many more short runs it takes to show that the long ones are over.
    patience: u8,
    filled_last_read: bool,
}

impl Pace {
    /// Whether to splice the `unread` bytes that may pass unseen.
    pub(super) fn splices(&mut self, unread: usize) -> bool {
        let is_long = unread >= RUN_BYTES_MIN;
        self.patience =
            if is_long { SHORT_RUNS_MAX } else { self.patience.saturating_sub(self.filled_last_read.into()) };
        self.filled_last_read = false;
        is_long || self.patience > 0 && unread >= HEADER_READ_BYTES
    }

    pub(super) fn read_limit(self, otherwise: usize) -> usize {
        if self.patience > 0 { HEADER_READ_BYTES } else { otherwise }
    }

    pub(super) fn note_read(&mut self, length: usize) {
        self.filled_last_read = length == HEADER_READ_BYTES;
    }
}

/// Whether this thread has a pipe. It has none on other systems, or where the limits on pipes refuse a large one.
pub(super) fn is_available() -> bool {
    PIPE.with_borrow(Option::is_some)
}

#[derive(Default)]
pub(super) struct Spliced {
    /// Zero leaves it to an ordinary read, which then meets the end of the stream, if that was the reason.
    pub(super) taken: usize,
    pub(super) unwritten: Vec<u8>,
    /// A socket reports a reset once only. Writing the rest will fail too, but not say this.
    pub(super) write_error: Option<io::Error>,
}

/// Moves up to `limit` bytes.
pub(super) fn poll_splice(
    from: &TcpStream,
    to: &TcpStream,
    cx: &mut Context<'_>,
    limit: usize,
) -> Poll<io::Result<Spliced>> {
    PIPE.with_borrow_mut(|slot| {
        let Some(pipe) = slot else { return Poll::Ready(Ok(Spliced::default())) };
        let taken = loop {
            ready!(from.poll_read_ready(cx))?;
            match from.try_io(Interest::READABLE, || splice(from, &pipe.into, limit)) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                Err(error) if error.kind() == ErrorKind::ConnectionReset => return Poll::Ready(Err(error)),
                Ok(0) | Err(_) => return Poll::Ready(Ok(Spliced::default())),
                Ok(taken) => break taken,
            }
        };
        let given = to.try_io(Interest::WRITABLE, || splice(&pipe.out, to, taken));
        let mut unwritten = vec![0; taken - given.as_ref().unwrap_or(&0)];
        // Bytes left in the pipe would reach another connection.
        pipe.out.read_exact(&mut unwritten).inspect_err(|_| *slot = open_pipe())?;
        Poll::Ready(Ok(Spliced { taken, unwritten, write_error: given.err() }))
    })
}

#[cfg(target_os = "linux")]
fn open_pipe() -> Option<Pipe> {
    use rustix::pipe::{PipeFlags, fcntl_setpipe_size, pipe_with};

    let (out, into) = pipe_with(PipeFlags::CLOEXEC | PipeFlags::NONBLOCK).ok()?;
    // A pipe's room is counted in fragments, which are often smaller than a page.
    fcntl_setpipe_size(&into, 4 * CHUNK_BYTES).ok()?;
    Some(Pipe { out: out.into(), into: into.into() })
}

/// A frame's last byte is never spliced, so more always follows, and its write sends off whatever TCP has held back.
#[cfg(target_os = "linux")]
fn splice(from: impl AsFd, to: impl AsFd, length: usize) -> io::Result<usize> {
    use rustix::pipe::SpliceFlags;

    Ok(rustix::pipe::splice(from, None, to, None, length, SpliceFlags::NONBLOCK | SpliceFlags::MORE)?)
}

#[cfg(not(target_os = "linux"))]
fn open_pipe() -> Option<Pipe> {
    None
}

#[cfg(not(target_os = "linux"))]
fn splice(_from: impl AsFd, _to: impl AsFd, _length: usize) -> io::Result<usize> {
    Err(ErrorKind::Unsupported.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_are_small_only_between_long_runs() {
        let mut pace = Pace::default();
        let mut step = |read: usize, unread: usize| {
            pace.note_read(read);
            (pace.splices(unread), pace.read_limit(CHUNK_BYTES))
        };
        assert_eq!(step(CHUNK_BYTES, 16_000), (false, CHUNK_BYTES));
        assert_eq!(step(CHUNK_BYTES, 250_000), (true, HEADER_READ_BYTES));
        assert_eq!(step(0, 10_000), (true, HEADER_READ_BYTES), "the rest of that run");
        assert_eq!(step(5, 0), (false, HEADER_READ_BYTES), "the end of its frame");
        assert_eq!(step(HEADER_READ_BYTES, 500_000), (true, HEADER_READ_BYTES));
        assert_eq!(step(HEADER_READ_BYTES, 14_000), (true, HEADER_READ_BYTES), "perhaps a batch that was cut off");
        assert_eq!(step(HEADER_READ_BYTES, 14_000), (false, CHUNK_BYTES));
    }
}
