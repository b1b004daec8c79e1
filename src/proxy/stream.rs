//! One side's socket, plain or TLS, with whatever it has not yet been able to write.
//!
//! After the handshake, rustls is driven from here and not by tokio-rustls, which would read the socket 4 KiB at a time.

use std::cell::RefCell;
use std::io::{self, ErrorKind, IoSlice, Read, Write};
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::{Buf, Bytes};
use prometheus::IntGauge;
use socket2::SockRef;
use tokio::io::{AsyncRead, AsyncWrite, Interest, ReadBuf};
use tokio::net::TcpStream;

use super::splice;

/// The most that one read asks for. Larger reads save no more system calls, and leave the CPU's cache.
pub(super) const CHUNK_BYTES: usize = 256 << 10;
/// A read can complete a TLS record that an earlier one began, so its buffer needs this much room beyond its limit.
pub(super) const SLACK_BYTES: usize = 32 << 10;
/// The most plaintext that a TLS record holds.
const RECORD_BYTES: usize = 16 << 10;

thread_local! {
    static CIPHERTEXT: RefCell<Vec<u8>> = RefCell::new(vec![0; CHUNK_BYTES]);
    static ENCRYPTED: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) };
}

pub(super) struct Stream {
    socket: TcpStream,
    tls: Option<Box<rustls::Connection>>,
    /// As it goes on the wire. Holds no memory unless the peer reads more slowly than the other side sends.
    backlog: Bytes,
    /// The memory behind `backlog`, which is freed only once all of it is written.
    backlog_size: usize,
    counted: Counted,
    was_reset: bool,
}

/// One stream's part in the gauge of all backlogs.
struct Counted {
    all: IntGauge,
    own: usize,
}

impl Counted {
    fn set(&mut self, bytes: usize) {
        self.all.add(bytes as i64 - std::mem::replace(&mut self.own, bytes) as i64);
    }
}

impl Drop for Counted {
    fn drop(&mut self) {
        self.set(0);
    }
}

impl Stream {
    /// The handshake of `tls` is complete.
    pub(super) fn new(socket: TcpStream, tls: Option<rustls::Connection>, all_backlogs: IntGauge) -> Self {
        let mut tls = tls.map(Box::new);
        if let Some(tls) = &mut tls {
            // `send` empties rustls's queue each time.
            tls.set_buffer_limit(None);
        }
        let counted = Counted { all: all_backlogs, own: 0 };
        Self { socket, tls, backlog: Bytes::new(), backlog_size: 0, counted, was_reset: false }
    }

    /// Reads up to `limit` bytes off the socket, in one system call. Zero is the end of the stream.
    ///
    /// tokio takes a short read to mean that the socket is empty, so no call is spent on learning that.
    pub(super) fn poll_read(
        &mut self,
        cx: &mut Context<'_>,
        buffer: &mut [u8],
        limit: usize,
    ) -> Poll<io::Result<usize>> {
        self.poll_plaintext(cx, buffer, limit).map_err(|error| self.note(error))
    }

