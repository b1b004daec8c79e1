//! Configurations that follow their files.
//!
//! Contents are compared, not times or inodes, so a swapped symlink, a rename and a write in place all count alike.

use std::sync::{Arc, Mutex, PoisonError};

use arc_swap::ArcSwap;
use jiff::Timestamp;
use prometheus::{IntGaugeVec, Opts, Registry};
use ring::digest;
use rustls::ServerConfig;
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;
use tracing::{error, info};

use super::{Error, Identity, Server, Source, Validity, files};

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
}

/// A certificate and its key are written one after the other, so one look at a mismatch is no failure yet.
const LOOKS_BEFORE_FAILURE: u32 = 2;

impl<S: Source> Watched<S> {
    /// `role` names it in logs and metrics.
    pub fn new(role: &'static str, source: S) -> Result<Self, Error> {
        let digest = digest_files(&source)?;
        let (config, validity) = load(&source)?;
        let state = Mutex::new(State { source, digest, validity, refused: None });
        Ok(Self { role, config: Arc::new(ArcSwap::from_pointee(config)), state })
    }

    pub fn current(&self) -> Arc<S::Config> {
        self.config.load_full()
    }

    fn renew(&self, state: &mut State<S>) -> Result<(), Error> {
        let digest = digest_files(&state.source)?;
        if digest == state.digest {
            return Ok(());
        }
        let (config, validity) = load(&state.source)?;
        let problem = validity.and_then(|validity| validity.problem(Timestamp::now()));
        // A renewed CA must still load beside a certificate that is as expired as before.
        if let Some((identity, problem)) = state.source.identity().zip(problem).filter(|_| validity != state.validity) {
            return Err(Error::new(&identity.certificate, problem));
        }
        self.config.store(Arc::new(config));
        (state.digest, state.validity) = (digest, validity);
        info!(role = self.role, expires = validity.map(|validity| validity.until.to_string()), "TLS files reloaded");
        Ok(())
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
        let Err(error) = self.renew(&mut state) else {
            state.refused = None;
            return;
        };
        let earlier = state.refused.take().filter(|(earlier, _)| *earlier == error).map_or(0, |(_, looks)| looks);
        if earlier + 1 == LOOKS_BEFORE_FAILURE {
            error!(role = self.role, "the changed TLS files cannot be used, so the old ones stay: {error}");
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

fn load<S: Source>(source: &S) -> Result<(S::Config, Option<Validity>), Error> {
    let own = source.identity().map(Identity::load).transpose()?;
    let validity = own.as_ref().and_then(|own| own.cert.first()).and_then(Validity::of);
    Ok((source.build(own)?, validity))
}

fn digest_files(source: &impl Source) -> Result<Vec<u8>, Error> {
    let own = source.identity().into_iter().flat_map(|own| [own.certificate.as_path(), own.key.as_path()]);
    let mut context = digest::Context::new(&digest::SHA256);
    for path in own.chain(source.authorities()) {
        context.update(&files::read(path)?);
    }
    Ok(context.finish().as_ref().to_vec())
}
