//! The rules, one short story each, by stage and kind. The simulator tries their combinations.

mod book;
mod expired;
mod guard;
mod intake;
mod link;
mod log;
mod persist;
mod recreated;
mod share;
mod trace;
mod witness;
mod world;

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use globset::{Glob, GlobSet};

use Kind::*;
use Verdict::*;
use gapwatch::decide::*;
use gapwatch::event::Answer;
use gapwatch::event::*;
use gapwatch::ledger::*;
use gapwatch::tracker::Engine;
use world::*;
