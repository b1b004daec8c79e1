//! The settings of `gapwatch run`, and each module's share of them. `keys.rs` lists them.

mod address;
mod file;
mod key;
mod keys;
mod rules;
mod sources;
mod tables;
#[cfg(test)]
mod tests;
mod text;
mod values;
mod webhook;

use std::num::NonZero;
use std::path::PathBuf;

use globset::{Glob, GlobSet};

pub use address::parse_addresses;
pub use key::{Key, Reload, Shape};
pub use keys::{Config, KEYS};
pub use sources::{Sources, WitnessSources};
pub use values::LogFormat;

use crate::store::IgnoreRules;
use crate::{admin, ledger, proxy, store, tls, tracker, wire};

/// Past this, the one ledger and the network are the limit.
const DEFAULT_WORKERS_MAX: usize = 16;

/// Where a wrong setting stands, and how to mend it.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{place}: {problem}")]
pub struct Error {
    place: String,
    problem: String,
}

impl Config {
    /// Undoes the changes that need a restart, and names their keys.
    pub fn keep_fixed(&mut self, running: &Self) -> Vec<String> {
        KEYS.iter().filter(|key| key.reload == Reload::Fixed && (key.copy)(self, running)).map(Key::name).collect()
    }

    pub fn changed_keys(&self, earlier: &Self) -> Vec<String> {
        let mut scratch = earlier.clone();
        KEYS.iter().filter(|key| (key.copy)(&mut scratch, self)).map(Key::name).collect()
    }

