//! Lambda's environment variables.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;
use std::os::fd::RawFd;
use std::time::SystemTime;

use fcfaas_protocol::network::{API_PORT, GATEWAY};
use fcfaas_protocol::{FunctionSpec, Runtime, is_read_at_start};
use zeroize::Zeroizing;

use super::mounts::launchers_folder;
use crate::credentials::{KEY_VARIABLES, KeyStore};
use crate::error::{Result, Step};
use crate::{calendar, credentials, runtime_api};

type Variables = Vec<(&'static str, String)>;

/// The room for the variables that come with a function. A function's own may take 4 KiB.
const ROOM_BYTES: usize = 8 << 10;
const ROOM_PREFIX: &str = "_FCFAAS_ROOM=";

const COMMON_DEFAULTS: &[(&str, &str)] = &[
    ("TZ", ":UTC"),
    ("HOME", "/tmp"),
    ("AWS_XRAY_CONTEXT_MISSING", "LOG_ERROR"),
    // An SDK with no credentials would otherwise wait for a metadata service.
    ("AWS_EC2_METADATA_DISABLED", "true"),
];
const PACKAGE_DEFAULTS: &[(&str, &str)] = &[
    ("LANG", "en_US.UTF-8"),
    (
        "PATH",
        "/var/lang/bin:/usr/local/bin:/usr/bin/:/bin:/opt/bin",
    ),
    (
        "LD_LIBRARY_PATH",
        "/var/lang/lib:/lib64:/usr/lib64:/var/runtime:/var/runtime/lib:\
         /var/task:/var/task/lib:/opt/lib",
    ),
];
/// The defaults for an image that does not set these variables itself.
const IMAGE_DEFAULTS: &[(&str, &str)] = &[
    ("LANG", "C.UTF-8"),
    (
        "PATH",
        "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin",
    ),
];

/// Tells a managed launcher how its init will be shared.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum LauncherOrder {
    /// Run init, and report any obstacle to sharing it.
    Watch {
        /// Where to stop, and wait to be restored.
        until: Option<String>,
        /// Whether a rehearsal will follow, for which code may be compiled ahead.
        prepares: bool,
    },
    /// Just run init, since nothing will be shared.
    Unshared,
    /// Start without a function, and wait to be restored. The real order comes with the function.
    AwaitFunction,
}

/// Whether the role's keys are in variables. Under SnapStart they are not, as on Lambda.
pub(crate) fn has_key_variables(spec: &FunctionSpec) -> bool {
    let images = spec.container.iter().map(|image| &image.env);
    let has_own = images
        .chain([&spec.env])
        .any(|env| env.contains_key(KEY_VARIABLES[0]));
    !spec.snap_start && !has_own
}

/// The defaults, then an image's variables, then the user's, and last the reserved ones.
pub(crate) fn plain_variables(
    spec: &FunctionSpec,
    has_credentials: bool,
) -> Result<BTreeMap<String, String>> {
    let named = |(name, value): (&str, String)| (name.to_owned(), value);
    let mut all: BTreeMap<_, _> = defaults(spec).into_iter().map(named).collect();
    all.extend(endpoints(spec, has_credentials).into_iter().map(named));
    all.extend(spec.container.iter().flat_map(|image| image.env.clone()));
    all.extend(spec.env.clone());
    all.extend(reserved(spec)?.into_iter().map(named));
    Ok(all)
}

/// All variables, each as `NAME=value`. A managed launcher is given the descriptor of its status
/// file, and its order.
pub(super) fn for_function(
    spec: &FunctionSpec,
    key_store: &KeyStore,
    launcher: Option<(RawFd, &LauncherOrder)>,
) -> Result<Vec<Zeroizing<Vec<u8>>>> {
    let all = with_instructions(spec, key_store, launcher)?.into_iter();
    let joined = all.map(|(name, value)| format!("{name}={value}"));
    let has_keys = launcher.is_none() && has_key_variables(spec);
    let keys = key_store.variables().filter(|_| has_keys);
    let variables = joined.map(|it| Zeroizing::new(it.into_bytes()));
    Ok(variables.chain(keys).collect())
}

