//! The implementations of the intrinsic functions.

use std::collections::{HashMap, HashSet};
use std::fmt::Display;
use std::hash::RandomState;
use std::ops::RangeInclusive;

use base64::Engine as _;
use base64::engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig};

use super::format::format;
use crate::failure::Fault;
use crate::random::{Random, Seeded};
use crate::scope::SharedEnv;
use crate::value::{self, Number, Object, Value, ValueError};
use crate::{MAX_RANGE_ITEMS, hash, range};

const BASE64: GeneralPurpose = GeneralPurpose::new(
    &base64::alphabet::STANDARD,
    GeneralPurposeConfig::new()
        .with_decode_padding_mode(DecodePaddingMode::Indifferent)
        .with_decode_allow_trailing_bits(true),
);

type Run = fn(&Arguments<'_>) -> Result<Value, Fault>;

#[derive(Debug)]
pub struct Function {
    pub name: &'static str,
    pub arity: RangeInclusive<usize>,
    pub run: Run,
}

const fn function(name: &'static str, arity: RangeInclusive<usize>, run: Run) -> Function {
    Function { name, arity, run }
}

pub static FUNCTIONS: [Function; 18] = [
    function("States.Array", 0..=usize::MAX, array),
    function("States.ArrayContains", 2..=2, array_contains),
    function("States.ArrayGetItem", 2..=2, array_get_item),
    function("States.ArrayLength", 1..=1, array_length),
    function("States.ArrayPartition", 2..=2, array_partition),
    function("States.ArrayRange", 3..=3, array_range),
    function("States.ArrayUnique", 1..=1, array_unique),
    function("States.Base64Decode", 1..=1, base64_decode),
    function("States.Base64Encode", 1..=1, base64_encode),
    function("States.Format", 1..=usize::MAX, format),
    function("States.Hash", 2..=2, hash),
    function("States.JsonMerge", 3..=3, json_merge),
    function("States.JsonToString", 1..=1, json_to_string),
    function("States.MathAdd", 2..=2, math_add),
    function("States.MathRandom", 2..=3, math_random),
    function("States.StringSplit", 2..=2, string_split),
    function("States.StringToJson", 1..=1, string_to_json),
    function("States.UUID", 0..=0, uuid),
];

pub struct Arguments<'a> {
    pub function: &'static str,
    pub values: &'a [Value],
    pub env: &'a dyn SharedEnv,
}

impl<'a> Arguments<'a> {
    /// AWS documents `States.IntrinsicFailure` for this, but raises `States.Runtime`.
    pub fn invalid(&self, why: impl Display) -> Fault {
        Fault::runtime(format!("invalid arguments in {}: {why}", self.function))
    }

    fn any(&self, index: usize) -> &'a Value {
        self.values.get(index).unwrap_or(&Value::Null)
    }

    fn typed<T>(
        &self,
        index: usize,
        wanted: &str,
        get: impl FnOnce(&'a Value) -> Option<T>,
    ) -> Result<T, Fault> {
        let value = self.any(index).parsed()?;
        get(value).ok_or_else(|| {
            let (number, kind) = (index + 1, value.kind());
            self.invalid(format!("argument {number} must be {wanted}, but is {kind}"))
        })
    }

    pub fn string(&self, index: usize) -> Result<&'a str, Fault> {
        self.typed(index, "a string", Value::as_str)
    }

    fn array(&self, index: usize) -> Result<&'a [Value], Fault> {
        self.typed(index, "an array", Value::as_array)
    }

    fn object(&self, index: usize) -> Result<&'a Object, Fault> {
        self.typed(index, "an object", Value::as_object)
    }

    fn integer(&self, index: usize) -> Result<i64, Fault> {
        self.typed(index, "a 64-bit integer", |value| {
            value.as_number()?.rounded()
        })
    }
}

fn array(arguments: &Arguments<'_>) -> Result<Value, Fault> {
    Ok(Value::array(arguments.values.to_vec())?)
}

fn array_contains(arguments: &Arguments<'_>) -> Result<Value, Fault> {
    Ok(Value::Bool(arguments.any(1).is_among(arguments.array(0)?)?))
}

fn array_get_item(arguments: &Arguments<'_>) -> Result<Value, Fault> {
    let (items, index) = (arguments.array(0)?, arguments.integer(1)?);
    let item = usize::try_from(index).ok().and_then(|at| items.get(at));
    let missing = || format!("an array of {} items has no index {index}", items.len());
    item.cloned().ok_or_else(|| arguments.invalid(missing()))
}

fn array_length(arguments: &Arguments<'_>) -> Result<Value, Fault> {
    Ok(arguments.array(0)?.len().into())
}

