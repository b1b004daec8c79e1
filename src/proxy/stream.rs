//! One side's socket, plain or TLS, with whatever it has not yet been able to write.
//!
//! After the handshake, rustls is driven from here and not by tokio-rustls, which would read the socket 4 KiB at a time.

use std::cell::RefCell;
use std::io::{self, ErrorKind, IoSlice, Read, Write};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::{Buf, Bytes};
use prometheus::IntGauge;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;

use super::splice;

/// The most that one read asks for. Larger reads save no more system calls, and leave the CPU's cache.
pub(super) const CHUNK_BYTES: usize = 256 << 10;
/// A read can complete a TLS record that an earlier one began, so its buffer needs this much room beyond its limit.
pub(super) const SLACK_BYTES: usize = 32 << 10;

thread_local! {
    static CIPHERTEXT: RefCell<Vec<u8>> = RefCell::new(vec![0; CHUNK_BYTES]);
}

pub(super) struct Stream {
    socket: TcpStream,
    tls: Option<Box<rustls::Connection>>,
    /// As it goes on the wire. Holds no memory unless the peer reads more slowly than the other side sends.
    backlog: Bytes,
    /// The memory behind `backlog`, which is freed only once all of it is written.
    backlog_size: usize,
    all_backlogs: IntGauge,
}

impl Stream {
    /// The handshake of `tls` is complete.
    pub(super) fn new(socket: TcpStream, tls: Option<rustls::Connection>, all_backlogs: IntGauge) -> Self {
        let mut tls = tls.map(Box::new);
        if let Some(tls) = &mut tls {
            // `send` empties rustls's queue each time.
            tls.set_buffer_limit(None);
        }
        Self { socket, tls, backlog: Bytes::new(), backlog_size: 0, all_backlogs }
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
        debug_assert!(self.backlog.is_empty(), "bytes must not overtake the backlog");
        let mut socket = Writer { socket: &mut self.socket, cx };
        let rest = match &mut self.tls {
            None => bytes[unless_blocked(socket.write(bytes))?..].to_vec(),
            Some(tls) => {
                tls.writer().write_all(bytes)?;
                unless_blocked(tls.write_tls(&mut socket))?;
                let mut rest = Vec::with_capacity(if tls.wants_write() { bytes.len() } else { 0 });
                while tls.write_tls(&mut rest)? > 0 {}
                rest.shrink_to_fit();
                rest
            }
        };
        self.keep(rest);
        Ok(())
    }

    /// Passes up to `limit` bytes from one plain stream to another that is flushed. Zero means: read instead.
    pub(super) fn poll_splice(&self, to: &mut Self, cx: &mut Context<'_>, limit: usize) -> Poll<io::Result<usize>> {
        let (length, rest) = ready!(splice::poll_splice(&self.socket, &to.socket, cx, limit))?;
        to.keep(rest);
        Poll::Ready(Ok(length))
    }

    pub(super) fn is_plain(&self) -> bool {
        self.tls.is_none()
    }

    fn keep(&mut self, unwritten: Vec<u8>) {
        if !unwritten.is_empty() {
            self.all_backlogs.add(unwritten.len() as i64);
            (self.backlog_size, self.backlog) = (unwritten.len(), unwritten.into());
        }
    }

    pub(super) fn poll_flush(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        while !self.backlog.is_empty() {
            let written = ready!(Pin::new(&mut self.socket).poll_write(cx, &self.backlog))?;
            if written == 0 {
                return Poll::Ready(Err(ErrorKind::WriteZero.into()));
            }
            self.all_backlogs.sub(written as i64);
            self.backlog.advance(written);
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

    /// Drops what the peer sends, until it closes too.
    pub(super) fn poll_discard(&mut self, cx: &mut Context<'_>, buffer: &mut [u8]) -> Poll<()> {
        while let Ok(1..) = ready!(read(&mut self.socket, cx, buffer)) {}
        Poll::Ready(())
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        self.all_backlogs.sub(self.backlog.len() as i64);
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