/// The variables for a launcher that awaits its function. The last is room for the others.
pub(super) fn early(spec: &FunctionSpec, status: RawFd) -> Result<Vec<Zeroizing<Vec<u8>>>> {
    let launcher = Some((status, &LauncherOrder::AwaitFunction));
    let all = with_instructions(spec, &KeyStore::default(), launcher)?.into_iter();
    let early = all.filter(|(name, _)| is_read_at_start(name));
    let joined = early.map(|(name, value)| format!("{name}={value}"));
    let variables = joined.chain(filler(ROOM_BYTES));
    Ok(variables.map(|it| it.into_bytes().into()).collect())
}

/// The variables that [`early`] leaves out, as the bytes for its room. `None` if they do not fit.
pub(super) fn late(
    spec: &FunctionSpec,
    key_store: &KeyStore,
    launcher: (RawFd, &LauncherOrder),
) -> Result<Option<String>> {
    let all = with_instructions(spec, key_store, Some(launcher))?.into_iter();
    let late = all.filter(|(name, _)| !is_read_at_start(name));
    let late: String = late.map(|(name, it)| format!("{name}={it}\0")).collect();
    Ok(filler(ROOM_BYTES.saturating_sub(late.len())).map(|filler| late + &filler + "\0"))
}

/// A variable that takes `bytes` with its final NUL.
fn filler(bytes: usize) -> Option<String> {
    let dots = bytes.checked_sub(ROOM_PREFIX.len() + 1)?;
    Some(ROOM_PREFIX.to_owned() + &".".repeat(dots))
}

fn with_instructions(
    spec: &FunctionSpec,
    key_store: &KeyStore,
    launcher: Option<(RawFd, &LauncherOrder)>,
) -> Result<BTreeMap<String, String>> {
    let mut all = plain_variables(spec, !key_store.is_empty())?;
    if let Some((status, order)) = launcher {
        instruct_launcher(spec, status, order, &mut all);
    }
    Ok(all)
}

/// Adds the launcher's own variables, which it removes before the function's code can see them.
fn instruct_launcher(
    spec: &FunctionSpec,
    status: RawFd,
    order: &LauncherOrder,
    variables: &mut BTreeMap<String, String>,
) {
    let order = match order {
        LauncherOrder::Watch { until, prepares } => {
            let word = if *prepares { "prepare" } else { "watch" };
            let point = until.iter().flat_map(|point| [" ", point]);
            format!("{status} {word}{}", String::from_iter(point))
        }
        LauncherOrder::Unshared => format!("{status} unshared"),
        LauncherOrder::AwaitFunction => String::new(),
    };
    variables.insert("_FCFAAS_LAUNCH".to_owned(), order);
    let folder = launchers_folder(spec);
    // Last, so that a library of the function's own still gets the calls that it wraps.
    let preloads = variables.entry("LD_PRELOAD".to_owned()).or_default();
    let library = match spec.launcher() {
        Runtime::Java => "fcfaas_java.so",
        _ => "fcfaas_native.so",
    };
    preloads.push_str(&format!(" {folder}/{library}"));
    if spec.launcher() == Runtime::Nodejs {
        // First, so that it sees what the function's own preloaded modules do.
        let options = variables.entry("NODE_OPTIONS".to_owned()).or_default();
        options.insert_str(0, &format!("--require={folder}/nodejs/preload.js "));
    }
}

fn defaults(spec: &FunctionSpec) -> Variables {
    let is_image = spec.container.is_some();
    let is_node = spec.launcher() == Runtime::Nodejs;
    let own = if is_image {
        IMAGE_DEFAULTS
    } else {
        PACKAGE_DEFAULTS
    };
    let fixed = COMMON_DEFAULTS.iter().chain(own);
    let mut variables: Variables = fixed.map(|&(name, value)| (name, value.into())).collect();
    if is_node {
        let version = spec.runtime.version();
        let layers = format!("/opt/nodejs/node{version}/node_modules:/opt/nodejs/node_modules");
        let path = format!("{layers}:/var/runtime/node_modules:/var/runtime:/var/task");
        variables.push(("NODE_PATH", path));
    }
    if is_node || is_image {
        // The sandbox refuses io_uring.
        variables.push(("UV_USE_IO_URING", "0".into()));
    }
    if is_image {
        variables.extend(code_locations(spec));
    }
    variables
}

