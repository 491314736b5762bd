//! An instance's network, its credentials, and its connections to this daemon.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use fcfaas_memory::budget::Lineage;
use fcfaas_model::catalog::{EVERY_TENANT, Settings};
use fcfaas_model::error::Rejected;
use fcfaas_model::principal::Tenancy;
use fcfaas_model::{Result, require};
use fcfaas_network::{Block, Firewall, Gateway, Hooks, Limits, LookupShare, Policy};
use fcfaas_protocol::workflow::Order;
use fcfaas_protocol::{Credentials, HostMessage};
use parking_lot::Mutex;
use tokio::io::DuplexStream;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};

use crate::logs::FunctionLog;
use crate::nesting::Nesting;
use crate::roles::{Role, RoleConfig, Roles};
use crate::workload::Workload;

/// The limit on an instance's connections to this daemon.
const MAX_NESTED_CONNECTIONS: usize = 128;
/// The limit for one function in a workflow's instance, over all of the function's sandboxes.
const MAX_MEMBERS_CONNECTIONS: usize = 512;

/// The nesting of the calls that an instance's running request makes.
#[derive(Clone, Default)]
pub struct Calls(Arc<Mutex<Nesting>>);

impl Calls {
    /// Notes the request that the instance runs from now on.
    pub fn come_from(&self, depth: u32, lineage: Lineage) {
        *self.0.lock() = Nesting::within(depth, lineage);
    }

    pub fn nesting(&self) -> Nesting {
        self.0.lock().clone()
    }
}

/// A function's connection to this daemon.
pub struct NestedConnection {
    pub stream: DuplexStream,
    pub tenant: String,
    pub calls: Calls,
    /// Counts towards the instance's limit. Hold it while serving the connection.
    pub place: OwnedSemaphorePermit,
}

/// The operator's rules for every function's network.
#[derive(Default)]
pub struct NetworkRules {
    /// No function can reach these addresses.
    pub denied: Vec<Block>,
    pub api_port: u16,
    /// Once there are keys, the only ports of the host that functions may name.
    pub host_ports: Vec<u16>,
    /// Once there are keys, the only private networks that each tenant's functions may reach.
    pub private_networks: BTreeMap<String, Vec<Block>>,
    pub roles: Vec<RoleConfig>,
    /// `None` if there can be no keys.
    pub tenancy: Option<Arc<dyn Tenancy>>,
}

/// Makes each workload's network, within the operator's rules.
pub struct HostNetwork {
    rules: NetworkRules,
    roles: Roles,
    /// Each tenant's share of DNS lookups.
    lookups: Mutex<HashMap<String, LookupShare>>,
    /// Unbounded, since each instance limits its own connections.
    nested: mpsc::UnboundedSender<NestedConnection>,
}

impl HostNetwork {
    /// The receiver gets the functions' connections to the daemon.
    pub fn new(rules: NetworkRules) -> Result<(Self, mpsc::UnboundedReceiver<NestedConnection>)> {
        let (nested, connections) = mpsc::unbounded_channel();
        let network = Self {
            roles: Roles::watch(&rules.roles)?,
            lookups: Mutex::default(),
            rules,
            nested,
        };
        Ok((network, connections))
    }

    /// Refuses a setting that names a port or a private network which the operator has not opened.
    pub fn check(&self, tenant: &str, policy: &Policy) -> Result<()> {
        let Some(opened) = self.opened_to(tenant) else {
            return Ok(());
        };
        for port in policy.host_ports().into_iter().flatten() {
            require!(
                self.rules.host_ports.contains(&port),
                "the operator has not opened port {port} of the host to functions; it must be in host_ports"
            );
        }
        match policy.closed_network(&opened) {
            Some(block) => Err(Rejected::because(format!(
                "the operator has not opened {block} to the tenant {tenant}; it must be in private_networks"
            ))
            .into()),
            None => Ok(()),
        }
    }

    /// The private networks that `tenant`'s functions may name. `None` while there are no keys.
    fn opened_to(&self, tenant: &str) -> Option<Vec<Block>> {
        self.rules.tenancy.as_ref().filter(|it| it.has_keys())?;
        let lists = [tenant, EVERY_TENANT].map(|it| self.rules.private_networks.get(it));
        Some(lists.into_iter().flatten().flatten().copied().collect())
    }

    /// The keys with which the daemon calls other services for a workflow that has this role. Once
    /// there are access keys, an unmapped role has none, as the services may trust the daemon's address.
    pub fn credentials_of(&self, tenant: &str, role: Option<&str>) -> Option<Arc<Credentials>> {
        let has_keys = self.rules.tenancy.as_ref().is_some_and(|it| it.has_keys());
        let role = self.roles.find(tenant, role);
        (matches!(role, Role::Mapped(_)) || !has_keys).then(|| role.credentials())
    }

    /// Whether the operator has given this role of the tenant credentials.
    pub fn is_mapped(&self, tenant: &str, role: &str) -> bool {
        matches!(self.roles.find(tenant, Some(role)), Role::Mapped(_))
    }

    pub fn firewall(&self, tenant: &str, settings: &Settings) -> Arc<Firewall> {
        let lookups = (self.lookups.lock().entry(tenant.to_owned()).or_default()).clone();
        let limits = Limits {
            denied: self.rules.denied.clone(),
            private: self.opened_to(tenant),
            api_port: self.rules.api_port,
            lookups,
        };
        // The operator may have closed a port since the function was deployed.
        let is_open = |port| limits.private.is_none() || self.rules.host_ports.contains(&port);
        Firewall::new(&settings.network.with_host_ports(is_open), &limits)
    }

