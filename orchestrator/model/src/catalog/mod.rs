//! The stored records of everything that users have deployed, and Lambda's rules for changing them.
//! All other state is rebuilt from these records. Nothing here does I/O.

mod alias;
mod destination;
mod function;
mod init;
mod layer;
mod logging;
mod mapping;
mod name;
mod published;
mod schedule;
mod settings;
mod shape;
mod states;
pub mod tags;
mod update;
mod url;
mod version;
mod workflow;

pub use alias::Alias;
pub use destination::{Destination, ResourceArn};
pub use function::{EventConfig, FunctionRecord, Provisioned};
pub use init::{InitInfo, Shared};
pub use layer::{LayerRecord, LayerVersion};
pub use logging::{Level, Logging};
pub use mapping::MappingRecord;
pub use name::{
    DEFAULT_REGION, DEFAULT_TENANT, EVERY_TENANT, LATEST, Name, Reference, Target, check_name_of,
    function_arn, parse_layer, parse_workflow,
};
pub use published::{Published, Qualifiers, WorkflowAlias, WorkflowVersion};
pub use schedule::{
    DEFAULT_GROUP, Firing, GroupRecord, ScheduleRecord, ScheduleTarget, Timing, group_key,
    schedule_key,
};
pub use settings::{INIT_TIMEOUT, Isolation, Settings};
pub use shape::Shape;
pub use states::{ActivityRecord, StatesArn, check_execution_name, check_trace_header, states_arn};
pub use update::Update;
pub use url::{AuthType, Cors, InvokeMode, UrlConfig};
pub use version::{Code, Failure, FunctionVersion, Layer, PulledImage, State, Version, VersionId};
pub use workflow::{Lanes, WorkflowRecord};

pub const ACCOUNT: &str = "000000000000";

pub fn new_id() -> String {
    // Every request needs an id, so this avoids the cost of `to_string`.
    let id = uuid::Uuid::new_v4().hyphenated();
    id.encode_lower(&mut [0; 36]).to_owned()
}

/// An X-Ray trace header for work that no client's trace covers. Lambda gives one to every request.
pub fn new_trace_id() -> String {
    let (second, random) = (
        jiff::Timestamp::now().as_second(),
        fastrand::u128(..1 << 96),
    );
    let parent = fastrand::u64(..);
    format!("Root=1-{second:08x}-{random:024x};Parent={parent:016x};Sampled=0")
}
