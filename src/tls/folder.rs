//! A folder of certificates and keys, by subject. Files may have any names: a key is matched with its certificate.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use jiff::Timestamp;
use rustls::pki_types::CertificateDer;
use rustls::sign::CertifiedKey;

use super::certificate::{self, Subject};
use super::{Error, Passwords, Validity, files, identity};

/// The folder, and one for each application in it.
const DEPTH_MAX: usize = 2;

/// A subject has several entries while a renewed certificate lies beside the old one.
pub(super) struct Folder(HashMap<Subject, Vec<(Validity, Arc<CertifiedKey>)>>);

impl Folder {
    /// All that can be used, and what is wrong with the rest.
    pub(super) fn load(folder: &Path, passwords: &Passwords) -> (Self, Vec<Error>) {
        let (mut keys, mut chains, mut flaws) = (HashMap::new(), Vec::new(), Vec::new());
        for file in list(folder) {
            match file.and_then(|path| Ok((files::read_contents(&path, passwords)?, path))) {
                Ok((contents, path)) => {
                    chains.extend(contents.chains);
                    let known =
                        contents.keys.into_iter().filter_map(|key| Some((certificate::public_key_of(&key)?, key)));
                    keys.extend(known.map(|(public, key)| (public, (key, path.clone()))));
                }
                Err(flaw) => flaws.push(flaw),
            }
        }
        let mut by_subject: HashMap<_, Vec<_>> = HashMap::new();
        let mut unmatched: HashMap<_, _> = keys.iter().map(|(public, (_, path))| (public, path)).collect();
        for chain in &chains {
            let key = chain.iter().find_map(|link| keys.get_key_value(certificate::public_key(link)?));
            let Some((public, (key, path))) = key else { continue };
            unmatched.remove(public);
            match identity::certify(identity::led_by(chain, public).unwrap_or_default(), key.clone_key(), path) {
                Ok(own) => {
                    if let Some((subject, validity)) =
                        certificate::subject(&own.cert[0]).zip(Validity::of(&own.cert[0]))
                    {
                        by_subject.entry(subject).or_default().push((validity, Arc::new(own)));
                    }
                }
                Err(flaw) => flaws.push(flaw),
            }
        }
        flaws.extend(
            unmatched
                .into_values()
                .min()
                .map(|path| Error::new(path, "no certificate in its folder belongs to this key")),
        );
        if by_subject.is_empty() {
            flaws.push(Error::new(folder, "it holds no certificate with its key"));
        }
        (Self(by_subject), flaws)
    }

    pub(super) fn find(&self, client: &CertificateDer<'_>, now: Timestamp) -> Option<Arc<CertifiedKey>> {
        let entries = self.0.get(&certificate::subject(client)?)?;
        let best = entries.iter().max_by_key(|(validity, _)| (validity.problem(now).is_none(), validity.until));
        best.map(|(_, own)| Arc::clone(own))
    }

    /// Of the subject that will be left without a certificate first.
    pub(super) fn first_to_expire(&self) -> Option<Validity> {
        let latest = self
            .0
            .values()
            .filter_map(|entries| entries.iter().map(|entry| entry.0).max_by_key(|validity| validity.until));
        latest.min_by_key(|validity| validity.until)
    }

    pub(super) fn last_to_expire(&self) -> Option<Arc<CertifiedKey>> {
        self.0.values().flatten().max_by_key(|(validity, _)| validity.until).map(|(_, own)| Arc::clone(own))
    }
}

/// Hidden names are left out: Kubernetes keeps a Secret's versions under them, and editors their drafts.
pub(super) fn list(folder: &Path) -> Vec<Result<PathBuf, Error>> {
    let failure = |error: walkdir::Error| {
        let why = error.io_error().map_or_else(|| error.to_string(), ToString::to_string);
        Error::new(error.path().unwrap_or(folder), format!("cannot read it: {why}"))
    };
    let is_shown =
        |entry: &walkdir::DirEntry| entry.depth() == 0 || !entry.file_name().as_encoded_bytes().starts_with(b".");
    let walk = walkdir::WalkDir::new(folder).max_depth(DEPTH_MAX).sort_by_file_name().follow_links(true);
    let entries = walk.into_iter().filter_entry(is_shown);
    let files = entries.filter(|entry| entry.as_ref().map_or(true, |entry| entry.file_type().is_file()));
    files.map(|entry| entry.map(walkdir::DirEntry::into_path).map_err(failure)).collect()
}
