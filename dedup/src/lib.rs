//! Memory pages in, patches out, and back.
