//! The refusal for clients of AWS's query protocol, such as CloudFormation's. They can read only XML.

use axum::extract::Request;
use axum::http::{Method, StatusCode, header};
use axum::response::{IntoResponse, Response};

use super::extract::header_text;

const REFUSAL: &str = "\
<ErrorResponse><Error><Type>Sender</Type><Code>UnsupportedOperationException</Code><Message>\
fcfaas does not serve CloudFormation, which SAM, the CDK and the Serverless Framework deploy through, \
nor IAM, STS or SNS. Deploy with OpenTofu, Terraform, `aws lambda` or `fcfaas deploy`; after \
`sam build`, give it the function's folder in .aws-sam/build\
</Message></Error></ErrorResponse>";

pub(super) fn is_call(request: &Request) -> bool {
    let content_type = header_text(request.headers(), "content-type");
    request.method() == Method::POST
        && request.uri().path() == "/"
        && content_type.is_some_and(|it| it.starts_with("application/x-www-form-urlencoded"))
}

/// It reveals nothing of the host, so it needs no key.
pub(super) fn refusal() -> Response {
    let kind = [(header::CONTENT_TYPE, "text/xml")];
    (StatusCode::BAD_REQUEST, kind, REFUSAL).into_response()
}