    fn poll_plaintext(&mut self, cx: &mut Context<'_>, buffer: &mut [u8], limit: usize) -> Poll<io::Result<usize>> {
        let Some(tls) = &mut self.tls else { return read(&mut self.socket, cx, &mut buffer[..limit]) };
        // Data can come in with the end of the handshake, and the end of the stream with the last data.
        match tls.reader().read(buffer) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => {}
            outcome => return Poll::Ready(outcome),
        }
        CIPHERTEXT.with_borrow_mut(|ciphertext| {
            loop {
                let length = ready!(read(&mut self.socket, cx, &mut ciphertext[..limit]))?;
                let filled = decrypt(tls, &ciphertext[..length], buffer)?;
                if filled > 0 || length == 0 || !tls.wants_read() {
                    return Poll::Ready(Ok(filled));
                }
            }
        })
    }

    /// Takes all of `bytes`, and keeps what the socket does not. Call it only when `poll_flush` is ready.
    pub(super) fn send(&mut self, cx: &mut Context<'_>, bytes: &[u8]) -> io::Result<()> {
        self.write_or_keep(cx, bytes).map_err(|error| self.note(error))
    }

    fn write_or_keep(&mut self, cx: &mut Context<'_>, bytes: &[u8]) -> io::Result<()> {
        debug_assert!(self.backlog.is_empty(), "bytes must not overtake the backlog");
        let mut socket = Writer { socket: &mut self.socket, cx };
        let rest = match &mut self.tls {
            None => bytes[unless_blocked(socket.write(bytes))?..].to_vec(),
            Some(tls) => ENCRYPTED.with_borrow_mut(|encrypted| {
                encrypted.clear();
                // A frame that was read whole can be far larger than a chunk.
                encrypted.shrink_to(4 * CHUNK_BYTES);
                // rustls allocates each record. Many at once would be handed back to the kernel after every write.
                for record in bytes.chunks(RECORD_BYTES) {
                    tls.writer().write_all(record)?;
                    while tls.write_tls(encrypted)? > 0 {}
                }
                unless_blocked(socket.write(encrypted)).map(|written| encrypted[written..].to_vec())
            })?,
        };
        self.keep(rest);
        Ok(())
    }

    /// Passes up to `limit` bytes from one plain stream to another that is flushed. Zero means: read instead.
    pub(super) fn poll_splice(&mut self, to: &mut Self, cx: &mut Context<'_>, limit: usize) -> Poll<io::Result<usize>> {
        let spliced =
            ready!(splice::poll_splice(&self.socket, &to.socket, cx, limit)).map_err(|error| self.note(error))?;
        if let Some(error) = spliced.write_error {
            to.note(error);
        }
        to.keep(spliced.unwritten);
        Poll::Ready(Ok(spliced.taken))
    }

    /// A socket reports a reset once only, to whichever call comes first.
    fn note(&mut self, error: io::Error) -> io::Error {
        self.was_reset |= error.kind() == ErrorKind::ConnectionReset;
        error
    }

    pub(super) fn was_reset(&self) -> bool {
        self.was_reset
    }

    /// Waits until there is something to read, and says whether the peer has closed behind it.
    pub(super) async fn has_ended(&self) -> bool {
        self.socket.ready(Interest::READABLE).await.map_or(true, |ready| ready.is_read_closed())
    }

    pub(super) fn is_plain(&self) -> bool {
        self.tls.is_none()
    }

    fn keep(&mut self, unwritten: Vec<u8>) {
        if !unwritten.is_empty() {
            self.counted.set(unwritten.len());
            (self.backlog_size, self.backlog) = (unwritten.len(), unwritten.into());
        }
    }

    pub(super) fn poll_flush(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        while !self.backlog.is_empty() {
            let written =
                ready!(Pin::new(&mut self.socket).poll_write(cx, &self.backlog)).map_err(|error| self.note(error))?;
            if written == 0 {
                return Poll::Ready(Err(ErrorKind::WriteZero.into()));
            }
            self.backlog.advance(written);
            self.counted.set(self.backlog.len());
            if self.backlog.is_empty() {
                (self.backlog_size, self.backlog) = (0, Bytes::new());
            }
        }
        Poll::Ready(Ok(()))
    }

    pub(super) fn held_bytes(&self) -> usize {
        self.backlog_size
    }

    pub(super) fn is_flushed(&self) -> bool {
        self.backlog.is_empty()
    }

    /// Ends the sending half, below TLS: after close_notify a TLS 1.2 peer sends no more answers, and rustls must not be
    /// given more to decrypt. A peer that is gone need not be told.
    pub(super) fn stop_sending(&mut self, cx: &mut Context<'_>) {
        let _ = Pin::new(&mut self.socket).poll_shutdown(cx);
    }

    /// Says goodbye. Only `poll_discard` may follow.
    pub(super) fn finish(&mut self, cx: &mut Context<'_>) {
        if let Some(tls) = self.tls.as_mut().filter(|_| self.backlog.is_empty()) {
            tls.send_close_notify();
            let _ = tls.write_tls(&mut Writer { socket: &mut self.socket, cx });
        }
        self.stop_sending(cx);
    }

    /// Closes with a reset. That destroys what the kernel has yet to send, so it waits for that to leave. A peer that
    /// has not taken it within `patience` gets an orderly close instead.
    pub(super) async fn reset(self, patience: Duration) -> io::Result<()> {
        // From now on the socket is writable only when all is sent. tokio learns that by registering it anew.
        #[cfg(target_os = "linux")]
        SockRef::from(&self.socket).set_tcp_notsent_lowat(1)?;
        let socket = TcpStream::from_std(self.socket.into_std()?)?;
        tokio::time::timeout(patience, socket.writable()).await??;
        SockRef::from(&socket).set_linger(Some(Duration::ZERO))
    }

    /// Drops what the peer sends, until it closes too.
    pub(super) fn poll_discard(&mut self, cx: &mut Context<'_>, buffer: &mut [u8]) -> Poll<()> {
        while let Ok(1..) = ready!(read(&mut self.socket, cx, buffer)) {}
        Poll::Ready(())
    }
}

fn read(socket: &mut TcpStream, cx: &mut Context<'_>, buffer: &mut [u8]) -> Poll<io::Result<usize>> {
    let mut buffer = ReadBuf::new(buffer);
    Pin::new(socket).poll_read(cx, &mut buffer).map_ok(|()| buffer.filled().len())
}

fn decrypt(tls: &mut rustls::Connection, mut ciphertext: &[u8], plaintext: &mut [u8]) -> io::Result<usize> {
    let mut filled = 0;
    // rustls takes nothing after the peer's close_notify.
    while !ciphertext.is_empty() && tls.read_tls(&mut ciphertext)? > 0 {
        let state = tls.process_new_packets().map_err(|error| io::Error::new(ErrorKind::InvalidData, error))?;
        let end = filled + state.plaintext_bytes_to_read();
        tls.reader().read_exact(plaintext.get_mut(filled..end).ok_or(ErrorKind::OutOfMemory)?)?;
        filled = end;
    }
    Ok(filled)
}

fn unless_blocked(written: io::Result<usize>) -> io::Result<usize> {
    written.or_else(|error| if error.kind() == ErrorKind::WouldBlock { Ok(0) } else { Err(error) })
}

struct Writer<'a, 'b> {
    socket: &'a mut TcpStream,
    cx: &'a mut Context<'b>,
}

impl Write for Writer<'_, '_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        or_would_block(Pin::new(&mut *self.socket).poll_write(self.cx, bytes))
    }

    fn write_vectored(&mut self, slices: &[IoSlice<'_>]) -> io::Result<usize> {
        or_would_block(Pin::new(&mut *self.socket).poll_write_vectored(self.cx, slices))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn or_would_block(poll: Poll<io::Result<usize>>) -> io::Result<usize> {
    match poll {
        Poll::Ready(outcome) => outcome,
        Poll::Pending => Err(ErrorKind::WouldBlock.into()),
    }
}
