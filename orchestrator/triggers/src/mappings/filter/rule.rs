//! One item of a pattern's list: a value, or an operator with its argument.

use std::cmp::Ordering;
use std::net::IpAddr;

use fcfaas_model::error::Rejected;
use ipnet::IpNet;
use serde_json::{Number, Value};

pub enum Rule {
    Equals(Value),
    Exists(bool),
    /// The string has these parts in order, with anything between them. The first part begins it and
    /// the last ends it. With the flag, the parts are in lower case and so is the string.
    Parts(Vec<String>, bool),
    /// Each bound has the orderings to it that are allowed.
    Numeric(Vec<(Number, &'static [Ordering])>),
    Within(IpNet),
    NoneOf(Vec<Rule>),
}

impl Rule {
    pub fn parse(item: &Value) -> Result<Self, Rejected> {
        Self::read(item).ok_or_else(|| Rejected(format!("{item} is no value or operator")))
    }

    fn read(item: &Value) -> Option<Self> {
        let Some((operator, argument)) = only_field(item) else {
            return Self::of_value(item);
        };
        match (operator, argument) {
            ("exists", Value::Bool(exists)) => Some(Self::Exists(*exists)),
            ("cidr", Value::String(block)) => block.parse().ok().map(Self::Within),
            ("numeric", Value::Array(words)) if matches!(words.len(), 2 | 4) => words
                .chunks(2)
                .map(bound)
                .collect::<Option<_>>()
                .map(Self::Numeric),
            ("anything-but", _) => {
                let rules = match only_field(argument) {
                    Some((inner, texts)) => each(texts, |it| Self::of_text(inner, it)),
                    None => each(argument, Self::of_value),
                };
                rules.map(Self::NoneOf)
            }
            _ => Self::of_text(operator, argument),
        }
    }

    fn of_value(value: &Value) -> Option<Self> {
        (!value.is_array() && !value.is_object()).then(|| Self::Equals(value.clone()))
    }

    fn of_text(operator: &str, argument: &Value) -> Option<Self> {
        let (text, ignores_case) = match (operator, only_field(argument)) {
            ("prefix" | "suffix", Some(("equals-ignore-case", text))) => (text.as_str()?, true),
            _ => (argument.as_str()?, operator == "equals-ignore-case"),
        };
        let text = if ignores_case {
            text.to_lowercase()
        } else {
            text.to_owned()
        };
        let parts = match operator {
            "equals-ignore-case" => vec![text],
            "prefix" => vec![text, String::new()],
            "suffix" => vec![String::new(), text],
            "wildcard" => split_at_stars(&text)?,
            _ => return None,
        };
        Some(Self::Parts(parts, ignores_case))
    }

    /// Whether the rule holds for a field that has these values.
    pub fn holds(&self, values: &[&Value]) -> bool {
        match self {
            Self::Exists(exists) => values.is_empty() != *exists,
            _ => values.iter().any(|it| self.admits(it)),
        }
    }

    fn admits(&self, value: &Value) -> bool {
        match (self, value) {
            (Self::Equals(Value::Number(own)), Value::Number(it)) => {
                compare(it, own) == Some(Ordering::Equal)
            }
            (Self::Equals(own), _) => own == value,
            (Self::Parts(parts, true), Value::String(text)) => {
                has_parts(&text.to_lowercase(), parts)
            }
            (Self::Parts(parts, false), Value::String(text)) => has_parts(text, parts),
            (Self::Numeric(bounds), Value::Number(number)) => {
                bounds.iter().all(|(bound, allowed)| {
                    compare(number, bound).is_some_and(|it| allowed.contains(&it))
                })
            }
            (Self::Within(block), Value::String(text)) => {
                text.parse::<IpAddr>().is_ok_and(|it| block.contains(&it))
            }
            (Self::NoneOf(rules), _) => !rules.iter().any(|it| it.admits(value)),
            _ => false,
        }
    }
}

fn only_field(value: &Value) -> Option<(&str, &Value)> {
    let (key, inner) = value
        .as_object()
        .filter(|it| it.len() == 1)?
        .iter()
        .next()?;
    Some((key, inner))
}

/// Reads one value, or each in a list that is not empty.
fn each(argument: &Value, read: impl Fn(&Value) -> Option<Rule>) -> Option<Vec<Rule>> {
    let items = argument
        .as_array()
        .map_or(std::slice::from_ref(argument), Vec::as_slice);
    items
        .iter()
        .map(read)
        .collect::<Option<Vec<_>>>()
        .filter(|it| !it.is_empty())
}

fn bound(words: &[Value]) -> Option<(Number, &'static [Ordering])> {
    use Ordering::{Equal, Greater, Less};
    let allowed: &[Ordering] = match words.first()?.as_str()? {
        "<" => &[Less],
        "<=" => &[Less, Equal],
        "=" => &[Equal],
        ">=" => &[Greater, Equal],
        ">" => &[Greater],
        _ => return None,
    };
    Some((words.get(1)?.as_number()?.clone(), allowed))
}

/// Whole numbers are compared exactly, as ids often have more digits than a float.
fn compare(number: &Number, other: &Number) -> Option<Ordering> {
    match number.as_i128().zip(other.as_i128()) {
        Some((number, other)) => Some(number.cmp(&other)),
        None => number.as_f64()?.partial_cmp(&other.as_f64()?),
    }
}

/// A backslash makes the star or backslash after it plain.
fn split_at_stars(pattern: &str) -> Option<Vec<String>> {
    let (mut parts, mut chars) = (vec![String::new()], pattern.chars());
    while let Some(next) = chars.next() {
        match next {
            '*' => parts.push(String::new()),
            '\\' => parts
                .last_mut()?
                .push(chars.next().filter(|it| matches!(it, '*' | '\\'))?),
            plain => parts.last_mut()?.push(plain),
        }
    }
    Some(parts)
}

fn has_parts(text: &str, parts: &[String]) -> bool {
    let [first, middle @ .., last] = parts else {
        return parts == [text];
    };
    let inner = text
        .strip_prefix(first)
        .and_then(|it| it.strip_suffix(last));
    let after = |rest, part: &String| Some(str::split_once(rest, part.as_str())?.1);
    inner.is_some_and(|it| middle.iter().try_fold(it, after).is_some())
}
