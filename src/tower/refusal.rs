//! A denial as a response: problem JSON for HTTP, trailers-only for gRPC.

use std::cell::RefCell;

use bytes::Bytes;
use http::header::{CONTENT_TYPE, RETRY_AFTER};
use http::{HeaderMap, HeaderName, HeaderValue, Response, StatusCode};
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};

use super::GateLayer;
use super::headers::{number, text};
use super::recent::Recent;
use crate::gate::{Cause, Denial};

const PROBLEM_JSON: HeaderValue = HeaderValue::from_static("application/problem+json");
const GRPC_STATUS: HeaderName = HeaderName::from_static("grpc-status");
const GRPC_MESSAGE: HeaderName = HeaderName::from_static("grpc-message");
const GRPC_PUSHBACK: HeaderName = HeaderName::from_static("grpc-retry-pushback-ms");

/// Answers the request that had these `headers`, whose memory the response takes over.
pub(super) fn respond(denial: &Denial, mut headers: HeaderMap, layer: &GateLayer) -> Response<Bytes> {
    let is_grpc = |kind: &&HeaderValue| kind.as_bytes().starts_with(b"application/grpc");
    let grpc = headers.get(CONTENT_TYPE).filter(is_grpc).cloned();
    headers.clear();
    let retry_after = denial.retry_after_secs();
    if let Some(label) = &denial.label {
        layer.headers.write(label, 0, retry_after, &mut headers);
    }
    if let Some(content_type) = grpc {
        headers.insert(CONTENT_TYPE, content_type);
        write_grpc_status(denial, &mut headers);
        let mut response = Response::new(Bytes::new());
        *response.headers_mut() = headers;
        return response;
    }
    let mut response = problem(denial, retry_after, headers);
    if let Some(edit) = &layer.on_denial {
        edit(denial, &mut response);
    }
    response
}

/// An RFC 9457 response, with the problem types of the RateLimit draft.
#[inline]
pub(super) fn problem(denial: &Denial, retry_after: Option<u64>, mut headers: HeaderMap) -> Response<Bytes> {
    thread_local! {
        static BODIES: RefCell<Recent<Cause, Bytes>> = const { RefCell::new(Recent::new()) };
    }
    headers.insert(CONTENT_TYPE, PROBLEM_JSON);
    if let Some(seconds) = retry_after {
        headers.insert(RETRY_AFTER, number(seconds));
    }
    let body =
        BODIES.with_borrow_mut(|recent| recent.get_or(denial.limit(), denial.cause(), || problem_json(denial)).clone());
    let mut response = Response::new(body);
    *response.status_mut() = denial.status();
    *response.headers_mut() = headers;
    response
}

fn problem_json(denial: &Denial) -> Bytes {
    let status = denial.status();
    let kind = match status {
        StatusCode::TOO_MANY_REQUESTS => "https://iana.org/assignments/http-problem-types#quota-exceeded",
        StatusCode::SERVICE_UNAVAILABLE => "https://iana.org/assignments/http-problem-types#temporary-reduced-capacity",
        _ => "about:blank",
    };
    let problem = serde_json::json!({
        "type": kind,
        "title": status.canonical_reason(),
        "status": status.as_u16(),
        "violated-policies": [denial.limit()],
    });
    problem.to_string().into()
}

/// The fields that end a gRPC call before it starts.
pub(super) fn write_grpc_status(denial: &Denial, to: &mut HeaderMap) {
    const ESCAPED: &AsciiSet = &CONTROLS.add(b'%');
    const RESOURCE_EXHAUSTED: u64 = 8;
    const INTERNAL: u64 = 13;

    let our_fault = denial.status() == StatusCode::INTERNAL_SERVER_ERROR;
    to.insert(GRPC_STATUS, number(if our_fault { INTERNAL } else { RESOURCE_EXHAUSTED }));
    let message = utf8_percent_encode(&denial.to_string(), ESCAPED).to_string();
    to.insert(GRPC_MESSAGE, text(message.into()));
    if let Some(wait) = denial.retry_after() {
        // Clients read a signed 32-bit number.
        let millis = i32::try_from(wait.as_nanos().div_ceil(1_000_000)).unwrap_or(i32::MAX);
        to.insert(GRPC_PUSHBACK, millis.into());
    } else if denial.cause() == Cause::Never {
        // A negative pushback tells the client not to retry.
        to.insert(GRPC_PUSHBACK, HeaderValue::from_static("-1"));
    }
}
