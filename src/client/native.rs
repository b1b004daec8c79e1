//! The calls of librdkafka that its Rust wrapper lacks. This is the crate's only unsafe code.
//!
//! librdkafka copies every argument before a call returns, and a result's event owns all that is reached from it. So
//! each function here copies what it needs while the event lives, and lets no pointer out.
#![allow(unsafe_code)]

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::ffi::{CStr, CString, c_char};
use std::time::Duration;
use std::{ptr, slice};

use rdkafka::ClientContext;
use rdkafka::bindings::*;
use rdkafka::client::Client;
use rdkafka::message::BorrowedMessage;
use rdkafka::types::{RDKafkaAdminOp as Operation, RDKafkaErrorCode, RDKafkaRespErr};

use super::oauth::Token;
use crate::event::{Offset, TopicId};

const NO_ERROR: RDKafkaRespErr = RDKafkaRespErr::RD_KAFKA_RESP_ERR_NO_ERROR;

pub(super) struct Admin<'a, C: ClientContext> {
    pub client: &'a Client<C>,
    pub timeout: Duration,
}

pub(super) struct Group {
    pub name: String,
    pub has_members: bool,
    /// Nobody ever joined it: its consumers assign themselves partitions, and may be running.
    pub is_simple: bool,
}

pub(super) type TopicConfig = BTreeMap<String, String>;

pub(super) struct Header<'a> {
    pub name: Cow<'a, str>,
    pub value: Option<&'a [u8]>,
}

impl<C: ClientContext> Admin<'_, C> {
    /// `None` where the broker gives no ids, as before Kafka 2.8.
    pub fn topic_id(&self, topic: &str) -> Result<Option<TopicId>, String> {
        let name = c_string(topic)?;
        // SAFETY: see the top of the file; the array has the one name that it is said to have.
        unsafe {
            let topics = rd_kafka_TopicCollection_of_topic_names([name.as_ptr()].as_mut_ptr(), 1);
            let topics = Owned(topics, rd_kafka_TopicCollection_destroy);
            let event = self.call(Operation::RD_KAFKA_ADMIN_OP_DESCRIBETOPICS, |client, options, queue| {
                rd_kafka_DescribeTopics(client, topics.0, options, queue);
            })?;
            let described = list(|count| rd_kafka_DescribeTopics_result_topics(event.0, count));
            let &topic = described.first().ok_or("the answer is empty")?;
            check(rd_kafka_TopicDescription_error(topic))?;
            let id = rd_kafka_TopicDescription_topic_id(topic);
            let (high, low) = (rd_kafka_Uuid_most_significant_bits(id), rd_kafka_Uuid_least_significant_bits(id));
            let id = u128::from(high.cast_unsigned()) << 64 | u128::from(low.cast_unsigned());
            Ok((id != 0).then(|| TopicId(id.to_be_bytes())))
        }
    }

    /// The consumer groups, and the errors of brokers that did not list theirs.
    pub fn groups(&self) -> Result<(Vec<Group>, Vec<String>), String> {
        use rd_kafka_consumer_group_state_t::{
            RD_KAFKA_CONSUMER_GROUP_STATE_EMPTY, RD_KAFKA_CONSUMER_GROUP_STATE_UNKNOWN,
        };
        // SAFETY: see the top of the file.
        unsafe {
            let event = self.call(Operation::RD_KAFKA_ADMIN_OP_LISTCONSUMERGROUPS, |client, options, queue| {
                rd_kafka_ListConsumerGroups(client, options, queue);
            })?;
            let groups = list(|count| rd_kafka_ListConsumerGroups_result_valid(event.0, count)).into_iter();
            let groups = groups.map(|group| Group {
                name: text(rd_kafka_ConsumerGroupListing_group_id(group)),
                has_members: !matches!(
                    rd_kafka_ConsumerGroupListing_state(group),
                    RD_KAFKA_CONSUMER_GROUP_STATE_EMPTY | RD_KAFKA_CONSUMER_GROUP_STATE_UNKNOWN
                ),
                is_simple: rd_kafka_ConsumerGroupListing_is_simple_consumer_group(group) != 0,
            });
            let errors = list(|count| rd_kafka_ListConsumerGroups_result_errors(event.0, count));
            Ok((groups.collect(), errors.into_iter().filter_map(|error| check(error).err()).collect()))
        }
    }

    /// Every commit of a group, as topic, partition and offset.
    pub fn commits(&self, group: &str) -> Result<Vec<(String, i32, Offset)>, String> {
        let name = c_string(group)?;
        // SAFETY: see the top of the file; a list's `elems` has `cnt` entries.
        unsafe {
            let request = rd_kafka_ListConsumerGroupOffsets_new(name.as_ptr(), ptr::null());
            let request = Owned(request, rd_kafka_ListConsumerGroupOffsets_destroy);
            let event =
                self.call(Operation::RD_KAFKA_ADMIN_OP_LISTCONSUMERGROUPOFFSETS, |client, options, queue| {
                    rd_kafka_ListConsumerGroupOffsets(client, [request.0].as_mut_ptr(), 1, options, queue);
                })?;
            let groups = list(|count| rd_kafka_ListConsumerGroupOffsets_result_groups(event.0, count));
            let &group = groups.first().ok_or("the answer is empty")?;
            check(rd_kafka_group_result_error(group))?;
            let Some(commits) = rd_kafka_group_result_partitions(group).as_ref().filter(|list| list.cnt > 0) else {
                return Ok(Vec::new());
            };
            let commits = slice::from_raw_parts(commits.elems, commits.cnt as usize).iter();
            Ok(commits.filter_map(|at| Some((text(at.topic), at.partition, at.offset.try_into().ok()?))).collect())
        }
    }

    /// Each topic's settings in force, or why they were not given.
    pub fn configs(&self, topics: &[&str]) -> Result<BTreeMap<String, Result<TopicConfig, String>>, String> {
        let names = topics.iter().map(|topic| c_string(topic)).collect::<Result<Vec<_>, _>>()?;
        // SAFETY: see the top of the file; a resource is null only for an empty name, and those are left out.
        unsafe {
            let kind = rd_kafka_ResourceType_t::RD_KAFKA_RESOURCE_TOPIC;
            let resources = names.iter().filter(|name| !name.is_empty());
            let resources: Vec<_> = resources
                .map(|name| Owned(rd_kafka_ConfigResource_new(kind, name.as_ptr()), rd_kafka_ConfigResource_destroy))
                .collect();
            let mut pointers: Vec<_> = resources.iter().map(|resource| resource.0).collect();
            let event = self.call(Operation::RD_KAFKA_ADMIN_OP_DESCRIBECONFIGS, |client, options, queue| {
                rd_kafka_DescribeConfigs(client, pointers.as_mut_ptr(), pointers.len(), options, queue);
            })?;
            let described = list(|count| rd_kafka_DescribeConfigs_result_resources(event.0, count)).into_iter();
            let described = described.map(|topic| {
                let config = match rd_kafka_ConfigResource_error(topic) {
                    NO_ERROR => Ok(list(|count| rd_kafka_ConfigResource_configs(topic, count))
                        .into_iter()
                        .map(|entry| (text(rd_kafka_ConfigEntry_name(entry)), text(rd_kafka_ConfigEntry_value(entry))))
                        .collect()),
                    error => Err(RDKafkaErrorCode::from(error).to_string()),
                };
                (text(rd_kafka_ConfigResource_name(topic)), config)
            });
            Ok(described.collect())
        }
    }

    /// Sends one request, and waits for its result on a queue of its own.
    fn call(
        &self,
        operation: Operation,
        send: impl FnOnce(*mut rd_kafka_t, *const rd_kafka_AdminOptions_t, *mut rd_kafka_queue_t),
    ) -> Result<Owned<rd_kafka_event_t>, String> {
        let client = self.client.native_ptr();
        // librdkafka accepts an hour at most.
        let timeout_ms = self.timeout.as_millis().min(3_600_000) as i32;
        let mut reason = [0; 256];
        // SAFETY: the client outlives this borrow of it, and the buffer has the size given.
        unsafe {
            let queue = Owned(rd_kafka_queue_new(client), rd_kafka_queue_destroy);
            let options = Owned(rd_kafka_AdminOptions_new(client, operation), rd_kafka_AdminOptions_destroy);
            rd_kafka_AdminOptions_set_request_timeout(options.0, timeout_ms, reason.as_mut_ptr(), reason.len());
            send(client, options.0, queue.0);
            let event = Owned(rd_kafka_queue_poll(queue.0, timeout_ms + 5_000), rd_kafka_event_destroy);
            if event.0.is_null() {
                return Err("no answer".into());
            }
            match rd_kafka_event_error(event.0) {
                NO_ERROR => Ok(event),
                _ => Err(text(rd_kafka_event_error_string(event.0))),
            }
        }
    }
}