/// Defaults that point the AWS SDKs at this host.
fn endpoints(spec: &FunctionSpec, has_credentials: bool) -> Variables {
    let mut variables = Variables::new();
    if spec.has_network {
        let url = format!("http://{GATEWAY}:{API_PORT}");
        variables.push(("AWS_ENDPOINT_URL_LAMBDA", url.clone()));
        variables.push(("AWS_ENDPOINT_URL_SFN", url));
    }
    // If the endpoint has no credentials, boto3 retries for seconds and then makes no client.
    if has_credentials {
        let url = format!("http://{}/credentials", credentials::ADDRESS);
        variables.push(("AWS_CONTAINER_CREDENTIALS_FULL_URI", url));
    }
    variables
}

fn reserved(spec: &FunctionSpec) -> Result<Variables> {
    let name = &spec.name;
    let memory_size = spec.memory_mib.to_string();
    let mut variables = vec![
        ("AWS_REGION", spec.region.clone()),
        ("AWS_DEFAULT_REGION", spec.region.clone()),
        ("AWS_LAMBDA_FUNCTION_NAME", name.clone()),
        ("AWS_LAMBDA_FUNCTION_VERSION", spec.version.clone()),
        ("AWS_LAMBDA_FUNCTION_MEMORY_SIZE", memory_size),
        ("AWS_LAMBDA_INITIALIZATION_TYPE", init_type(spec).into()),
        ("AWS_LAMBDA_LOG_GROUP_NAME", format!("/aws/lambda/{name}")),
        ("AWS_LAMBDA_LOG_STREAM_NAME", log_stream(&spec.version)?),
        ("AWS_LAMBDA_RUNTIME_API", runtime_api::ADDRESS.to_string()),
    ];
    let kind = match (&spec.container, spec.launcher()) {
        (Some(_), _) => Some("Image"),
        (None, Runtime::Provided) => None,
        (None, _) => Some(spec.runtime.lambda_name()),
    };
    variables.extend(kind.map(|kind| ("AWS_EXECUTION_ENV", format!("AWS_Lambda_{kind}"))));
    match spec.container.as_ref().map(|image| &image.aws_client) {
        None => variables.extend(code_locations(spec)),
        Some(Some(client)) => variables.extend([
            ("_HANDLER", client.handler.clone()),
            ("LAMBDA_TASK_ROOT", client.task_root.clone()),
        ]),
        Some(None) => {}
    }
    if spec.logging.is_json {
        variables.push(("AWS_LAMBDA_LOG_FORMAT", "JSON".into()));
    }
    let level = spec.logging.level.clone();
    variables.extend(level.map(|level| ("AWS_LAMBDA_LOG_LEVEL", level)));
    Ok(variables)
}

/// A rewound function's init runs ahead of each request, so no request counts as a cold start.
fn init_type(spec: &FunctionSpec) -> &'static str {
    match (spec.snap_start, spec.checkpoint) {
        (true, _) => "snap-start",
        (false, true) => "provisioned-concurrency",
        (false, false) => "on-demand",
    }
}

/// The variables that locate the code. A package cannot override them, but an image can.
fn code_locations(spec: &FunctionSpec) -> Variables {
    vec![
        ("_HANDLER", spec.handler.clone()),
        ("LAMBDA_TASK_ROOT", "/var/task".into()),
        ("LAMBDA_RUNTIME_DIR", "/var/runtime".into()),
    ]
}

fn log_stream(version: &str) -> Result<String> {
    let mut id = [0; 16];
    File::open("/dev/urandom")
        .and_then(|mut random| random.read_exact(&mut id))
        .step("name the log stream")?;
    let today = calendar::date(SystemTime::now());
    let id = u128::from_le_bytes(id);
    Ok(format!("{today}/[{version}]{id:032x}"))
}
