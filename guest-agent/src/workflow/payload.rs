//! A payload that the interpreter reads only if it must.

use std::any::Any;
use std::cell::{Cell, OnceCell, RefCell};
use std::os::unix::fs::FileExt;
use std::rc::Rc;

use fcfaas_workflow::{Payload, Text};

use crate::passing::MemoryFile;

thread_local! {
    /// The bytes in all payload files, including those in `SPENT`.
    static FILE_BYTES: Cell<usize> = const { Cell::new(0) };
    static SPENT: RefCell<Vec<Rc<MemoryFile>>> = const { RefCell::new(Vec::new()) };
}

pub(super) struct FilePayload {
    memfd: Rc<MemoryFile>,
    bytes: OnceCell<Vec<u8>>,
}

impl FilePayload {
    pub fn new(memfd: MemoryFile) -> Self {
        FILE_BYTES.set(FILE_BYTES.get() + memfd.len);
        Self {
            memfd: Rc::new(memfd),
            bytes: OnceCell::new(),
        }
    }

    /// The file that a payload is in, if any.
    pub fn file_of(payload: &Payload) -> Option<&MemoryFile> {
        let any: &dyn Any = &**payload;
        any.downcast_ref::<Self>().map(|it| &*it.memfd)
    }

    /// Closes the files of dropped payloads. That frees their pages one by one, which is slow, so
    /// it is put off until the next task has started.
    pub fn close_spent() {
        let freed: usize = SPENT.take().iter().map(|memfd| memfd.len).sum();
        FILE_BYTES.set(FILE_BYTES.get() - freed);
    }

    pub fn file_bytes() -> usize {
        FILE_BYTES.get()
    }
}

impl Drop for FilePayload {
    fn drop(&mut self) {
        SPENT.with_borrow_mut(|spent| spent.push(self.memfd.clone()));
    }
}

impl Text for FilePayload {
    fn len(&self) -> usize {
        self.memfd.len
    }

    /// Reads the file once. A failed read leaves zeros, which then fail to parse as JSON.
    fn bytes(&self) -> &[u8] {
        self.bytes.get_or_init(|| {
            let mut bytes = vec![0; self.memfd.len];
            let _ = self.memfd.file.read_exact_at(&mut bytes, 0);
            bytes
        })
    }
}
