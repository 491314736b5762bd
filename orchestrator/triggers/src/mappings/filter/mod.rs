//! A mapping's filters, which are patterns in EventBridge's syntax. No I/O.

mod rule;

use std::collections::HashMap;

use fcfaas_model::checks::check_json;
use fcfaas_model::error::Rejected;
use fcfaas_model::require;
use rule::Rule;
use serde_json::{Map, Value};

use super::batch::Record;

const MAX_FILTERS: usize = 10;
const MAX_PATTERN_BYTES: usize = 4096;
const ATTRIBUTES: &str = "ApproximateFirstReceiveTimestamp ApproximateReceiveCount AWSTraceHeader \
    DeadLetterQueueSourceArn MessageDeduplicationId MessageGroupId SenderId SentTimestamp SequenceNumber";

pub struct Filters(Vec<Pattern>);

enum Pattern {
    All(Vec<Pattern>),
    Any(Vec<Pattern>),
    /// A path with dots, and rules of which one must hold.
    Field(String, Vec<Rule>),
}

/// The values that are not arrays or objects, by their paths. An array's items share its path.
type Leaves<'v> = HashMap<String, Vec<&'v Value>>;

impl Filters {
    pub fn parse(patterns: &[String]) -> Result<Self, Rejected> {
        require!(
            patterns.len() <= MAX_FILTERS,
            "a mapping can have at most {MAX_FILTERS} filters"
        );
        let parse = |text: &String| {
            require!(
                text.len() <= MAX_PATTERN_BYTES,
                "it has over {MAX_PATTERN_BYTES} bytes"
            );
            let fields: Map<String, Value> =
                serde_json::from_str(text).map_err(Rejected::because)?;
            Pattern::of_object("", &fields)
        };
        let all = patterns.iter().map(parse).collect::<Result<_, _>>();
        all.map(Self)
            .map_err(|why| Rejected(format!("Invalid filter pattern definition: {why}")))
    }

    /// Whether the message should go to the function. A body that is JSON is matched as JSON.
    pub fn pass(&self, record: &Record) -> bool {
        if self.0.is_empty() {
            return true;
        }
        let (body, mut whole) = (
            &record.message.body,
            serde_json::to_value(record).unwrap_or_default(),
        );
        match serde_json::from_str(body) {
            Ok(parsed @ Value::Object(_)) => whole["body"] = parsed,
            // A message that fails to match is deleted, so JSON that is too deep to judge passes.
            Err(_) if check_json("", body.as_bytes()).is_ok() => return true,
            _ => {}
        }
        let mut leaves = Leaves::new();
        self.0.iter().for_each(|it| it.list_paths(&mut leaves));
        collect(&mut String::new(), &whole, &mut leaves);
        self.0.iter().any(|it| it.matches(&leaves))
    }
}

/// A pattern on a field that no record has would delete every message.
fn check_path(path: &str) -> Result<(), Rejected> {
    const TEXTS: &str = "messageId receiptHandle md5OfBody md5OfMessageAttributes eventSource eventSourceARN awsRegion";
    let is_one_of = |names: &str, name| names.split(' ').any(|it| it == name);
    match Vec::from_iter(path.split('.'))[..] {
        ["body", ..] => {}
        ["attributes", name] => require!(
            is_one_of(ATTRIBUTES, name),
            "a record has no attribute {name}; it may have {ATTRIBUTES}"
        ),
        ["messageAttributes", _, .., last]
            if is_one_of("stringValue binaryValue dataType", last) => {}
        ["messageAttributes", ..] => {
            let form = r#"{"messageAttributes": {NAME: {"stringValue": […]}}}"#;
            return Err(Rejected(format!(
                "a record has no value at {path}; write {form}"
            )));
        }
        _ => require!(
            is_one_of(TEXTS, path),
            r#"a record has no value at {path}; to look into the body, write {{"body": {{…}}}}"#
        ),
    }
    Ok(())
}

fn join(path: &str, key: &str) -> String {
    match path {
        "" => key.to_owned(),
        _ => format!("{path}.{key}"),
    }
}

/// Adds the leaves under `value` whose paths are already keys of `leaves`.
fn collect<'v>(path: &mut String, value: &'v Value, leaves: &mut Leaves<'v>) {
    match value {
        _ if path.len() > MAX_PATTERN_BYTES => {}
        Value::Array(items) => items.iter().for_each(|it| collect(path, it, leaves)),
        Value::Object(fields) => {
            let length = path.len();
            for (key, value) in fields {
                path.extend([if length == 0 { "" } else { "." }, key]);
                collect(path, value, leaves);
                path.truncate(length);
            }
        }
        leaf => leaves
            .get_mut(path.as_str())
            .into_iter()
            .for_each(|it| it.push(leaf)),
    }
}

impl Pattern {
    fn of_object(path: &str, fields: &Map<String, Value>) -> Result<Self, Rejected> {
        require!(!fields.is_empty(), "an object in it is empty");
        let part = |(key, value): (&String, &Value)| match value {
            Value::Object(inner) => Self::of_object(&join(path, key), inner),
            Value::Array(items) if items.is_empty() => {
                Err(Rejected(format!("the list of {key:?} is empty")))
            }
            Value::Array(choices) if key == "$or" => {
                let choice = |it: &Value| match it.as_object() {
                    Some(inner) => Self::of_object(path, inner),
                    None => Err(Rejected::because("$or takes a list of objects")),
                };
                choices
                    .iter()
                    .map(choice)
                    .collect::<Result<_, _>>()
                    .map(Self::Any)
            }
            Value::Array(rules) => {
                let rules = rules.iter().map(Rule::parse).collect::<Result<_, _>>()?;
                let path = join(path, key);
                check_path(&path).map(|()| Self::Field(path, rules))
            }
            _ => Err(Rejected(format!(
                "{key:?} must be an object or a list, as in [{value}]"
            ))),
        };
        fields
            .iter()
            .map(part)
            .collect::<Result<_, _>>()
            .map(Self::All)
    }

