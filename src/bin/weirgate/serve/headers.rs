//! What changes in a message's head as it passes through.

use std::net::IpAddr;

use http::header::{CONTENT_LENGTH, CONTENT_TYPE, COOKIE, HOST, TE, TRANSFER_ENCODING};
use http::uri::{Authority, PathAndQuery, Scheme};
use http::{HeaderMap, HeaderName, HeaderValue, Method, Request, Uri, Version};
use smallvec::SmallVec;
use weirgate::gate::Gate;

use super::Origin;
use super::connection::MAX_HEAD;
use super::fault::Fault;

const X_FORWARDED_FOR: HeaderName = HeaderName::from_static("x-forwarded-for");
const X_FORWARDED_PROTO: HeaderName = HeaderName::from_static("x-forwarded-proto");
const HTTP: HeaderValue = HeaderValue::from_static("http");

type Names = SmallVec<[HeaderName; 4]>;

/// The other end of a client's socket.
pub(super) struct Peer {
    address: IpAddr,
    text: HeaderValue,
}

impl Peer {
    pub(super) fn new(address: IpAddr) -> Self {
        Self { address, text: address.to_string().try_into().expect("an address is ASCII") }
    }
}

/// Turns a client's request head into the upstream's: HTTP/2 for gRPC, and otherwise HTTP/1.1.
pub(super) fn rewrite_request<B>(
    request: &mut Request<B>,
    peer: &Peer,
    gate: &Gate,
    origin: &Origin,
) -> Result<(), Fault> {
    if request.method() == Method::CONNECT {
        return Err(Fault::Unsupported("CONNECT"));
    }
    let version = request.version();
    let headers = request.headers_mut();
    let (mut size, mut wants_trailers) = (0, false);
    for (name, value) in &*headers {
        size += name.as_str().len() + value.len();
        if name == TRANSFER_ENCODING && !value.as_bytes().eq_ignore_ascii_case(b"chunked") {
            return Err(Fault::Unsupported("a transfer coding other than chunked"));
        }
        wants_trailers |= name == TE && tokens(value).any(|coding| coding.eq_ignore_ascii_case(b"trailers"));
    }
    // hyper bounds its buffer, but accepts a somewhat larger head that arrives in one read.
    if size > MAX_HEAD {
        return Err(Fault::LargeHead);
    }
    remove_hop_by_hop(headers);
    if wants_trailers {
        headers.insert(TE, HeaderValue::from_static("trailers"));
    }
    record_peer(headers, peer, gate);

    let is_grpc = |kind: &HeaderValue| kind.as_bytes().starts_with(b"application/grpc");
    if version == Version::HTTP_2 {
        if headers.get(CONTENT_TYPE).is_some_and(is_grpc) {
            return address_for_http2(request, origin);
        }
        // HTTP/2 may split the cookies into several fields, and HTTP/1 may not.
        if let Some(cookies) = join(headers.get_all(COOKIE), b"; ") {
            headers.insert(COOKIE, cookies);
        }
    }
    address_for_http1(request, origin)
}

fn address_for_http1<B>(request: &mut Request<B>, origin: &Origin) -> Result<(), Fault> {
    let host = |authority: &Authority| authority.as_str().try_into().map_err(|_| Fault::BadTarget);
    *request.version_mut() = Version::HTTP_11;
    if let Some(authority) = request.uri().authority() {
        let host = host(authority)?;
        request.headers_mut().insert(HOST, host);
        *request.uri_mut() = path(request.uri())?.into();
        return Ok(());
    }
    match request.headers().get_all(HOST).iter().count() {
        0 => drop(request.headers_mut().insert(HOST, host(&origin.0)?)),
        1 => {}
        _ => return Err(Fault::BadTarget),
    }
    Ok(())
}

fn address_for_http2<B>(request: &mut Request<B>, origin: &Origin) -> Result<(), Fault> {
    let authority = request.uri().authority().unwrap_or(&origin.0).clone();
    let uri = Uri::builder().scheme(Scheme::HTTP).authority(authority);
    *request.uri_mut() = uri.path_and_query(path(request.uri())?).build().map_err(|_| Fault::BadTarget)?;
    Ok(())
}

fn path(uri: &Uri) -> Result<PathAndQuery, Fault> {
    uri.path_and_query().cloned().ok_or(Fault::BadTarget)
}

/// Adds the peer to the forwarding headers. The upstream trusts us, so whatever an untrusted peer
/// claims about the client goes no further.
fn record_peer(headers: &mut HeaderMap, peer: &Peer, gate: &Gate) {
    let mut hops = None;
    if gate.trusts(peer.address) {
        hops = join(headers.get_all(X_FORWARDED_FOR).iter().chain([&peer.text]), b", ");
    } else {
        let identity = gate.identity_header();
        let is_claim = |name: &str| {
            name.get(..12).is_some_and(|start| alike(start, "x-forwarded-"))
                || alike(name, "forwarded")
                || alike(name, "x-real-ip")
                || identity.as_ref().is_some_and(|identity| alike(name, identity.as_str()))
        };
        let mut claims = Names::new();
        headers.keys().filter(|name| is_claim(name.as_str())).for_each(|name| claims.push(name.clone()));
        remove(headers, &claims);
    }
    headers.insert(X_FORWARDED_FOR, hops.unwrap_or_else(|| peer.text.clone()));
    headers.entry(X_FORWARDED_PROTO).or_insert(HTTP);
}

/// Whether two names are one to a CGI or WSGI server, which cannot tell `_` from `-`.
fn alike(a: &str, b: &str) -> bool {
    let plain = |byte| if byte == b'_' { b'-' } else { byte };
    a.len() == b.len() && a.bytes().map(plain).eq(b.bytes().map(plain))
}

/// Removes the fields that concern one connection only (RFC 9110, section 7.6.1).
pub(super) fn remove_hop_by_hop(headers: &mut HeaderMap) {
    let mut unwanted = Names::new();
    for (name, value) in &*headers {
        match name.as_str() {
            "connection" if value == "keep-alive" => {}
            "connection" => {
                let named = tokens(value).filter_map(|token| str::from_utf8(token).ok());
                unwanted.extend(named.filter(|name| headers.contains_key(*name)).filter_map(|name| name.parse().ok()));
            }
            // Both at once is how requests are smuggled. hyper frames each hop anew from the body itself.
            "transfer-encoding" => unwanted.push(CONTENT_LENGTH),
            // hyper answers it when the body is first read.
            "expect" => {}
            "keep-alive" | "proxy-authenticate" | "proxy-authorization" | "proxy-connection" | "te" | "upgrade" => {}
            _ => continue,
        }
        unwanted.push(name.clone());
    }
    remove(headers, &unwanted);
}

fn remove(headers: &mut HeaderMap, names: &[HeaderName]) {
    for name in names {
        headers.remove(name);
    }
}

/// The items of a comma-separated field.
fn tokens(value: &HeaderValue) -> impl Iterator<Item = &[u8]> {
    value.as_bytes().split(|&byte| byte == b',').map(<[u8]>::trim_ascii)
}

/// The values as one, if there are several.
fn join<'a>(values: impl IntoIterator<Item = &'a HeaderValue>, separator: &[u8]) -> Option<HeaderValue> {
    let mut values = values.into_iter().map(HeaderValue::as_bytes);
    let (first, second) = (values.next()?, values.next()?);
    let all: Vec<_> = [first, second].into_iter().chain(values).collect();
    all.join(separator).try_into().ok()
}
