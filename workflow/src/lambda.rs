//! Lambda's `Invoke` as a task sees it: the request, the result and the errors.

use jiff::Timestamp;

use crate::failure::{Failure, Fault};
use crate::value::{self, Value, ValueError};
use crate::{Call, CallKind, MAX_CAUSE_BYTES, MAX_PAYLOAD_BYTES, Payload, Position};

pub const CALL_KINDS: [(&str, CallKind); 3] = [
    ("RequestResponse", CallKind::RequestResponse),
    ("Event", CallKind::Event),
    ("DryRun", CallKind::DryRun),
];

/// Lambda's size limits for an ARN with a qualifier, and for a client context in base64.
const MAX_FUNCTION_BYTES: usize = 320;
const MAX_PARAMETER_BYTES: usize = 4096;

/// Whether `text` has the form of a function's name or ARN. The function need not exist.
pub fn is_function(text: &str) -> bool {
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || "-_.:$/".contains(c);
    let has_shape = match text.strip_prefix("arn:") {
        Some(arn) => {
            matches!(arn.splitn(6, ':').collect::<Vec<_>>()[..], [_, "lambda", _, _, "function", name] if !name.is_empty())
        }
        None => text.starts_with(|c: char| c.is_ascii_alphanumeric() || "-_".contains(c)),
    };
    has_shape && text.len() <= MAX_FUNCTION_BYTES && text.chars().all(is_allowed)
}

pub fn qualified(function: &str, qualifier: Option<&str>) -> String {
    match qualifier {
        Some(qualifier) => format!("{function}:{qualifier}"),
        None => function.into(),
    }
}

/// The call that the arguments of `lambda:invoke` ask for.
pub fn call(arguments: &Value) -> Result<Call, Fault> {
    let request = arguments.parsed()?;
    let invalid = |name: &str, wanted: &str| {
        let cause = format!("the parameter {name} of lambda:invoke must be {wanted}");
        Fault::runtime(cause)
    };
    let text = |name: &str| match request.get(name).map(Value::parsed).transpose()? {
        None | Some(Value::Null) => Ok(None),
        Some(Value::String(text)) if text.len() <= MAX_PARAMETER_BYTES => Ok(Some(&**text)),
        Some(_) => Err(invalid(name, "a string of at most 4 KiB")),
    };
    let function = text("FunctionName")?.ok_or_else(|| invalid("FunctionName", "given"))?;
    let kind = match text("InvocationType")? {
        Some(name) => CALL_KINDS
            .iter()
            .find(|(known, _)| *known == name)
            .map(|(_, kind)| *kind),
        None => Some(CallKind::RequestResponse),
    };
    Ok(Call {
        function: qualified(function, text("Qualifier")?),
        kind: kind.ok_or_else(|| invalid("InvocationType", "RequestResponse, Event or DryRun"))?,
        position: Position::default(),
        client_context: text("ClientContext")?.map(String::from),
        payload: match request.get("Payload") {
            None | Some(Value::Null) => value::payload_of("{}")?,
            // AWS sends a string of JSON as that JSON. Raw text must stay unread, so it is exempt.
            Some(Value::String(text)) if value::validate(text.as_bytes()).is_ok() => {
                value::payload_of(text)?
            }
            Some(payload) => payload.to_payload()?,
        },
    })
}

/// A function's result. One that returns nothing gives null.
pub fn returned(payload: Payload, state: &str) -> Result<Value, ValueError> {
    if payload.is_empty() {
        Ok(Value::Null)
    } else {
        Value::raw(payload, Some(state))
    }
}

pub struct Response<'a> {
    pub kind: CallKind,
    pub payload: Payload,
    pub request_id: &'a str,
    pub version: &'a str,
    pub time: Timestamp,
}

impl Response<'_> {
    fn status(&self) -> Value {
        Value::from(match self.kind {
            CallKind::RequestResponse | CallKind::Service => 200_i64,
            CallKind::Event => 202,
            CallKind::DryRun => 204,
        })
    }

    /// The version that ran, if the function did.
    fn version(&self) -> Option<Value> {
        (self.kind == CallKind::RequestResponse).then(|| self.version.into())
    }

    /// The result of `aws-sdk:lambda:invoke`, which has the function's result as a string.
    pub fn sdk_result(self) -> Result<Value, ValueError> {
        if self.payload.len() > MAX_PAYLOAD_BYTES {
            return Err(ValueError::TooLarge);
        }
        let text = Value::string(&String::from_utf8_lossy(self.payload.bytes()))?;
        let version = self.version().map(|it| ("ExecutedVersion", it));
        let rest = [("Payload", text), ("StatusCode", self.status())];
        Value::record(version.into_iter().chain(rest))
    }

    /// The result of `lambda:invoke`, whose `Payload` is what `read` makes of the function's result.
    pub fn envelope(
        self,
        read: impl FnOnce(Payload) -> Result<Value, ValueError>,
    ) -> Result<Value, ValueError> {
        let (status, version) = (self.status(), self.version());
        let request_id = Value::from(self.request_id);
        let length = self.payload.len().to_string();
        let date = self.time.strftime("%a, %d %b %Y %H:%M:%S GMT").to_string();
        let mut headers = vec![
            ("Content-Length", length.as_str().into()),
            ("Content-Type", "application/json".into()),
            ("Date", date.as_str().into()),
            ("x-amzn-RequestId", request_id.clone()),
        ];
        headers.extend(version.clone().map(|it| ("X-Amz-Executed-Version", it)));
        let payload = match version {
            Some(_) => read(self.payload)?,
            None => "".into(),
        };
        let rest = [
            ("Payload", payload),
            ("SdkHttpMetadata", http_metadata(headers, status.clone())?),
            (
                "SdkResponseMetadata",
                Value::record([("RequestId", request_id)])?,
            ),
            ("StatusCode", status),
        ];
        let version = version.map(|it| ("ExecutedVersion", it));
        Value::record(version.into_iter().chain(rest))
    }
}

fn http_metadata(headers: Vec<(&str, Value)>, status: Value) -> Result<Value, ValueError> {
    let lists = headers
        .iter()
        .map(|(name, value)| Ok((*name, Value::array(vec![value.clone()])?)));
    let lists = lists.collect::<Result<Vec<_>, _>>()?;
    Value::record([
        ("AllHttpHeaders", Value::record(lists)?),
        ("HttpHeaders", Value::record(headers)?),
        ("HttpStatusCode", status),
    ])
}

/// The failure for Lambda's error JSON.
pub fn raised(error: &[u8]) -> Failure {
    let parsed = value::read(error).unwrap_or(Value::Null);
    let name = parsed.get("errorType").and_then(Value::as_str);
    let name = name.filter(|name| !name.is_empty());
    let cause = String::from_utf8_lossy(&error[..error.len().min(MAX_CAUSE_BYTES)]);
    Failure::new(Some(name.unwrap_or("Lambda.Unknown")), Some(&cause))
}

pub fn refused(exception: &str, message: &str) -> Failure {
    Failure::new(Some(&format!("Lambda.{exception}")), Some(message))
}
