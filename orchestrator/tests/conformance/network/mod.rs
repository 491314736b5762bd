//! Functions' connections, against servers in namespaces that the scenario makes.

pub mod calls;
pub mod connections;
pub mod preconnect;
pub mod world;

pub use world::certificate;
