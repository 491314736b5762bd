//! A payload that the interpreter reads only if it must.

use std::any::Any;
use std::cell::OnceCell;
use std::os::unix::fs::FileExt;

use fcfaas_workflow::{Payload, Text};

use crate::passing::Parcel;

pub(super) struct FilePayload {
    parcel: Parcel,
    bytes: OnceCell<Vec<u8>>,
}

impl FilePayload {
    pub fn new(parcel: Parcel) -> Self {
        Self {
            parcel,
            bytes: OnceCell::new(),
        }
    }

    /// The file that a payload is in, if any.
    pub fn parcel_of(payload: &Payload) -> Option<&Parcel> {
        let any: &dyn Any = &**payload;
        any.downcast_ref::<Self>().map(|it| &it.parcel)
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
