//! Where recovered records go. A file or a topic is its own journal: what it holds is not written again.

use std::fs::{File, OpenOptions};
use std::io::{self, BufRead, BufReader, BufWriter, Write};
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::copies::Copies;
use super::record::Record;
use super::written::{Origin, Written};
use crate::client::Error;
use crate::event::{Name, Offset};

/// How every line of a file begins.
const LINE_START: &[u8] = b"{\"topic\":";

pub(super) enum Target<'a> {
    Stream(&'a mut dyn Write),
    File(BufWriter<File>),
    Topic(Copies<'a>),
}

#[derive(Serialize)]
struct Line<'a> {
    #[serde(flatten)]
    record: &'a Record<'a>,
    topic_id: &'a str,
}

#[derive(Deserialize)]
struct Place {
    topic: Name,
    topic_id: Name,
    partition: u32,
    offset: Offset,
}

impl Target<'_> {
    /// Goes on at its end, less a line that a kill has cut short. `looked` is told of each record.
    pub fn file(path: &Path, looked: &mut dyn FnMut()) -> Result<(Self, Written), Error> {
        let wrong = |why: &dyn std::fmt::Display| Error::Usage(format!("--output {}: {why}", path.display()));
        let file = OpenOptions::new().read(true).append(true).create(true).open(path).map_err(|error| wrong(&error))?;
        if !file.metadata()?.is_file() {
            return Err(wrong(&"it is no regular file; leave the flag out to print the records"));
        }
        if let Err(std::fs::TryLockError::WouldBlock) = file.try_lock() {
            return Err(wrong(&"another recover is writing it"));
        }
        let (mut reader, mut line, mut length) = (BufReader::new(&file), Vec::new(), 0);
        let mut written = Written::default();
        for number in 1.. {
            line.clear();
            reader.read_until(b'\n', &mut line)?;
            if !line.ends_with(b"\n") && line.iter().zip(LINE_START).all(|(one, other)| one == other) {
                break;
            }
            let foreign = |_| wrong(&format!("line {number} was not written by `recover --output`; name a new file"));
            let Place { topic, topic_id, partition, offset } = serde_json::from_slice(&line).map_err(foreign)?;
            written.insert(&Origin { topic, topic_id, partition }, offset);
            length += line.len() as u64;
            looked();
        }
        file.set_len(length)?;
        Ok((Self::File(BufWriter::new(file)), written))
    }

    pub fn write(&mut self, origin: &Origin, record: &Record<'_>) -> Result<(), Error> {
        match self {
            Self::Stream(output) => write_line(output, record),
            Self::File(file) => write_line(file, &Line { record, topic_id: &origin.topic_id }),
            Self::Topic(copies) => copies.write(origin, record),
        }
    }

    /// Once this has succeeded, every record given to `write` has arrived.
    pub fn flush(&mut self) -> Result<(), Error> {
        match self {
            Self::Stream(output) => Ok(output.flush()?),
            Self::File(file) => Ok(file.flush().and_then(|()| file.get_ref().sync_data())?),
            Self::Topic(copies) => copies.flush(),
        }
    }
}

fn write_line(output: &mut impl Write, line: &impl Serialize) -> Result<(), Error> {
    serde_json::to_writer(&mut *output, line).map_err(io::Error::from)?;
    Ok(output.write_all(b"\n")?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_that_is_cut_anywhere_is_made_whole_and_another_file_is_left_alone() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("out");
        let fill = || {
            let (mut target, mut written) = Target::file(&path, &mut || ())?;
            let origin = Origin { topic: "t".into(), topic_id: "id".into(), partition: 0 };
            for offset in (0..2).filter(|offset| written.insert(&origin, *offset)) {
                let (timestamp, headers) = (rdkafka::Timestamp::NotAvailable, Vec::new());
                let record = Record { topic: "t", partition: 0, offset, timestamp, key: None, value: None, headers };
                target.write(&origin, &record)?;
            }
            drop(target);
            Ok::<_, Error>(std::fs::read(&path)?)
        };
        let whole = fill().unwrap();
        for length in 0..=whole.len() {
            std::fs::write(&path, &whole[..length]).unwrap();
            assert_eq!(fill().unwrap(), whole, "{length}");
        }
        std::fs::write(&path, "notes").unwrap();
        assert!(matches!(fill(), Err(Error::Usage(_))) && std::fs::read(&path).unwrap() == b"notes");
    }
}
