//! The extensions to Lambda's Runtime API that managed launchers use.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;

use serde::Deserialize;

/// The most bytes that all recorded answers may take together.
const MAX_RECORDED_BYTES: usize = 4 << 20;

/// The words of the header `Lambda-Runtime-Fcfaas-State`.
#[derive(Debug, Default, Clone, Copy, PartialEq, Eq)]
pub(crate) struct LauncherState {
    /// Threads, timers or I/O may still have something to deliver.
    pub has_background_work: bool,
    /// The function has kept a copy of its role's keys.
    pub holds_keys: bool,
    pub has_snapshot_hooks: bool,
    /// The warm-up used keep-alive connections that [`Chore::Preconnect`] would open again.
    pub wants_preconnect: bool,
}

impl LauncherState {
    pub(super) fn parse(header: &[u8]) -> Self {
        let has = |word: &[u8]| header.split(|&byte| byte == b' ').any(|it| it == word);
        Self {
            has_background_work: has(b"background"),
            holds_keys: has(b"keys"),
            has_snapshot_hooks: has(b"hooks"),
            wants_preconnect: has(b"preconnect"),
        }
    }
}

/// Work that the agent gives a launcher in place of an event.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Chore {
    /// Finish the work in the background, and then ask for an event again.
    Flush,
    /// Run the function's libraries against a stub, and then repeat the pending call.
    Rehearse,
    /// Collect garbage before a checkpoint or a snapshot, and then repeat the pending call.
    Tidy,
    /// Run SnapStart's before-snapshot hooks, and then ask to be restored.
    Snapshot,
    /// Open the warm-up's keep-alive connections, and then ask for an event again.
    Preconnect,
}

impl Chore {
    pub(super) fn header(self) -> &'static str {
        match self {
            Self::Flush => "Lambda-Runtime-Fcfaas-Chore: flush\r\n",
            Self::Rehearse => "Lambda-Runtime-Fcfaas-Chore: rehearse\r\n",
            Self::Tidy => "Lambda-Runtime-Fcfaas-Chore: tidy\r\n",
            Self::Snapshot => "Lambda-Runtime-Fcfaas-Chore: snapshot\r\n",
            Self::Preconnect => "Lambda-Runtime-Fcfaas-Chore: preconnect\r\n",
        }
    }
}

/// The JSON in the header `Lambda-Runtime-Fcfaas-Init`. It covers the program's whole run so far.
#[derive(Debug, Default, Clone, Deserialize)]
pub(crate) struct InitReport {
    /// The actions that may not be shared, earliest first.
    pub actions: Vec<InitAction>,
    /// The peers that the program has connected to since it began or was restored.
    pub peers: Vec<String>,
    /// The memory taken by code that was compiled ahead of its first call.
    #[serde(default)]
    pub compiled_bytes: u32,
    /// Why the launcher left out a rehearsal that would have helped.
    pub unrehearsed: Option<String>,
}

/// A draw of entropy, or a socket that is still open.
#[derive(Debug, Clone, Deserialize)]
pub(crate) struct InitAction {
    /// A point before the action where the launcher can stop, unless the launcher started too late.
    pub point: Option<String>,
    /// A file and line.
    pub place: Option<String>,
    /// A clause that describes the draw. `None` for a socket, or a draw that only the agent saw.
    pub what: Option<String>,
    /// The inode of the socket.
    pub socket: Option<u64>,
}

/// AWS's answers when init read its secrets and parameters, replayed when init runs again.
#[derive(Default, Clone)]
pub(crate) struct RecordedAnswers(Rc<RefCell<Record>>);

#[derive(Default)]
struct Record {
    answers: BTreeMap<String, Vec<u8>>,
    is_sealed: bool,
}

impl RecordedAnswers {
    pub(super) fn get(&self, key: &str) -> Option<Vec<u8>> {
        self.0.borrow().answers.get(key).cloned()
    }

    pub(super) fn put(&self, key: &str, answer: Vec<u8>) {
        let record = &mut *self.0.borrow_mut();
        let held = record.answers.iter().map(|(key, it)| key.len() + it.len());
        if !record.is_sealed && held.sum::<usize>() + answer.len() <= MAX_RECORDED_BYTES {
            record.answers.insert(key.to_owned(), answer);
        }
    }

    /// Stops recording. Call it before the first request, which could otherwise pass data to the
    /// next.
    pub fn seal(&self) {
        self.0.borrow_mut().is_sealed = true;
    }

    pub fn is_empty(&self) -> bool {
        self.0.borrow().answers.is_empty()
    }

    pub fn clear(&self) {
        self.0.borrow_mut().answers.clear();
    }
}
