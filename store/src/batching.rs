//! Group commit: writes that arrive while one batch is being stored go into the next together.

use std::collections::VecDeque;
use std::sync::{Arc, Condvar, Mutex, OnceLock, PoisonError};
use std::time::Duration;

use crate::{Error, lock};

/// The size of a batch, unless it holds one larger record.
pub(crate) const BATCH_BYTES: u64 = 8 << 20;

/// The reason, if a batch failed.
type Outcome = Arc<OnceLock<Option<String>>>;

/// It has no thread of its own: one of the waiting callers stores each batch.
#[derive(Debug)]
pub(crate) struct Batcher<W> {
    queue: Mutex<Queue<W>>,
    batch_ended: Condvar,
}

#[derive(Debug)]
struct Queue<W> {
    /// Each write with its size.
    waiting: VecDeque<(W, u64, Outcome)>,
    has_writer: bool,
}

impl<W> Batcher<W> {
    pub fn new() -> Self {
        let (waiting, has_writer) = (VecDeque::new(), false);
        Self {
            queue: Mutex::new(Queue {
                waiting,
                has_writer,
            }),
            batch_ended: Condvar::new(),
        }
    }

    /// Returns once `store` has taken all of `writes`, in order, or with the reason why it has not.
    /// If a batch fails, so do the writes behind it, which are passed to `abandon`.
    /// A caller that is to store a batch first waits for `delay`, so that more writes can join it.
    pub fn submit(
        &self,
        writes: impl IntoIterator<Item = (W, u64)>,
        delay: Duration,
        store: impl Fn(Vec<W>) -> Result<(), Error>,
        abandon: impl Fn(Vec<W>),
    ) -> Result<(), String> {
        let (mut queue, mut outcomes) = (lock(&self.queue), Vec::new());
        for (write, bytes) in writes {
            let outcome = Outcome::default();
            outcomes.push(outcome.clone());
            queue.waiting.push_back((write, bytes, outcome));
        }
        while outcomes.last().is_some_and(|it| it.get().is_none()) {
            if std::mem::replace(&mut queue.has_writer, true) {
                queue = (self.batch_ended.wait(queue)).unwrap_or_else(PoisonError::into_inner);
                continue;
            }
            if !delay.is_zero() {
                drop(queue);
                std::thread::sleep(delay);
                queue = lock(&self.queue);
            }
            let (batch, mut waiting) = queue.take(BATCH_BYTES);
            drop(queue);
            let failure = store(batch).err();
            queue = lock(&self.queue);
            if failure.is_some() {
                // The rest fail too, rather than each wait for a time-out.
                let (rest, theirs) = queue.take(u64::MAX);
                abandon(rest);
                waiting.extend(theirs);
            }
            for outcome in waiting {
                outcome.get_or_init(|| failure.as_ref().map(Error::to_string));
            }
            queue.has_writer = false;
            self.batch_ended.notify_all();
        }
        let failure = outcomes.iter().find_map(|it| it.get()?.clone());
        failure.map_or(Ok(()), Err)
    }
}

impl<W> Queue<W> {
    /// Takes the oldest writes, until they have `most_bytes` together.
    fn take(&mut self, most_bytes: u64) -> (Vec<W>, Vec<Outcome>) {
        let (mut taken, mut bytes) = <((Vec<_>, Vec<_>), u64)>::default();
        while let Some((write, size, outcome)) = self.waiting.pop_front_if(|_| bytes < most_bytes) {
            taken.extend([(write, outcome)]);
            bytes += size;
        }
        taken
    }
}
