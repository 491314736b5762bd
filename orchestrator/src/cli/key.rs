//! `key`. It edits the state folder and any bucket directly, so it needs no daemon and no key.

use anyhow::{Context, Result};
use fcfaas_control::keys::{AccessKey, KeyFile};
use fcfaas_model::catalog::check_name_of;
use fcfaas_vmm::backend::{self, BackendKind, NO_JAIL};
use serde_json::json;

use super::args::{KeyAction, KeyArgs};
use super::output;
use fcfaas_config::{Config, S3Config};

pub fn run(args: KeyArgs) -> Result<()> {
    let mut config = Config::load(args.config.as_deref())?;
    config.state_dir = args.state_dir.or(config.state_dir);
    let state_dir = config.state_dir()?;
    let file = KeyFile::of(&state_dir);
    let bucket = config.s3.as_ref().map(S3Config::open).transpose()?;
    let share = || {
        let Some(bucket) = &bucket else { return Ok(()) };
        match bucket.believe_as(&state_dir)? {
            true => bucket.poll()?,
            false => drop(bucket.establish()?),
        }
        file.share(bucket)
    };
    // Continue if the bucket fails, because a revocation must still take effect on this host.
    if let Err(error) = share() {
        output::remark(format_args!(
            "warning: cannot share keys with the bucket, so only this host's are used: {error:#}"
        ));
    }
    let unshared = "the change applies only to this host until its daemon reaches the bucket";
    match args.action {
        KeyAction::Create {
            tenant,
            operator,
            json,
        } => {
            check_name_of("tenant", &tenant)?;
            let (id, secret) = file.create((!operator).then_some(tenant))?;
            if let Err(error) = share() {
                output::remark(format_args!("warning: {unshared}: {error:#}"));
            }
            output::remark(format_args!(
                "The daemon of {} takes only signed requests. The secret is not shown again.",
                state_dir.display()
            ));
            let is_qemu = matches!(backend::choose(config.backend), Ok((BackendKind::Qemu, _)));
            if is_qemu && !operator && !config.trust_tenants {
                output::remark(format_args!(
                    "warning: with this key, a daemon on QEMU will not start again: {NO_JAIL}"
                ));
            }
            match json {
                true => output::json(
                    &json!({"Version": 1, "AccessKeyId": id, "SecretAccessKey": secret}),
                ),
                false => output::result(format!(
                    "export FCFAAS_ACCESS_KEY_ID={id}\nexport FCFAAS_SECRET_ACCESS_KEY={secret}"
                )),
            }
        }
        KeyAction::List { json: true } => {
            let shown = |(id, key): (String, AccessKey)| json!({"id": id, "tenant": key.tenant, "created": key.created, "revoked": key.secret.is_none()});
            output::json(&file.list()?.into_iter().map(shown).collect::<Vec<_>>())
        }
        KeyAction::List { json: false } => {
            let row = |(id, key): (String, AccessKey)| {
                let state = if key.secret.is_some() {
                    "valid"
                } else {
                    "revoked"
                };
                let tenant = key.tenant.unwrap_or_else(|| "(operator)".to_owned());
                [id, tenant, format!("{:.0}", key.created), state.to_owned()]
            };
            let rows = file.list()?.into_iter().map(row);
            output::table(["ID", "TENANT", "CREATED", "STATE"], rows)
        }
        KeyAction::Revoke { id } => {
            file.revoke(&id)?;
            share().context(unshared)?;
            output::result(format!("revoked {id}"))
        }
    }
}
