//! `invoke`, through a daemon or without one.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use fcfaas_engine::launcher::{Archives, Booted, Launcher};
use fcfaas_engine::logs::FunctionLog;
use fcfaas_engine::program::Program;
use fcfaas_engine::request::Request;
use fcfaas_model::catalog::{Isolation, Reference, Settings, VersionId, new_id};
use fcfaas_package::{pack, pack_layer};
use fcfaas_protocol::Afterwards;
use fcfaas_rootfs::Progress;
use reqwest::Method;

use super::args::{InvokeArgs, PackageArgs};
use super::client::Absent;
use super::deploy::report_failed_init;
use super::output::{self, Steps};
use super::standalone::{Standalone, boot};
use super::{Client, Outcome};
use fcfaas_api::wire::FUNCTION_ERROR_HEADER;

/// A function's result or error, and whether it is an error.
type Reply = (Vec<u8>, bool);

pub fn run(endpoint: &str, args: InvokeArgs) -> Result<Outcome> {
    let event = args.input.read("the event")?;
    // A plain word is a function's name even if a folder has that name, as after `deploy app app`.
    let reply = match !args.target.contains('/') && Reference::parse(&args.target, None).is_ok() {
        true => by_name(endpoint, &args, event),
        false if Path::new(&args.target).exists() => without_daemon(args, event),
        false => bail!(
            "{:?} is neither a function's name nor a path that exists",
            args.target
        ),
    };
    match reply {
        Ok((payload, true)) => output::failure(&payload),
        Ok((payload, false)) => output::result(payload).map(|()| Outcome::Success),
        Err(error) => report_failed_init(error),
    }
}

fn by_name(endpoint: &str, args: &InvokeArgs, event: String) -> Result<Reply> {
    let name = &args.target;
    let explain = |error: anyhow::Error| match Path::new(name).exists() {
        true => anyhow!("{error:#} (to run the folder or file instead, write ./{name})"),
        false => error,
    };
    if args.package != PackageArgs::default() {
        bail!(explain(anyhow!(
            "a deployed function's settings are given to `fcfaas deploy`"
        )));
    }
    let client = Client::new(endpoint)?;
    let path = format!("/2015-03-31/functions/{name}/invocations");
    let kind = if args.is_async {
        "Event"
    } else {
        "RequestResponse"
    };
    let request = client
        .request(Method::POST, &path)
        .header("x-amz-invocation-type", kind);
    let response = client.send(request.body(event)).map_err(|error| {
        if error.is::<Absent>() {
            explain(error)
        } else {
            error
        }
    })?;
    if args.is_async {
        let id = response.headers().get("x-amzn-requestid");
        let id = id.context("the daemon gave no request id")?;
        return Ok((id.as_bytes().to_vec(), false));
    }
    let failed = response.headers().contains_key(FUNCTION_ERROR_HEADER);
    Ok((response.bytes().context("lost the daemon")?.into(), failed))
}

/// Boots one guest for one request. Making a snapshot would cost more time than it saves.
fn without_daemon(args: InvokeArgs, event: String) -> Result<Reply> {
    let settings = Settings {
        isolation: Isolation::Vm,
        ..Settings::default().changed_by(args.package.changes())?
    };
    settings.validate()?;
    ensure!(!args.is_async, "--async needs a deployed function");
    let steps = Steps::new();
    let layers = args.package.layers.iter().map(Path::new);
    let (path, options) = (Path::new(&args.target), args.package.pack_options());
    let archives = Archives {
        layers: layers.map(pack_layer).collect::<Result<_, _>>()?,
        code: pack(path, &options, &|it| steps.step(it))?,
        earlier: None,
    };
    let mut config = args.host.config()?;
    // Load roles only if needed: their credential files may be readable only by the daemon's user.
    config.roles.retain(|_| settings.role.is_some());
    let mut standalone = Standalone::start(&config, &steps)?;
    let (launcher, kind) = (&standalone.launcher, standalone.launcher.backend.kind());
    let unpacked = launcher.unpack("function", VersionId::Latest, &settings, &archives)?;
    for warning in &unpacked.warnings {
        output::remark(format_args!("warning: {warning}"));
    }
    let handler = unpacked.spec.handler.clone();
    let program = launcher.stage(unpacked, &steps)?;
    steps.step(&format!("starting {handler} on {kind}"));
    standalone
        .run(async move |launcher| run_once(launcher, &settings, &program, event, steps).await)
}

async fn run_once(
    launcher: &Launcher,
    settings: &Settings,
    program: &Program,
    event: String,
    steps: Steps,
) -> Result<Reply> {
    let log = FunctionLog::default();
    let mut reader = log.reader();
    let (Booted { mut guest, .. }, origin) = boot(launcher, settings, program, log).await?;
    drop(steps);
    let invoke = async move {
        let mut request = Request::new(new_id(), event);
        let (afterwards, timeout) = (Afterwards::Discard, settings.timeout());
        let invoke = guest.invoke(&mut request, afterwards, timeout, &origin);
        let (response, payload) = invoke.await?;
        guest
            .log
            .report(&response, settings.memory_mb, Duration::ZERO);
        // The function's background work may still have something to send.
        let _unsettled = guest.settle().await;
        guest.end().await;
        Ok((payload, response.failed))
    };
    // The log ends when the guest does.
    let show_log = async {
        while reader.has_more().await {
            reader
                .take()
                .iter()
                .for_each(|line| output::remark(&line.text));
        }
    };
    tokio::join!(invoke, show_log).0
}
