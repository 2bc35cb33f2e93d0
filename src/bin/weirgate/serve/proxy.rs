//! The service behind the gate: it sends a request upstream and returns the answer.

use std::convert::Infallible;
use std::future::ready;
use std::pin::{Pin, pin};
use std::rc::Rc;
use std::task::{Context, Poll};

use bytes::Bytes;
use http::header::TRANSFER_ENCODING;
use http::{HeaderValue, Request, Response, StatusCode, Version};
use http_body::Body;
use http_body_util::{Either, Full};
use tokio::time::{Instant, sleep};
use tower_service::Service;

use super::connection::Client;
use super::download::Download;
use super::fault::Fault;
use super::headers;
use super::upload::Upload;

/// The upstream's response, or ours about a fault.
type Reply = Response<Either<Download, Full<Bytes>>>;

#[derive(Clone)]
pub(super) struct Proxy(pub(super) Rc<Client>);

impl Service<Request<Upload>> for Proxy {
    type Response = Reply;
    type Error = Infallible;
    type Future = Pin<Box<dyn Future<Output = Result<Self::Response, Infallible>>>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, mut request: Request<Upload>) -> Self::Future {
        match prepare(&self.0, &mut request) {
            Ok(()) => Box::pin(forward(Rc::clone(&self.0), request)),
            Err(fault) => Box::pin(ready(Ok(fail(&self.0, fault)))),
        }
    }
}

async fn forward(client: Rc<Client>, request: Request<Upload>) -> Result<Reply, Infallible> {
    // The upstream's time counts from the last piece of the request that we had for it.
    let patience = client.server.settings.upstream_timeout;
    let progress = request.body().progress();
    let mut exchange = pin!(client.server.upstream.send(request));
    let mut timer = client.spare_timer.take().unwrap_or_else(|| Box::pin(sleep(patience)));
    timer.as_mut().reset(Instant::now() + patience);
    let outcome = loop {
        tokio::select! {
            biased;
            outcome = exchange.as_mut() => break outcome,
            () = timer.as_mut() => match progress.as_ref().map(|progress| progress.latest() + patience) {
                Some(later) if later > Instant::now() => timer.as_mut().reset(later),
                _ => break Err(Fault::SlowUpstream),
            },
        }
    };
    client.spare_timer.set(Some(timer));
    Ok(match outcome {
        // We never ask for an upgrade, and a tunnel would carry requests past the gate.
        Ok((response, _)) if response.status() == StatusCode::SWITCHING_PROTOCOLS => {
            fail(&client, Fault::BadResponse(None))
        }
        Ok((mut response, lease)) => {
            *response.version_mut() = Version::HTTP_11;
            headers::remove_hop_by_hop(response.headers_mut());
            response.map(|body| Either::Left(Download::new(body, lease, Rc::clone(&client))))
        }
        Err(fault) => fail(&client, fault),
    })
}

fn fail(client: &Client, fault: Fault) -> Reply {
    let response = fault.response();
    client.server.upstream.report(fault);
    response.map(|text| Either::Right(Full::new(text)))
}

fn prepare(client: &Client, request: &mut Request<Upload>) -> Result<(), Fault> {
    let server = &client.server;
    let length = request.body().size_hint().exact();
    if length.is_some_and(|length| length > server.settings.max_body) {
        return Err(Fault::LargeBody(server.settings.max_body));
    }
    request.extensions_mut().clear();
    headers::rewrite_request(request, &client.peer, &server.gate, server.upstream.origin())?;
    // Left to itself, hyper takes a GET of unknown length to have no body.
    if request.version() == Version::HTTP_11 && length.is_none() {
        request.headers_mut().insert(TRANSFER_ENCODING, HeaderValue::from_static("chunked"));
    }
    Ok(())
}
