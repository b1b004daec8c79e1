//! The small files that a login is made of.

use std::fs::File;
use std::io::Read;
use std::path::Path;

/// A properties file or a key store is a few kilobytes. A larger file is the wrong one.
const FILE_BYTES_MAX: u64 = 4 << 20;

pub(super) fn read(path: &Path) -> Result<Vec<u8>, String> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(FILE_BYTES_MAX + 1).read_to_end(&mut bytes))
        .map_err(|error| format!("cannot read it: {error}"))?;
    if bytes.len() as u64 > FILE_BYTES_MAX {
        return Err(format!("it is larger than {} MiB", FILE_BYTES_MAX >> 20));
    }
    Ok(bytes)
}
