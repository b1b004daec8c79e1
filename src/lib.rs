//! gapwatch: a Kafka proxy that accounts for every offset a consumer moves over.
//!
//! The binary is the product. This library serves its tests and benchmarks, and promises nothing.

// The tracker's tests share their traffic with the benchmarks, which know this crate by its name.
#[cfg(test)]
extern crate self as gapwatch;

pub mod admin;
pub mod app;
pub mod cli;
#[cfg(feature = "client")]
pub mod client;
pub mod config;
pub mod decide;
pub mod duration;
pub mod event;
pub mod guard;
mod http;
pub mod incident;
pub mod keystore;
pub mod ledger;
mod metrics;
pub mod properties;
pub mod proxy;
mod schema;
pub mod store;
pub mod text;
pub mod tls;
pub mod tracker;
pub mod webhook;
pub mod wire;
pub mod witness;
