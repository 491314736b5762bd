//! Puts a ready body into the SDK's request, and keeps its raw response.

use std::collections::BTreeMap;
use std::error::Error;
use std::sync::Arc;

use aws_sdk_sqs::config::interceptors::{
    AfterDeserializationInterceptorContextRef, BeforeTransmitInterceptorContextMut,
};
use aws_sdk_sqs::config::{ConfigBag, Intercept, RuntimeComponents};
use parking_lot::Mutex;
use serde_json::{Value, json};

type Hooked = Result<(), Box<dyn Error + Send + Sync>>;

#[derive(Debug, Clone, Default)]
pub struct Exchange {
    /// If `None`, the SDK's own body is sent.
    request: Option<Arc<str>>,
    response: Arc<Mutex<Response>>,
}

#[derive(Debug, Default)]
struct Response {
    status: u16,
    headers: BTreeMap<String, String>,
    body: Value,
}

impl Exchange {
    pub fn sending(body: String) -> Self {
        Self {
            request: Some(body.into()),
            response: Arc::default(),
        }
    }

    /// The response's body if that is a JSON object, or else an empty object.
    pub fn body(&self) -> Value {
        let body = self.response.lock().body.take();
        if body.is_object() { body } else { json!({}) }
    }

    /// Adds what Step Functions tells of the HTTP response to the object `result`.
    pub fn with_metadata(&self, mut result: Value) -> Value {
        let Response {
            status, headers, ..
        } = &*self.response.lock();
        let lists = BTreeMap::from_iter(headers.iter().map(|(name, value)| (name, [value])));
        result["SdkHttpMetadata"] =
            json!({"AllHttpHeaders": lists, "HttpHeaders": headers, "HttpStatusCode": status});
        result["SdkResponseMetadata"] = json!({"RequestId": headers.get("x-amzn-requestid")});
        result
    }
}

impl Intercept for Exchange {
    fn name(&self) -> &'static str {
        "Exchange"
    }

    fn modify_before_retry_loop(
        &self,
        context: &mut BeforeTransmitInterceptorContextMut<'_>,
        _: &RuntimeComponents,
        _: &mut ConfigBag,
    ) -> Hooked {
        if let Some(body) = &self.request {
            let request = context.request_mut();
            (request.headers_mut()).insert("content-length", body.len().to_string());
            *request.body_mut() = (&**body).into();
        }
        Ok(())
    }

    fn read_after_deserialization(
        &self,
        context: &AfterDeserializationInterceptorContextRef<'_>,
        _: &RuntimeComponents,
        _: &mut ConfigBag,
    ) -> Hooked {
        let response = context.response();
        let headers = response.headers().iter();
        let body = serde_json::from_slice(response.body().bytes().unwrap_or_default());
        *self.response.lock() = Response {
            status: response.status().as_u16(),
            headers: headers
                .map(|(name, value)| (name.into(), value.into()))
                .collect(),
            body: body.unwrap_or_default(),
        };
        Ok(())
    }
}
