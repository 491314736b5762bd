//! Reads a Map state.

use super::fields::{Fields, Language};
use super::graph::{Builder, Graph};
use super::report::code;
use crate::failure::{QUERY_EVALUATION_ERROR, RUNTIME};
use crate::jsonata::Sees;
use crate::model::{Batcher, Map};
use crate::setting::{COUNT, PERCENTAGE, POSITIVE, STRING, Setting};
use crate::template::Template;
use crate::value::Value;

const MAX_LABEL_CHARS: usize = 40;
const NOT_IN_LABELS: &str = "?*<>{}[]:;,\\|^~$#%&`\"";

impl Builder {
    pub fn map(&mut self, fields: &Fields<'_>, graph: &mut Graph) -> Map {
        for field in ["ItemReader", "ResultWriter"] {
            if fields.get(field).is_some() {
                fields.invalid(field, "it is not supported, since there is no S3; read and write objects in a function");
            }
        }
        self.check_label(fields);

        fields.one_of(&["ItemProcessor", "Iterator"], true);
        let mut read = |it: &Fields<'_>| (self.graph(it, graph.inside), is_distributed(it));
        let processors = ["ItemProcessor", "Iterator"].map(|field| fields.inner(field, &mut read));
        let (mut processor, is_distributed) =
            processors.into_iter().flatten().next().unwrap_or_default();

        let max_concurrency = fields.setting("MaxConcurrency", "MaxConcurrencyPath", &COUNT);
        processor.functions.multiply(match max_concurrency {
            Some(Setting::Given(limit @ 1..)) => limit.try_into().unwrap_or(u32::MAX),
            _ => u32::MAX,
        });
        graph.functions.merge(processor.functions, u32::max);

        Map {
            start: processor.start,
            items: fields.selection("ItemsPath", "Items").or(items(fields)),
            items_error: match fields.language {
                Language::Jsonata => QUERY_EVALUATION_ERROR,
                Language::JsonPath => RUNTIME,
            },
            item_selector: item_selector(fields),
            batcher: fields.inner("ItemBatcher", batcher),
            max_concurrency,
            tolerated_count: fields.setting(
                "ToleratedFailureCount",
                "ToleratedFailureCountPath",
                &COUNT,
            ),
            tolerated_percentage: fields.setting(
                "ToleratedFailurePercentage",
                "ToleratedFailurePercentagePath",
                &PERCENTAGE,
            ),
            is_distributed,
        }
    }

    fn check_label(&mut self, fields: &Fields<'_>) {
        let Some(label) = fields.given("Label", &STRING) else {
            return;
        };
        let is_banned = |c: char| c.is_whitespace() || c.is_control() || NOT_IN_LABELS.contains(c);
        if !(1..=MAX_LABEL_CHARS).contains(&label.chars().count()) || label.contains(is_banned) {
            let message = format!(
                "a label has 1 to {MAX_LABEL_CHARS} characters, no spaces, and none of {NOT_IN_LABELS}"
            );
            fields.problem(code::INVALID_LABEL, "Label", message);
        } else if !self.labels.insert(label) {
            fields.problem(code::DUPLICATE_LABEL, "Label", "another Map has this label");
        }
    }
}

fn is_distributed(processor: &Fields<'_>) -> bool {
    let mode = processor.inner("ProcessorConfig", |config| {
        config.word("ExecutionType", &[("STANDARD", ()), ("EXPRESS", ())]);
        config.word("Mode", &[("INLINE", false), ("DISTRIBUTED", true)])
    });
    mode.flatten().unwrap_or(false)
}

fn items(fields: &Fields<'_>) -> Option<Template> {
    let value = fields.get_in(Language::Jsonata, "Items", "ItemsPath")?;
    let items = fields.template("Items", value, Sees::Input)?;
    if !matches!(items, Template::Computed(_)) && !matches!(value, Value::Array(_)) {
        fields.invalid("Items", "it must be an array or a JSONata expression");
    }
    Some(items)
}

fn item_selector(fields: &Fields<'_>) -> Option<Template> {
    fields.one_of(&["ItemSelector", "Parameters"], false);
    let older = fields.get_in(Language::JsonPath, "Parameters", "ItemSelector");
    match fields.get("ItemSelector") {
        Some(value) => fields.template("ItemSelector", value, Sees::Input),
        None => fields.template("Parameters", older?, Sees::Input),
    }
}

fn batcher(fields: &Fields<'_>) -> Batcher {
    let limits = [
        "MaxItemsPerBatch",
        "MaxItemsPerBatchPath",
        "MaxInputBytesPerBatch",
        "MaxInputBytesPerBatchPath",
    ];
    if !limits.iter().any(|limit| fields.has(limit)) {
        fields.invalid("", "MaxItemsPerBatch or MaxInputBytesPerBatch is required");
    }
    let by_path = fields.get_in(Language::JsonPath, "BatchInput.$", "BatchInput");
    let input = fields.get("BatchInput");
    let input = input.and_then(|value| fields.template("BatchInput", value, Sees::Input));
    Batcher {
        max_items: fields.setting(limits[0], limits[1], &POSITIVE),
        max_bytes: fields.setting(limits[2], limits[3], &POSITIVE),
        input: input.or(by_path.and_then(|value| fields.reference("BatchInput.$", value))),
    }
}