/// The wrapper's way to set a token has no place for SASL extensions.
pub(super) fn set_token<C: ClientContext>(
    client: &Client<C>,
    token: &Token,
    extensions: &[(String, String)],
) -> Result<(), String> {
    let value = c_string(&token.value)?;
    let extensions = extensions.iter().flat_map(|(name, value)| [c_string(name), c_string(value)]);
    let extensions = extensions.collect::<Result<Vec<_>, _>>()?;
    let mut pointers: Vec<_> = extensions.iter().map(|text| text.as_ptr()).collect();
    let mut reason = [0; 256];
    // SAFETY: see the top of the file; the array and the buffer have the sizes given.
    unsafe {
        match rd_kafka_oauthbearer_set_token(
            client.native_ptr(),
            value.as_ptr(),
            token.expires.clamp(0, i64::from(u32::MAX)) * 1000,
            c"gapwatch".as_ptr(),
            pointers.as_mut_ptr(),
            pointers.len(),
            reason.as_mut_ptr(),
            reason.len(),
        ) {
            NO_ERROR => Ok(()),
            _ => Err(text(reason.as_ptr())),
        }
    }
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

/// An object of librdkafka's, with the function that frees it.
struct Owned<T>(*mut T, unsafe extern "C" fn(*mut T));

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        if !self.0.is_null() {
            // SAFETY: nothing else frees it.
            unsafe { self.1(self.0) }
        }
    }
}

/// `get` must give null, or an array of the length that it stores.
unsafe fn list<T>(get: impl FnOnce(*mut usize) -> *mut *const T) -> Vec<*const T> {
    let mut count = 0;
    let first = get(&mut count);
    if first.is_null() { Vec::new() } else { unsafe { slice::from_raw_parts(first, count) }.to_vec() }
}

/// `error` must be null or live.
unsafe fn check(error: *const rd_kafka_error_t) -> Result<(), String> {
    if error.is_null() || unsafe { rd_kafka_error_code(error) } == NO_ERROR {
        return Ok(());
    }
    Err(unsafe { text(rd_kafka_error_string(error)) })
}

/// `string` must be null or end in a NUL.
unsafe fn text(string: *const c_char) -> String {
    if string.is_null() { String::new() } else { unsafe { CStr::from_ptr(string) }.to_string_lossy().into_owned() }
}

fn c_string(text: &str) -> Result<CString, String> {
    CString::new(text).map_err(|_| "a name or a token has a NUL byte".into())
}
