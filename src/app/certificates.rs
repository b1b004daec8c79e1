//! The places where gapwatch speaks TLS, and the thread that follows their files.

use std::io;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use jiff::Timestamp;
use prometheus::Registry;
use tracing::error;

use crate::config::Config;
use crate::proxy;
use crate::tls::{self, Expiry, Renewable, Source, Watched};

const LOOK_INTERVAL: Duration = Duration::from_secs(1);

pub struct Certificates {
    pub proxy: proxy::Tls,
    pub(super) admin: Option<Arc<Watched<tls::Server>>>,
}

impl Certificates {
    pub fn load(config: &Config) -> Result<Self, tls::Error> {
        fn watch<S: Source>(role: &'static str, source: Option<S>) -> Result<Option<Arc<Watched<S>>>, tls::Error> {
            source.map(|source| Watched::new(role, source).map(Arc::new)).transpose()
        }
        let clients = watch("proxy", config.client_side_tls())?;
        let brokers = watch("upstream", config.broker_side_tls())?;
        let identities = watch("identities", config.identity_keeping())?;
        Ok(Self { proxy: proxy::Tls { clients, brokers, identities }, admin: watch("admin", config.admin_tls())? })
    }

    pub fn all(&self) -> Vec<Arc<dyn Renewable>> {
        fn erased<S: Source>(watched: &Option<Arc<Watched<S>>>) -> Option<Arc<dyn Renewable>> {
            watched.clone().map(|watched| watched as _)
        }
        let proxy::Tls { clients, brokers, identities } = &self.proxy;
        [erased(clients), erased(&self.admin), erased(brokers), erased(identities)].into_iter().flatten().collect()
    }

    /// An expired certificate does not stop the start: its renewal is picked up when it comes.
    pub(super) fn follow(&self, registry: &Registry) -> io::Result<()> {
        let all = self.all();
        if all.is_empty() {
            return Ok(());
        }
        let expiry = Expiry::register(registry).map_err(io::Error::other)?;
        for watched in &all {
            expiry.publish(watched.as_ref());
            if let Some(problem) = watched.validity().and_then(|validity| validity.problem(Timestamp::now())) {
                error!(role = watched.role(), "{problem}");
            }
        }
        let follow = move || {
            loop {
                thread::sleep(LOOK_INTERVAL);
                for watched in &all {
                    watched.refresh();
                    expiry.publish(watched.as_ref());
                }
            }
        };
        thread::Builder::new().name("certificates".to_owned()).spawn(follow).map(drop)
    }
}
