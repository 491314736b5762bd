//! A payload that the interpreter reads only if it must.

use std::any::Any;
use std::cell::{Cell, OnceCell, RefCell};
use std::os::unix::fs::FileExt;
use std::rc::Rc;

use fcfaas_workflow::{Payload, Text};

use crate::passing::Parcel;

thread_local! {
    /// Of all files, spent ones included.
    static FILE_BYTES: Cell<usize> = const { Cell::new(0) };
    static SPENT: RefCell<Vec<Rc<Parcel>>> = const { RefCell::new(Vec::new()) };
}

pub(super) struct FilePayload {
    parcel: Rc<Parcel>,
    bytes: OnceCell<Vec<u8>>,
}

impl FilePayload {
    pub fn new(parcel: Parcel) -> Self {
        FILE_BYTES.set(FILE_BYTES.get() + parcel.len);
        Self {
            parcel: Rc::new(parcel),
            bytes: OnceCell::new(),
        }
    }

    /// The file that a payload is in, if any.
    pub fn parcel_of(payload: &Payload) -> Option<&Parcel> {
        let any: &dyn Any = &**payload;
        any.downcast_ref::<Self>().map(|it| &*it.parcel)
    }

    /// Closes the files of those that were dropped. That frees their pages one by one, so it is
    /// left until the next task is on its way.
    pub fn close_spent() {
        let freed: usize = SPENT.take().iter().map(|parcel| parcel.len).sum();
        FILE_BYTES.set(FILE_BYTES.get() - freed);
    }

    pub fn file_bytes() -> usize {
        FILE_BYTES.get()
    }
}

impl Drop for FilePayload {
    fn drop(&mut self) {
        SPENT.with_borrow_mut(|spent| spent.push(self.parcel.clone()));
    }
}

impl Text for FilePayload {
    fn len(&self) -> usize {
        self.parcel.len
    }

    /// Should a read of memory fail, the zeros that it leaves are no JSON, and so an error.
    fn bytes(&self) -> &[u8] {
        self.bytes.get_or_init(|| {
            let mut bytes = vec![0; self.parcel.len];
            let _ = self.parcel.file.read_exact_at(&mut bytes, 0);
            bytes
        })
    }
}