fn array_partition(arguments: &Arguments<'_>) -> Result<Value, Fault> {
    let Ok(size @ 1..) = usize::try_from(arguments.integer(1)?) else {
        return Err(arguments.invalid("the size must be positive"));
    };
    let chunks = arguments.array(0)?.chunks(size);
    let parts = chunks.map(|chunk| Value::array(chunk.to_vec()));
    Ok(Value::try_array(parts)?)
}

fn array_range(arguments: &Arguments<'_>) -> Result<Value, Fault> {
    let first = arguments.integer(0)?;
    let last = arguments.integer(1)?;
    let step = arguments.integer(2)?;
    if step == 0 {
        return Err(arguments.invalid("the step must not be 0"));
    }
    let numbers = range::inclusive(first, last, step).take(MAX_RANGE_ITEMS + 1);
    let items: Vec<Value> = numbers.map(Value::from).collect();
    if items.len() > MAX_RANGE_ITEMS {
        return Err(arguments.invalid(format!("the range has more than {MAX_RANGE_ITEMS} items")));
    }
    Ok(Value::array(items)?)
}

fn array_unique(arguments: &Arguments<'_>) -> Result<Value, Fault> {
    let hasher = RandomState::new();
    let mut seen = HashMap::<u64, Vec<Value>>::new();
    let mut unique = Vec::new();
    for item in arguments.array(0)? {
        let alike = seen
            .entry(item.fingerprint(&hasher)?)
            .or_insert_with(|| Vec::with_capacity(1));
        if !item.is_among(alike)? {
            alike.push(item.clone());
            unique.push(item.clone());
        }
    }
    Ok(Value::array(unique)?)
}

fn base64_decode(arguments: &Arguments<'_>) -> Result<Value, Fault> {
    let text = arguments.string(0)?.replace(['\r', '\n'], "");
    let decoded = BASE64.decode(text);
    let bytes = decoded.map_err(|_| arguments.invalid("the text is not base64"))?;
    Ok(Value::string(&String::from_utf8_lossy(&bytes))?)
}

fn base64_encode(arguments: &Arguments<'_>) -> Result<Value, Fault> {
    Ok(Value::string(&BASE64.encode(arguments.string(0)?))?)
}

fn hash(arguments: &Arguments<'_>) -> Result<Value, Fault> {
    let algorithm = arguments.string(1)?;
    let digest = match arguments.any(0).parsed()? {
        Value::String(text) => hash::hex_digest(algorithm, text),
        other => hash::hex_digest(algorithm, &other.to_compact()?),
    };
    let digest = digest.map_err(|error| arguments.invalid(error))?;
    Ok(digest.as_str().into())
}

fn json_merge(arguments: &Arguments<'_>) -> Result<Value, Fault> {
    if arguments.typed(2, "false", Value::as_bool)? {
        let why = "only a shallow merge is supported, so argument 3 must be false";
        return Err(arguments.invalid(why));
    }
    Ok(arguments.object(0)?.with(arguments.object(1)?.members())?)
}

fn json_to_string(arguments: &Arguments<'_>) -> Result<Value, Fault> {
    Ok(Value::string(&arguments.any(0).to_compact()?)?)
}

fn math_add(arguments: &Arguments<'_>) -> Result<Value, Fault> {
    let sum = arguments.integer(0)?.checked_add(arguments.integer(1)?);
    sum.map(Value::from)
        .ok_or_else(|| arguments.invalid("the sum does not fit in 64 bits"))
}

fn math_random(arguments: &Arguments<'_>) -> Result<Value, Fault> {
    let (start, end) = (arguments.integer(0)?, arguments.integer(1)?);
    if start > end {
        return Err(arguments.invalid("the start must not be after the end"));
    }
    let offset = match arguments.values.len() {
        3 => Seeded::new(arguments.integer(2)?).below(start.abs_diff(end)),
        _ => Random::new(arguments.env).below(start.abs_diff(end)),
    };
    Ok(start.saturating_add_unsigned(offset).into())
}

fn string_split(arguments: &Arguments<'_>) -> Result<Value, Fault> {
    let delimiters: HashSet<char> = arguments.string(1)?.chars().collect();
    let parts = arguments.string(0)?.split(|c| delimiters.contains(&c));
    let parts = parts.filter(|part| !part.is_empty());
    Ok(Value::try_array(parts.map(Value::string))?)
}

fn string_to_json(arguments: &Arguments<'_>) -> Result<Value, Fault> {
    match arguments.string(0)?.trim_ascii() {
        "" => Ok(Value::Null),
        "-0" => Ok(Value::Number(Number::Integer(0))),
        text => value::read(text.as_bytes()).map_err(|error| match error {
            ValueError::Malformed { .. } => arguments.invalid(format!("the string is {error}")),
            limit => limit.into(),
        }),
    }
}

fn uuid(arguments: &Arguments<'_>) -> Result<Value, Fault> {
    Ok(Random::new(arguments.env).uuid().as_str().into())
}
