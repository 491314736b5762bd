//! A lock for each name, which exists only while it is held or waited for.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use fcfaas_model::catalog::Name;
use tokio::sync::{Mutex, OwnedMutexGuard};

#[derive(Default)]
pub struct Turns(parking_lot::Mutex<HashMap<Name, Weak<Mutex<()>>>>);

impl Turns {
    pub async fn take(&self, name: &Name) -> OwnedMutexGuard<()> {
        let turn = {
            let mut turns = self.0.lock();
            turns.retain(|_, turn| turn.strong_count() > 0);
            let turn = turns.get(name).and_then(Weak::upgrade).unwrap_or_default();
            turns.insert(name.clone(), Arc::downgrade(&turn));
            turn
        };
        turn.lock_owned().await
    }
}
