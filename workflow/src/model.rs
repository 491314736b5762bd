//! A definition after it has been checked and compiled.

use jiff::Timestamp;

use crate::jsonpath::Place;
use crate::kinds::StateType;
use crate::rule::Rule;
use crate::setting::Setting;
use crate::task_kind::TaskKind;
use crate::template::Template;
use crate::value::Str;

/// An index into all states of a machine, nested ones included.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct StateId(pub usize);

#[derive(Debug)]
pub struct State {
    pub name: String,
    pub of_type: StateType,
    pub input_path: Option<Template>,
    /// `Parameters`, `Arguments`, or a Pass state's `Result`.
    pub arguments: Option<Template>,
    pub is_jsonata: bool,
    pub action: Action,
    /// How the state is left. For a Choice state, this is its `Default`.
    pub exit: Exit,
    pub retriers: Vec<Retrier>,
    pub catchers: Vec<Catcher>,
}

#[derive(Debug)]
pub enum Action {
    /// Pass and Succeed.
    Pass,
    Task(Task),
    Choice(Vec<(Rule, Exit)>),
    WaitFor(Setting<u64>),
    WaitUntil(Setting<Timestamp>),
    Fail {
        error: Option<Setting<Str>>,
        cause: Option<Setting<Str>>,
    },
    Parallel(Vec<StateId>),
    Map(Box<Map>),
}

/// One way out of a state: what becomes of the result, and what runs next.
#[derive(Debug, Default)]
pub struct Exit {
    pub assign: Vec<(Str, Template)>,
    pub result_selector: Option<Template>,
    pub result_path: ResultPath,
    /// `OutputPath` or `Output`.
    pub output: Option<Template>,
    pub next: Option<StateId>,
}

#[derive(Debug, Default)]
pub enum ResultPath {
    #[default]
    Replace,
    Discard,
    At(Place),
}

#[derive(Debug)]
pub struct Task {
    pub kind: TaskKind,
    /// As written. For a function, this is its ARN or name.
    pub resource: String,
    /// `Credentials`, if the task calls a service other than Lambda.
    pub role: Option<Template>,
    pub timeout: Option<Setting<u64>>,
    pub heartbeat: Option<Setting<u64>>,
}

#[derive(Debug)]
pub struct Map {
    pub start: StateId,
    /// `ItemsPath` or `Items`.
    pub items: Option<Template>,
    /// The error for items that are not an array, which depends on the query language.
    pub items_error: &'static str,
    pub item_selector: Option<Template>,
    pub batcher: Option<Batcher>,
    pub max_concurrency: Option<Setting<u64>>,
    pub tolerated_count: Option<Setting<u64>>,
    pub tolerated_percentage: Option<Setting<f64>>,
    pub is_distributed: bool,
}

#[derive(Debug)]
pub struct Batcher {
    pub max_items: Option<Setting<u64>>,
    pub max_bytes: Option<Setting<u64>>,
    pub input: Option<Template>,
}

#[derive(Debug)]
pub struct Retrier {
    pub errors: Vec<Str>,
    pub max_attempts: u64,
    pub interval_seconds: u64,
    pub backoff_rate: f64,
    pub max_delay_seconds: Option<u64>,
    pub has_jitter: bool,
}

#[derive(Debug)]
pub struct Catcher {
    pub errors: Vec<Str>,
    pub exit: Exit,
}
