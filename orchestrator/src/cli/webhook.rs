use anyhow::Result;
use fcfaas_api::wire::Webhook;
use reqwest::Method;

use super::args::WebhookArgs;
use super::{Client, output};

pub fn run(client: &Client, args: &WebhookArgs) -> Result<()> {
    if args.delete {
        client.send(client.function(Method::DELETE, &args.name, "/webhook")?)?;
        return output::result(format!("deleted the webhook of {}", args.name));
    }
    let webhook: Webhook = client.json(client.function(Method::PUT, &args.name, "/webhook")?)?;
    if args.json {
        return output::json(&webhook);
    }
    output::remark("The token is shown only now, and replaces any earlier one.");
    output::result(format!("url    {}\ntoken  {}", webhook.url, webhook.token))
}
