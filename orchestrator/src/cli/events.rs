use std::io::{BufRead, BufReader};

use anyhow::{Context, Result};
use fcfaas_model::text::name_of;
use reqwest::Method;

use super::args::EventsArgs;
use super::{Client, output};
use fcfaas_api::wire::{Counted, EventInfo};

pub fn run(client: &Client, args: &EventsArgs) -> Result<()> {
    let change = [
        (
            args.retry,
            Method::POST,
            "/events/failed",
            "failed events queued again",
        ),
        (
            args.discard,
            Method::DELETE,
            "/events/failed",
            "failed events discarded",
        ),
        (
            args.discard_all,
            Method::DELETE,
            "/events",
            "events discarded",
        ),
    ];
    if let Some((_, method, path, done)) = change.into_iter().find(|(is_asked, ..)| *is_asked) {
        let Counted { count } = client.json(client.function(method, &args.name, path)?)?;
        return output::result(format!("{done}: {count}"));
    }
    let listing = client.send(client.function(Method::GET, &args.name, "/events")?)?;
    let events = BufReader::new(listing).lines().map(|line| {
        anyhow::Ok(serde_json::from_str::<EventInfo>(
            &line.context("lost the daemon")?,
        )?)
    });
    if args.json {
        return output::json(&events.collect::<Result<Vec<_>>>()?);
    }
    let row = |event: EventInfo| {
        [
            event.request_id,
            name_of(&event.state),
            format!("{:.0}", event.received),
            event.attempts.to_string(),
            event.error.unwrap_or_else(|| "-".to_owned()),
        ]
    };
    let rows: Vec<_> = events.map(|event| event.map(row)).collect::<Result<_>>()?;
    output::table(
        ["REQUEST", "STATE", "RECEIVED", "FAILURES", "LAST ERROR"],
        rows,
    )
}