    pub fn of_function(
        &self,
        tenant: &str,
        settings: &Settings,
        log: FunctionLog,
    ) -> WorkloadNetwork {
        WorkloadNetwork {
            functions: vec![self.function_network(tenant, settings, log.clone())],
            is_shared: false,
            log,
        }
    }

    pub fn of_workload(&self, workload: &Workload, log: FunctionLog) -> WorkloadNetwork {
        let tenant = &workload.name().tenant;
        let Workload::Workflow(workflow) = workload else {
            return self.of_function(tenant, workload.settings(), log);
        };
        let members = workflow.members.iter();
        let functions =
            members.map(|it| self.function_network(tenant, it.function.settings(), it.log.clone()));
        WorkloadNetwork {
            functions: functions.collect(),
            is_shared: true,
            log,
        }
    }

    fn function_network(
        &self,
        tenant: &str,
        settings: &Settings,
        log: FunctionLog,
    ) -> FunctionNetwork {
        FunctionNetwork {
            firewall: (!settings.network.is_off()).then(|| self.firewall(tenant, settings)),
            role: self.roles.find(tenant, settings.role.as_deref()),
            tenant: tenant.to_owned(),
            nested: self.nested.clone(),
            log,
        }
    }
}

/// One function's firewall, role and route to the daemon.
#[derive(Clone)]
struct FunctionNetwork {
    firewall: Option<Arc<Firewall>>,
    role: Role,
    tenant: String,
    nested: mpsc::UnboundedSender<NestedConnection>,
    log: FunctionLog,
}

/// Makes the network of each of a workload's instances.
pub struct WorkloadNetwork {
    /// One entry for a function, or an entry for each member of a workflow.
    functions: Vec<FunctionNetwork>,
    is_shared: bool,
    pub log: FunctionLog,
}

impl WorkloadNetwork {
    /// Whether any of the workload's roles currently has this access key.
    pub fn has_key(&self, id: &str) -> bool {
        (self.functions.iter()).any(|function| function.role.credentials().access_key_id == id)
    }

    pub fn of_instance(&self, instance: &str) -> InstanceNetwork {
        let calls = Calls::default();
        let places = if self.is_shared {
            MAX_MEMBERS_CONNECTIONS
        } else {
            MAX_NESTED_CONNECTIONS
        };
        let mut ends = self.functions.iter().map(|function| {
            let hooks: Arc<dyn Hooks> = Arc::new(InstanceHooks {
                function: function.clone(),
                instance: instance.to_owned(),
                places: Arc::new(Semaphore::new(places)),
                calls: calls.clone(),
            });
            Some((function.firewall.clone()?, hooks))
        });
        let gateway = match self.is_shared {
            true => Some(Gateway::shared(ends.collect())),
            false => (ends.next().flatten()).map(|(firewall, hooks)| Gateway::new(firewall, hooks)),
        };
        InstanceNetwork {
            roles: Vec::from_iter(self.functions.iter().map(|it| (it.role.clone(), None))),
            is_shared: self.is_shared,
            gateway,
            calls,
        }
    }
}

/// One instance's network. It can outlive the VMM, so that its connections stay open.
pub struct InstanceNetwork {
    pub gateway: Option<Gateway>,
    pub calls: Calls,
    /// Each function's role, with the credentials that the agent was last sent.
    roles: Vec<(Role, Option<Arc<Credentials>>)>,
    is_shared: bool,
}

impl InstanceNetwork {
    /// The credentials that the agent lacks.
    pub fn new_credentials(&mut self) -> impl Iterator<Item = HostMessage> {
        let is_shared = self.is_shared;
        let roles = self.roles.iter_mut().zip(0..=u8::MAX);
        roles.filter_map(move |((role, given), index)| {
            let current = role.credentials();
            if given.as_ref().is_some_and(|it| Arc::ptr_eq(it, &current)) {
                return None;
            }
            let credentials = Credentials::clone(given.insert(current));
            Some(match is_shared {
                true => Order::Credentials(index, credentials).into(),
                false => HostMessage::Credentials(credentials),
            })
        })
    }

    /// Has the credentials sent again, as an agent drops them before its guest is saved.
    pub fn forget_credentials(&mut self) {
        self.roles.iter_mut().for_each(|(_, given)| *given = None);
    }
}

struct InstanceHooks {
    function: FunctionNetwork,
    instance: String,
    places: Arc<Semaphore>,
    calls: Calls,
}

impl Hooks for InstanceHooks {
    fn serve_api(&self, stream: DuplexStream) {
        let (tenant, calls) = (self.function.tenant.clone(), self.calls.clone());
        // At the limit, or if the daemon has gone, dropping the stream closes it.
        if let Ok(place) = self.places.clone().try_acquire_owned() {
            let _ = self.function.nested.send(NestedConnection {
                stream,
                tenant,
                calls,
                place,
            });
        } else {
            self.refused("a further connection to the daemon, as too many are open");
        }
    }

    fn refused(&self, what: &str) {
        let mut writer = self.function.log.writer(&self.instance);
        writer.note(&format!("REFUSED {what}"));
    }
}
