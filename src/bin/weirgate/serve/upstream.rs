//! One thread's connections to the upstream.

use std::cell::{Cell, RefCell};
use std::rc::{Rc, Weak};
use std::time::Duration;

use http::{Request, Response, Version};
use http_body::Body;
use hyper::body::Incoming;
use hyper::client::conn::{http1, http2};
use hyper_util::rt::TokioIo;
use tokio::net::TcpStream;
use tokio::sync::Mutex;
use tokio::task::spawn_local;
use tokio::time::{sleep, timeout};
use weirgate::{Bucket, Quota};

use super::connection::{LocalExecutor, MAX_HEAD};
use super::fault::Fault;
use super::socket::{Side, Socket};
use super::upload::Upload;
use super::{Origin, log};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// A connection unused from one sweep to the next is closed. Common servers close theirs after
/// two to five seconds, and we must be first: a POST that crosses a close cannot be sent again.
const SWEEP_EVERY: Duration = Duration::from_millis(900);

/// An HTTP/1 connection, which carries one request at a time.
pub(super) type Lease = http1::SendRequest<Upload>;

pub(super) struct Upstream {
    origin: Origin,
    /// A stack, so that the connections we can do without sink to the bottom.
    idle: RefCell<Vec<Lease>>,
    /// How many at the bottom have not been used since the last sweep.
    unused: Cell<usize>,
    /// gRPC calls share one HTTP/2 connection.
    shared: Mutex<Option<http2::SendRequest<Upload>>>,
    log_lines: Bucket,
}

impl Upstream {
    pub(super) fn new(origin: Origin) -> Rc<Self> {
        let upstream = Rc::new(Self {
            origin,
            idle: RefCell::default(),
            unused: Cell::new(0),
            shared: Mutex::default(),
            log_lines: Bucket::new(Quota::per_minute(12).burst(3)),
        });
        spawn_local(Self::sweep(Rc::downgrade(&upstream)));
        upstream
    }

    pub(super) fn origin(&self) -> &Origin {
        &self.origin
    }

    /// Logs the faults that are the upstream's, though not every one of a flood.
    pub(super) fn report(&self, fault: Fault) {
        let ours = matches!(fault, Fault::Unreachable(_) | Fault::BadResponse(_) | Fault::SlowUpstream);
        if ours && self.log_lines.check().is_ok() {
            log(format_args!("{}: {:#}", self.origin, anyhow::Error::new(fault)));
        }
    }

    /// Returns the response's head, and the connection to give back when its body has ended.
    pub(super) async fn send(
        &self,
        mut request: Request<Upload>,
    ) -> Result<(Response<Incoming>, Option<Lease>), Fault> {
        // The rarer paths are boxed, to keep the usual future small.
        if request.version() == Version::HTTP_2 {
            return Ok((Box::pin(self.send_http2(request)).await?, None));
        }
        // The upstream may have closed a pooled connection just now. Then the request gets one
        // more try, if it was never sent or is safe to repeat.
        if let Some(mut lease) = self.take() {
            let spare = repeatable(&request);
            match lease.try_send_request(request).await {
                Ok(response) => return Ok((response, Some(lease))),
                Err(mut failure) => {
                    request = failure.take_message().or(spare).ok_or_else(|| failure.into_error())?;
                }
            }
        }
        Box::pin(self.send_on_new_connection(request)).await
    }

    async fn send_on_new_connection(
        &self,
        request: Request<Upload>,
    ) -> Result<(Response<Incoming>, Option<Lease>), Fault> {
        let stream = self.connect().await?;
        let (mut lease, connection) = http1::Builder::new().max_buf_size(MAX_HEAD).handshake(stream).await?;
        spawn_local(connection);
        Ok((lease.send_request(request).await?, Some(lease)))
    }

    async fn send_http2(&self, request: Request<Upload>) -> Result<Response<Incoming>, Fault> {
        let mut shared = self.shared.lock().await;
        let mut sender = match shared.as_ref().filter(|sender| !sender.is_closed()) {
            Some(sender) => sender.clone(),
            None => {
                let (sender, connection) = http2::handshake(LocalExecutor, self.connect().await?).await?;
                spawn_local(connection);
                shared.insert(sender).clone()
            }
        };
        drop(shared);
        Ok(sender.send_request(request).await?)
    }

    async fn connect(&self) -> Result<TokioIo<Socket>, Fault> {
        let connecting = timeout(CONNECT_TIMEOUT, TcpStream::connect(self.origin.address()));
        let stream = connecting.await.map_err(|_| Fault::SlowUpstream)?.map_err(Fault::Unreachable)?;
        Ok(TokioIo::new(Socket::new(stream, Side::Upstream)))
    }

    fn take(&self) -> Option<Lease> {
        let mut idle = self.idle.borrow_mut();
        let lease = std::iter::from_fn(|| idle.pop()).find(Lease::is_ready);
        self.unused.update(|unused| unused.min(idle.len()));
        lease
    }

    pub(super) fn give_back(self: &Rc<Self>, mut lease: Lease) {
        if lease.is_ready() {
            self.idle.borrow_mut().push(lease);
        } else if !lease.is_closed() {
            // The response has ended before its request.
            let upstream = Rc::clone(self);
            spawn_local(async move {
                if let Ok(Ok(())) = timeout(SWEEP_EVERY, lease.ready()).await {
                    upstream.idle.borrow_mut().push(lease);
                }
            });
        }
    }

    async fn sweep(upstream: Weak<Self>) {
        loop {
            sleep(SWEEP_EVERY).await;
            let Some(upstream) = upstream.upgrade() else { return };
            let mut idle = upstream.idle.borrow_mut();
            idle.drain(..upstream.unused.get());
            upstream.unused.set(idle.len());
        }
    }
}

/// A copy of the request, if sending it twice does no harm.
fn repeatable(request: &Request<Upload>) -> Option<Request<Upload>> {
    (request.method().is_idempotent() && request.body().is_end_stream()).then(|| {
        let mut copy = Request::new(Upload::default());
        *copy.method_mut() = request.method().clone();
        *copy.uri_mut() = request.uri().clone();
        *copy.headers_mut() = request.headers().clone();
        copy
    })
}
