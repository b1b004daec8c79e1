//! Configurations that follow their files.
//!
//! Contents are compared, not times or inodes, so a swapped symlink, a rename and a write in place all count alike.

use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};

use arc_swap::ArcSwap;
use aws_lc_rs::digest;
use jiff::Timestamp;
use prometheus::{IntGaugeVec, Opts, Registry};
use rustls::ServerConfig;
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;
use tracing::{error, info};

use super::{Error, Server, Source, Validity, files};

pub struct Watched<S: Source> {
    role: &'static str,
    config: Arc<ArcSwap<S::Config>>,
    state: Mutex<State<S>>,
}

struct State<S> {
    source: S,
    /// The digest of the files that the configuration was built from.
    digest: Vec<u8>,
    validity: Option<Validity>,
    /// Why the files as they are now cannot be used, and at how many looks in a row.
    refused: Option<(Error, u32)>,
    /// What is wrong with a file that the configuration in use goes without.
    left_out: Option<Error>,
    looks_to_skip: usize,
}

/// A certificate and its key are written one after the other, so one look at a mismatch is no failure yet.
const LOOKS_BEFORE_FAILURE: u32 = 2;
/// A large folder is read less often.
const FILES_PER_LOOK: usize = 100;

impl<S: Source> Watched<S> {
    /// `role` names it in logs and metrics.
    pub fn new(role: &'static str, source: S) -> Result<Self, Error> {
        let digest = digest_files(&source.files());
        let (config, validity) = source.load()?;
        let state = Mutex::new(State { source, digest, validity, refused: None, left_out: None, looks_to_skip: 0 });
        Ok(Self { role, config: Arc::new(ArcSwap::from_pointee(config)), state })
    }

    pub fn current(&self) -> Arc<S::Config> {
        self.config.load_full()
    }

    fn renew(&self, state: &mut State<S>) -> Result<(), Error> {
        let paths = state.source.files();
        state.looks_to_skip = paths.len() / FILES_PER_LOOK;
        let digest = digest_files(&paths);
        if digest == state.digest {
            return state.left_out.clone().map_or(Ok(()), Err);
        }
        let ((config, validity), left_out) = state.source.reload()?;
        let problem = validity.and_then(|validity| validity.problem(Timestamp::now()));
        // A renewed CA must still load beside a certificate that is as expired as before.
        if let Some((path, problem)) =
            state.source.own_certificate().zip(problem).filter(|_| validity != state.validity)
        {
            return Err(Error::new(path, problem));
        }
        self.config.store(Arc::new(config));
        (state.digest, state.validity, state.left_out) = (digest, validity, left_out.clone());
        info!(role = self.role, expires = validity.map(|validity| validity.until.to_string()), "TLS files reloaded");
        left_out.map_or(Ok(()), Err)
    }
}

impl Watched<Server> {
    /// One configuration that always serves the current certificate, for a server that cannot swap its own.
    pub fn following(&self) -> Arc<ServerConfig> {
        let mut config = ServerConfig::clone(&self.current());
        config.cert_resolver = Arc::new(Following(Arc::clone(&self.config)));
        Arc::new(config)
    }
}

/// A `Watched` of either side.
pub trait Renewable: Send + Sync {
    fn role(&self) -> &'static str;
    /// Of its own certificate, if it has one.
    fn validity(&self) -> Option<Validity>;
    /// Reads the files again. If they cannot be used, the configuration stays as it is. Blocks.
    fn refresh(&self);
    fn renewal_failed(&self) -> bool;
}

impl<S: Source> Renewable for Watched<S> {
    fn role(&self) -> &'static str {
        self.role
    }

    fn validity(&self) -> Option<Validity> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner).validity
    }

    fn refresh(&self) {
        let mut state = self.state.lock().unwrap_or_else(PoisonError::into_inner);
        if state.looks_to_skip > 0 {
            state.looks_to_skip -= 1;
            return;
        }
        let Err(error) = self.renew(&mut state) else {
            state.refused = None;
            return;
        };
        let earlier = state.refused.take().filter(|(earlier, _)| *earlier == error).map_or(0, |(_, looks)| looks);
        if earlier + 1 == LOOKS_BEFORE_FAILURE {
            let outcome = if state.left_out.is_some() { "and are left out" } else { "so the old ones stay" };
            error!(role = self.role, "changed TLS files cannot be used, {outcome}: {error}");
        }
        state.refused = Some((error, (earlier + 1).min(LOOKS_BEFORE_FAILURE)));
    }

    fn renewal_failed(&self) -> bool {
        let state = self.state.lock().unwrap_or_else(PoisonError::into_inner);
        state.refused.as_ref().is_some_and(|(_, looks)| *looks >= LOOKS_BEFORE_FAILURE)
    }
}

/// The metrics of the certificates in use.
#[derive(Clone)]
pub struct Expiry {
    until: IntGaugeVec,
    failed: IntGaugeVec,
}

impl Expiry {
    pub fn register(registry: &Registry) -> prometheus::Result<Self> {
        let gauge = |name: &str, help: &str| -> prometheus::Result<IntGaugeVec> {
            let gauge = IntGaugeVec::new(Opts::new(name, help), &["role"])?;
            registry.register(Box::new(gauge.clone()))?;
            Ok(gauge)
        };
        Ok(Self {
            until: gauge("gapwatch_certificate_expiry_timestamp_seconds", "When the certificate in use expires.")?,
            failed: gauge("gapwatch_certificate_reload_failed", "1 while changed TLS files cannot be used.")?,
        })
    }

    pub fn publish(&self, watched: &dyn Renewable) {
        self.failed.with_label_values(&[watched.role()]).set(watched.renewal_failed().into());
        if let Some(validity) = watched.validity() {
            self.until.with_label_values(&[watched.role()]).set(validity.until.as_second());
        }
    }
}

#[derive(Debug)]
struct Following(Arc<ArcSwap<ServerConfig>>);

impl ResolvesServerCert for Following {
    fn resolve(&self, hello: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        self.0.load().cert_resolver.resolve(hello)
    }
}

/// A file that cannot be read counts as empty here. Loading it names the cause.
fn digest_files(paths: &[PathBuf]) -> Vec<u8> {
    let mut context = digest::Context::new(&digest::SHA256);
    for path in paths {
        context.update(path.as_os_str().as_encoded_bytes());
        context.update(&files::read(path).unwrap_or_default());
    }
    context.finish().as_ref().to_vec()
}
