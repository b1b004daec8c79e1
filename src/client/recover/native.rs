//! The calls of librdkafka that its Rust wrapper lacks.
#![allow(unsafe_code)]

use std::borrow::Cow;
use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::mem::ManuallyDrop;
use std::os::fd::{FromRawFd, OwnedFd};
use std::sync::Arc;
use std::{ptr, slice};

use rdkafka::bindings::*;
use rdkafka::client::Client;
use rdkafka::message::BorrowedMessage;
use rdkafka::types::{RDKafkaErrorCode, RDKafkaRespErr};
use rustix::io::Errno;

use super::client::Context;

const NO_ERROR: RDKafkaRespErr = RDKafkaRespErr::RD_KAFKA_RESP_ERR_NO_ERROR;

pub(super) struct Header<'a> {
    pub name: Cow<'a, str>,
    pub value: Option<&'a [u8]>,
}

/// Gives its first brokers to a client that has none. With `relayed`, it reaches each through [`Context::relay`].
pub(super) fn start(client: &Client<Context>, brokers: &str, relayed: bool) {
    let (native, brokers) = (client.native_ptr(), CString::new(brokers).unwrap_or_default());
    // SAFETY: a client with no broker has no thread that reads the callback, and the list is copied.
    unsafe {
        assert!(ptr::addr_eq(rd_kafka_opaque(native), Arc::as_ptr(client.context())), "callbacks get the context");
        if relayed {
            rd_kafka_conf_set_connect_cb(rd_kafka_conf(native).cast_mut(), Some(connect));
        }
        rd_kafka_brokers_add(native, brokers.as_ptr());
    }
}

/// Puts a relay's socket in the place of the one that librdkafka would connect. Gives an `errno`.
unsafe extern "C" fn connect<A>(
    socket: c_int,
    _: *const A,
    _: c_int,
    broker: *const c_char,
    context: *mut c_void,
) -> c_int {
    // SAFETY: the context outlives its client, the name ends in a NUL, and the socket is open and stays librdkafka's.
    let (context, broker, mut socket) = unsafe {
        (&*context.cast::<Context>(), CStr::from_ptr(broker), ManuallyDrop::new(OwnedFd::from_raw_fd(socket)))
    };
    let swapped = context.relay(&broker.to_string_lossy()).and_then(|end| Ok(rustix::io::dup2(end, &mut socket)?));
    swapped.map_or_else(|error| error.raw_os_error().unwrap_or(Errno::INVAL.raw_os_error()), |()| 0)
}

/// The wrapper panics on a header whose name is not UTF-8, and takes unreadable headers for none.
pub(super) fn headers<'a>(message: &'a BorrowedMessage<'_>) -> Result<Vec<Header<'a>>, RDKafkaErrorCode> {
    let (mut all, mut name, mut value, mut size) = (ptr::null_mut(), ptr::null(), ptr::null(), 0);
    let mut headers = Vec::new();
    // SAFETY: the message owns its headers, and the result borrows the message.
    unsafe {
        match rd_kafka_message_headers(message.ptr(), &mut all) {
            NO_ERROR => {}
            RDKafkaRespErr::RD_KAFKA_RESP_ERR__NOENT => return Ok(headers),
            error => return Err(error.into()),
        }
        while rd_kafka_header_get_all(all, headers.len(), &mut name, &mut value, &mut size) == NO_ERROR {
            let value = (!value.is_null()).then(|| slice::from_raw_parts(value.cast::<u8>(), size));
            headers.push(Header { name: CStr::from_ptr(name).to_string_lossy(), value });
        }
    }
    Ok(headers)
}
