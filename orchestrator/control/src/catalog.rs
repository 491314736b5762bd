//! Small shared records that are all kept in memory, where a task can follow each one.

use std::collections::BTreeMap;
use std::sync::Arc;

use fcfaas_model::Error;
use fcfaas_model::catalog::{GroupRecord, MappingRecord, Name, ScheduleRecord};
use fcfaas_store::{Record, Store, Table};
use parking_lot::Mutex;
use tokio::sync::{mpsc, watch};

/// The latest value of one record. The channel closes when the record is removed.
pub type Following<R> = watch::Receiver<Arc<R>>;

pub struct Catalog<R>(Mutex<State<R>>);

struct State<R> {
    records: BTreeMap<Name, watch::Sender<Arc<R>>>,
    follower: Option<mpsc::UnboundedSender<(Name, Following<R>)>>,
}

impl<R> Default for Catalog<R> {
    fn default() -> Self {
        let (records, follower) = Default::default();
        Self(Mutex::new(State { records, follower }))
    }
}

impl<R: Record> Catalog<R> {
    pub fn get(&self, key: &Name) -> Option<Arc<R>> {
        Some(self.0.lock().records.get(key)?.borrow().clone())
    }

    /// The records that pass `test`, in order of key.
    pub fn select(&self, test: impl Fn(&Name, &R) -> bool) -> Vec<(Name, Arc<R>)> {
        let state = self.0.lock();
        let passing = (state.records.iter()).filter(|(key, it)| test(key, &it.borrow()));
        (passing.map(|(key, it)| (key.clone(), it.borrow().clone()))).collect()
    }

    /// Gives every record, and then each new one. There can be only one follower.
    pub fn follow(&self) -> mpsc::UnboundedReceiver<(Name, Following<R>)> {
        let ((follower, added), mut state) = (mpsc::unbounded_channel(), self.0.lock());
        for (key, record) in &state.records {
            let _ = follower.send((key.clone(), record.subscribe()));
        }
        state.follower = Some(follower);
        added
    }

    pub(crate) fn set(&self, key: &Name, record: Option<Arc<R>>) {
        let mut state = self.0.lock();
        match (record, state.records.get(key)) {
            (None, _) => drop(state.records.remove(key)),
            (Some(record), Some(sender)) => drop(sender.send_replace(record)),
            (Some(record), None) => {
                let (sender, following) = watch::channel(record);
                state.records.insert(key.clone(), sender);
                if let Some(follower) = &state.follower {
                    let _ = follower.send((key.clone(), following));
                }
            }
        }
    }

    fn load(&self, store: &Store, key: &str) {
        match store.get(key) {
            Ok(record) => self.set(&key.to_owned().into(), record.map(Arc::new)),
            Err(error) => tracing::error!(key, "passing over a trigger: {}", Error::from(error)),
        }
    }
}

#[derive(Default)]
pub struct Catalogs {
    pub mappings: Catalog<MappingRecord>,
    pub schedules: Catalog<ScheduleRecord>,
    pub groups: Catalog<GroupRecord>,
}

impl Catalogs {
    pub(crate) const TABLES: [Table; 3] =
        [Table::Mappings, Table::Schedules, Table::ScheduleGroups];

    /// Makes memory agree with the store about one record of [`Self::TABLES`]. It blocks.
    pub(crate) fn load(&self, store: &Store, table: Table, key: &str) {
        match table {
            Table::Mappings => self.mappings.load(store, key),
            Table::Schedules => self.schedules.load(store, key),
            _ => self.groups.load(store, key),
        }
    }
}