    pub fn cautions(&self) -> Vec<&'static str> {
        rules::cautions(self)
    }

    pub fn worker_count(&self) -> usize {
        let cores = || std::thread::available_parallelism().map_or(1, NonZero::get).min(DEFAULT_WORKERS_MAX);
        self.workers.map_or_else(cores, |workers| workers.get().into())
    }

    pub fn layout(&self) -> proxy::Layout {
        proxy::Layout {
            listen: self.listen.0.clone(),
            advertise: self.advertise.clone(),
            maps: self.map.clone(),
            sni: self.sni_host.clone(),
        }
    }

    pub fn proxy_settings(&self) -> proxy::Settings {
        proxy::Settings {
            bootstrap: self.bootstrap.iter().map(|broker| broker.address.clone()).collect(),
            proxy_sources: self.proxy_protocol_from.clone(),
            hand_back_period: self.hand_back_period,
            loopback_name: self.loopback_name.as_deref().map(Into::into),
            limits: proxy::Limits {
                connections: self.max_connections,
                connections_per_host: self.max_connections_per_host,
                routes: self.max_routes,
                backlog_bytes: self.max_backlog_size.0,
                connect: self.connect_timeout,
                handshake: self.handshake_timeout,
                idle: self.idle_timeout,
                wire: wire::Limits {
                    request_bytes: self.max_request_size.0,
                    response_bytes: self.max_response_size.0,
                    buffered_bytes: self.max_buffered_frame_size.0,
                    requests_in_flight: self.max_requests_in_flight,
                    name_bytes: self.max_name_length,
                    ..wire::Limits::default()
                },
            },
        }
    }

    pub fn tracker_settings(&self) -> tracker::Settings {
        let limits = ledger::Limits {
            partitions: self.max_partitions,
            groups: self.max_groups,
            sessions: self.max_sessions,
            positions: self.max_positions,
            consumers_per_partition: self.max_consumers_per_partition,
            consumer_idle: self.consumer_idle,
            memory: self.forget_after,
            ..ledger::Limits::default()
        };
        tracker::Settings {
            ledger: ledger::Settings {
                delete_only: set(&self.delete_only),
                compacted: set(&self.compacted),
                guard: self.guard_settings(),
                limits,
                consumers: self.consumer.iter().map(|rule| rule.compile(self.max_name_length)).collect(),
                blocked_after: self.blocked_after,
            },
            queue_bytes: self.max_queue_size.0,
            series_max: self.max_counter_series,
            tracking: self.tracking,
            ..tracker::Settings::default()
        }
    }

    pub fn guard_settings(&self) -> ledger::GuardSettings {
        let fatal = self.hold_fatal.iter().map(|glob| tables::cut_like_a_name(glob, self.max_name_length));
        ledger::GuardSettings {
            hold: set(&self.hold),
            rescue: set(&self.rescue),
            fatal: set(&fatal.collect::<Vec<_>>()),
            dry_run: self.guard_dry_run,
        }
    }

    pub fn store_settings(&self) -> store::Settings {
        store::Settings {
            data_dir: self.data_dir.0.clone(),
            retention: self.retention,
            forget_after: self.forget_after,
            ignore: IgnoreRules::new(&self.ignore, self.max_name_length),
            name_bytes: self.max_name_length,
            shared: self.postgres_url.clone(),
        }
    }

    pub fn webhook_settings(&self) -> crate::webhook::Settings {
        let mut admin = self.admin.0.clone();
        if self.admin.is_every_interface() {
            admin.host = self.advertise.as_ref().map_or("localhost", |advertise| &advertise.host).into();
        }
        let scheme = if self.admin_tls_cert.is_some() { "https" } else { "http" };
        crate::webhook::Settings {
            webhooks: self.webhook.clone(),
            page_url: self.page_url.as_ref().map_or_else(|| format!("{scheme}://{admin}"), |url| url.0.clone()),
            name_bytes: self.max_name_length,
        }
    }

    pub fn admin_settings(&self) -> admin::Settings {
        admin::Settings {
            token: self.admin_token.as_ref().map(|token| token.0.clone()),
            private: self.admin_private,
            hosts: self.admin_host.clone(),
            series_max: self.max_gauge_series,
            stale_after: self.stale_after,
            bootstrap: self.bootstrap.iter().map(|broker| broker.address.to_string()).collect::<Vec<_>>().join(","),
            upstream_tls: self.upstream_tls,
            has_proxy: self.has_proxy,
        }
    }

    pub fn client_side_tls(&self) -> Option<tls::Server> {
        Some(tls::Server {
            identity: identity(&self.tls_cert, &self.tls_key)?,
            client_ca: self.tls_client_ca.clone(),
            client_crl: self.tls_client_crl.clone(),
            passwords: self.passwords(),
        })
    }

    pub fn broker_side_tls(&self) -> Option<tls::Client> {
        self.upstream_tls.then(|| tls::Client {
            check: if self.upstream_verify_hostname { tls::Check::ChainAndName } else { tls::Check::Chain },
            ca: self.upstream_ca.clone(),
            accepts_expired_ca: self.upstream_ca.is_some(),
            identity: identity(&self.upstream_cert, &self.upstream_key),
            passwords: self.passwords(),
        })
    }

    pub fn identity_keeping(&self) -> Option<tls::Keeping> {
        let signer = identity(&self.upstream_signer_cert, &self.upstream_signer_key);
        let folder =
            self.upstream_identities.as_ref().map(|folder| tls::Keeping::Folder(folder.0.clone(), self.passwords()));
        signer.map(|signer| tls::Keeping::Signer(signer, self.passwords())).or(folder)
    }

    pub fn admin_tls(&self) -> Option<tls::Server> {
        let identity = identity(&self.admin_tls_cert, &self.admin_tls_key)?;
        Some(tls::Server { passwords: self.passwords(), ..tls::Server::new(identity) })
    }

    fn passwords(&self) -> tls::Passwords {
        let given = self.keystore_password.as_ref().map(|password| password.0.0.clone());
        tls::Passwords { given, file: self.keystore_password_file.clone() }
    }
}

/// A key store holds both.
fn identity(certificate: &Option<PathBuf>, key: &Option<PathBuf>) -> Option<tls::Identity> {
    Some(tls::Identity { certificate: certificate.clone()?, key: key.clone().or_else(|| certificate.clone())? })
}

fn set(globs: &[Glob]) -> GlobSet {
    GlobSet::new(globs).expect("the globs were compiled together when the config was loaded")
}

fn nearest_key(name: &str) -> Option<&'static Key> {
    let scored = KEYS.iter().map(|key| (strsim::jaro_winkler(name, &key.name()), key));
    scored.filter(|(score, _)| *score > 0.85).max_by(|one, other| one.0.total_cmp(&other.0)).map(|(_, key)| key)
}
