//! Refusals for the clients of AWS that can read only XML: those of its query protocol, such as
//! CloudFormation's, and those of S3, which `sam deploy --s3-bucket` calls first.

use axum::extract::Request;
use axum::http::{Method, StatusCode, header};
use axum::response::{IntoResponse, Response};

use super::extract::header_text;

const CODE: &str = "<Code>UnsupportedOperationException</Code>";
const ADVICE: &str = "Deploy with OpenTofu, Terraform, `aws lambda` or `fcfaas deploy`; after \
`sam build`, give it the function's folder in .aws-sam/build";
const THROUGH_CLOUDFORMATION: &str =
    "CloudFormation, which SAM, the CDK and the Serverless Framework deploy through";

/// `None` for any other client. A refusal reveals nothing of the host, so it needs no key.
pub(super) fn refusal(request: &Request) -> Option<Response> {
    let header = |name| header_text(request.headers(), name).unwrap_or_default();
    let is_query = request.method() == Method::POST
        && request.uri().path() == "/"
        && header(header::CONTENT_TYPE).starts_with("application/x-www-form-urlencoded");
    let xml = if is_query {
        format!(
            "<ErrorResponse><Error><Type>Sender</Type>{CODE}<Message>fcfaas does not serve \
             {THROUGH_CLOUDFORMATION}, nor IAM, STS or SNS. {ADVICE}</Message></Error></ErrorResponse>"
        )
    } else if header(header::AUTHORIZATION).contains("/s3/aws4_request") {
        format!(
            "<Error>{CODE}<Message>fcfaas does not serve S3; give the client your S3 server's \
             endpoint. Nor does it serve {THROUGH_CLOUDFORMATION}. {ADVICE}</Message></Error>"
        )
    } else {
        return None;
    };
    let kind = [(header::CONTENT_TYPE, "text/xml")];
    Some((StatusCode::BAD_REQUEST, kind, xml).into_response())
}
