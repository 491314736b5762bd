//! The stored records of everything that users have deployed, and Lambda's rules for changing them.
//! All other state is rebuilt from these records. Nothing here does I/O.

mod alias;
mod function;
mod init;
mod layer;
mod logging;
mod name;
mod published;
mod settings;
mod shape;
mod states;
pub mod tags;
mod update;
mod url;
mod version;
mod workflow;

pub use alias::Alias;
pub use function::{EventConfig, FunctionRecord, Provisioned};
pub use init::{InitInfo, Shared};
pub use layer::{LayerRecord, LayerVersion};
pub use logging::{Level, Logging};
pub use name::{
    DEFAULT_REGION, DEFAULT_TENANT, EVERY_TENANT, LATEST, Name, Reference, Target, check_name_of,
    function_arn, parse_layer, parse_workflow,
};
pub use published::{Published, Qualifiers, WorkflowAlias, WorkflowVersion};
pub use settings::{INIT_TIMEOUT, Isolation, Settings};
pub use shape::Shape;
pub use states::{ActivityRecord, StatesArn, check_execution_name, check_trace_header, states_arn};
pub use update::Update;
pub use url::{AuthType, Cors, InvokeMode, UrlConfig};
pub use version::{Code, Failure, FunctionVersion, Layer, State, Version, VersionId};
pub use workflow::WorkflowRecord;

pub const ACCOUNT: &str = "000000000000";

pub fn new_id() -> String {
    // Every request needs an id, so this avoids the cost of `to_string`.
    let id = uuid::Uuid::new_v4().hyphenated();
    id.encode_lower(&mut [0; 36]).to_owned()
}
