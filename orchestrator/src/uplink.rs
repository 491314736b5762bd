//! What ties an instance to the world: its network, its credentials, and its calls to this daemon.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use anyhow::Result;
use fcfaas_network::{Firewall, Gateway, Hooks, Limits, LookupShare};
use fcfaas_protocol::Credentials;
use parking_lot::Mutex;
use tokio::io::DuplexStream;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};

use crate::access::{Role, Roles};
use crate::config::Config;
use crate::function::Settings;
use crate::logs::FunctionLog;

/// Lambda's limit on a chain of functions that call each other.
pub const MAX_DEPTH: u32 = 16;

/// Of one instance to this daemon. Each may hold a body that the budget has not seen.
const MAX_NESTED_CONNECTIONS: usize = 128;

/// How many functions stand between a request and the client that began it.
#[derive(Debug, Clone, Copy, Default)]
pub struct Depth(pub u32);

/// That of the request which an instance is running.
#[derive(Clone, Default)]
pub struct CurrentDepth(Arc<AtomicU32>);

impl CurrentDepth {
    pub fn set(&self, depth: u32) {
        self.0.store(depth, Relaxed);
    }

    pub fn of_a_call(&self) -> Depth {
        Depth(self.0.load(Relaxed) + 1)
    }
}

/// A function's connection to this daemon.
pub struct NestedConnection {
    pub stream: DuplexStream,
    pub tenant: String,
    pub depth: CurrentDepth,
    /// To be held for as long as it is served.
    pub place: OwnedSemaphorePermit,
}

/// The host's part.
pub struct Uplink {
    limits: Limits,
    /// `None` if functions may name any.
    host_ports: Option<Vec<u16>>,
    roles: Roles,
    /// By tenant.
    lookups: Mutex<HashMap<String, LookupShare>>,
    /// Each instance bounds its own connections.
    nested: mpsc::UnboundedSender<NestedConnection>,
}

impl Uplink {
    /// The receiver gets the functions' connections to the daemon.
    pub fn new(
        config: &Config,
        has_keys: bool,
    ) -> Result<(Self, mpsc::UnboundedReceiver<NestedConnection>)> {
        let (nested, connections) = mpsc::unbounded_channel();
        let limits = Limits {
            denied: config.denied_networks.clone(),
            api_port: config.listen.port(),
            lookups: LookupShare::default(),
        };
        let roles = Roles::watch(&config.roles)?;
        Ok((
            Self {
                limits,
                host_ports: has_keys.then(|| config.host_ports.clone()),
                roles,
                lookups: Mutex::default(),
                nested,
            },
            connections,
        ))
    }

    pub fn firewall(&self, tenant: &str, settings: &Settings) -> Arc<Firewall> {
        // The operator may have closed a port since the function was deployed.
        let is_open = |port| {
            self.host_ports
                .as_ref()
                .is_none_or(|open| open.contains(&port))
        };
        let limits = Limits {
            lookups: self
                .lookups
                .lock()
                .entry(tenant.to_owned())
                .or_default()
                .clone(),
            ..self.limits.clone()
        };
        Firewall::new(&settings.network.with_host_ports(is_open), &limits)
    }

    pub fn outlet(&self, tenant: &str, settings: &Settings, log: FunctionLog) -> Outlet {
        Outlet {
            firewall: (!settings.network.is_off()).then(|| self.firewall(tenant, settings)),
            role: self.roles.find(tenant, settings.role.as_deref()),
            tenant: tenant.to_owned(),
            nested: self.nested.clone(),
            log,
        }
    }
}

/// One function's part.
#[derive(Clone)]
pub struct Outlet {
    firewall: Option<Arc<Firewall>>,
    role: Role,
    tenant: String,
    nested: mpsc::UnboundedSender<NestedConnection>,
    pub log: FunctionLog,
}

impl Outlet {
    pub fn tether(&self, instance: &str) -> Tether {
        let depth = CurrentDepth::default();
        let gateway = self.firewall.clone().map(|firewall| {
            let hooks = InstanceHooks {
                outlet: self.clone(),
                instance: instance.to_owned(),
                places: Arc::new(Semaphore::new(MAX_NESTED_CONNECTIONS)),
                depth: depth.clone(),
            };
            Gateway::new(firewall, Arc::new(hooks))
        });
        Tether {
            role: self.role.clone(),
            given: None,
            gateway,
            depth,
        }
    }
}

/// One instance's part. It can outlast a VMM, and with it the instance's connections do.
pub struct Tether {
    pub gateway: Option<Gateway>,
    pub depth: CurrentDepth,
    role: Role,
    given: Option<Arc<Credentials>>,
}

impl Tether {
    /// The credentials, unless the agent has them.
    pub fn new_credentials(&mut self) -> Option<Credentials> {
        let current = self.role.credentials();
        let is_known = self
            .given
            .as_ref()
            .is_some_and(|given| Arc::ptr_eq(given, &current));
        (!is_known).then(|| Credentials::clone(self.given.insert(current)))
    }

    /// A parked agent has dropped them.
    pub fn forget_credentials(&mut self) {
        self.given = None;
    }
}

struct InstanceHooks {
    outlet: Outlet,
    instance: String,
    places: Arc<Semaphore>,
    depth: CurrentDepth,
}

impl Hooks for InstanceHooks {
    fn serve_api(&self, stream: DuplexStream) {
        let (tenant, depth) = (self.outlet.tenant.clone(), self.depth.clone());
        // With no place, or no daemon, dropping the stream closes it.
        if let Ok(place) = self.places.clone().try_acquire_owned() {
            let _ = self.outlet.nested.send(NestedConnection {
                stream,
                tenant,
                depth,
                place,
            });
        }
    }

    fn refused(&self, what: &str) {
        self.outlet
            .log
            .writer(&self.instance)
            .note(&format!("REFUSED {what}"));
    }
}