    fn list_paths(&self, leaves: &mut Leaves) {
        match self {
            Self::All(parts) | Self::Any(parts) => {
                parts.iter().for_each(|it| it.list_paths(leaves))
            }
            Self::Field(path, _) => drop(leaves.insert(path.clone(), Vec::new())),
        }
    }

    fn matches(&self, leaves: &Leaves) -> bool {
        match self {
            Self::All(parts) => parts.iter().all(|it| it.matches(leaves)),
            Self::Any(parts) => parts.iter().any(|it| it.matches(leaves)),
            Self::Field(path, rules) => {
                let values = leaves.get(path).map_or(&[][..], Vec::as_slice);
                rules.iter().any(|it| it.holds(values))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use fcfaas_aws::Message;
    use fcfaas_model::catalog::ResourceArn;

    use super::*;

    fn passes(pattern: &str, body: &str) -> bool {
        let queue = ResourceArn::of_queue("arn:aws:sqs:r:1:q").unwrap();
        let message = Message {
            body: body.into(),
            ..Message::default()
        };
        let filters = Filters::parse(&[format!(r#"{{"body": {pattern}}}"#)]).unwrap();
        filters.pass(&Record::of(&message, &queue))
    }

    #[test]
    fn each_operator_passes_one_value_and_stops_another() {
        for (rule, passing, stopped) in [
            (r#""a", "b""#, r#""b""#, r#""B""#),
            (r#""a""#, r#"["x", "a"]"#, "[]"),
            ("100", "1e2", r#""100""#),
            ("9007199254740993", "9007199254740993", "9007199254740992"),
            ("null", "null", r#""""#),
            ("true", "true", r#""true""#),
            (r#"{"prefix": "us-"}"#, r#""us-1""#, r#""eu-us-""#),
            (
                r#"{"prefix": {"equals-ignore-case": "É"}}"#,
                r#""éa""#,
                r#""ea""#,
            ),
            (r#"{"suffix": ".png"}"#, r#""a.png""#, r#""a.PNG""#),
            (r#"{"equals-ignore-case": "Ab"}"#, r#""aB""#, r#""abc""#),
            (r#"{"anything-but": ["a", 1]}"#, "2", "1"),
            (
                r#"{"anything-but": {"prefix": ["a", "b"]}}"#,
                r#""c""#,
                r#""bc""#,
            ),
            (r#"{"numeric": [">", 0, "<=", 5]}"#, "5", "0"),
            (r#"{"numeric": ["=", 5]}"#, "5.0", r#""5""#),
            (r#"{"exists": true}"#, "null", r#"{"inner": 1}"#),
            (
                r#"{"cidr": "10.0.0.0/24"}"#,
                r#""10.0.0.9""#,
                r#""10.0.1.9""#,
            ),
            (
                r#"{"wildcard": "a/*/*.png"}"#,
                r#""a/b/c.png.png""#,
                r#""a/c.png""#,
            ),
            (r#"{"wildcard": "a\\*"}"#, r#""a*""#, r#""ab""#),
            (r#"{"wildcard": "ab*ba"}"#, r#""abba""#, r#""aba""#),
        ] {
            let judge = |value| {
                passes(
                    &format!(r#"{{"k": [{rule}]}}"#),
                    &format!(r#"{{"k": {value}}}"#),
                )
            };
            assert!(judge(passing) && !judge(stopped), "{rule}");
        }
    }

    #[test]
    fn patterns_nest_and_combine() {
        let either = r#"{"a": [1], "$or": [{"b": {"c": [2]}}, {"d": [{"exists": false}]}]}"#;
        assert!(passes(either, r#"{"a": 1, "b": [{"c": 2}], "d": 0}"#));
        assert!(passes(either, r#"{"a": 1}"#));
        assert!(!passes(either, r#"{"a": 1, "d": 0}"#));
        assert!(!passes(r#"{"a": [{"anything-but": 1}]}"#, "{}"));
        assert!(passes(r#"[{"prefix": "pl"}]"#, "plain") && !passes(r#"{"a": [1]}"#, "plain"));
        assert!(passes(
            r#"{"a": [1]}"#,
            &format!("{}{}", "[".repeat(500), "]".repeat(500))
        ));
    }

    #[test]
    fn a_pattern_that_would_delete_everything_by_mistake_is_refused() {
        for pattern in [
            r#"{"kind": ["order"]}"#,
            r#"{"attributes": {"messageGroupId": ["a"]}}"#,
            r#"{"messageAttributes": {"kind": ["order"]}}"#,
            r#"{"$or": [{"body": ["a"]}, {"Body": ["a"]}]}"#,
            r#"{"body": {"kind": "order"}}"#,
            r#"{"body": {"kind": []}}"#,
            r#"{"body": {"kind": [{"prefx": "a"}]}}"#,
            r#"{"body": {"n": [{"numeric": [">", "1"]}]}}"#,
            "{}",
            "[]",
        ] {
            assert!(Filters::parse(&[pattern.into()]).is_err(), "{pattern}");
        }
    }
}
