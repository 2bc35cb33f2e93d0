//! One client's connection: HTTP/1 or HTTP/2, closed when it stalls or the gateway drains.

use std::cell::{Cell, RefCell};
use std::net::IpAddr;
use std::pin::{Pin, pin};
use std::rc::Rc;
use std::time::Duration;

use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use hyper_util::server::conn::auto;
use tokio::net::TcpStream;
use tokio::sync::{oneshot, watch};
use tokio::task::spawn_local;
use tokio::time::{Sleep, sleep, timeout};
use tower_layer::Layer;
use tower_service::Service;
use weirgate::gate::Gate;
use weirgate::tower::GateLayer;

use super::headers::Peer;
use super::proxy::Proxy;
use super::socket::{Side, Socket};
use super::upload::Upload;
use super::upstream::Upstream;
use super::{Origin, Settings};

/// The largest head of a request or response, and the most that a connection buffers each way.
pub(super) const MAX_HEAD: usize = 64 << 10;
/// How often, per client timeout, a connection is checked for progress.
const CHECKS: u32 = 4;
/// The time that a stalled connection gets to say goodbye.
const GOODBYE: Duration = Duration::from_millis(100);

/// What the connections of one thread share.
pub(super) struct Server {
    http: auto::Builder<LocalExecutor>,
    layer: GateLayer,
    pub(super) gate: Gate,
    pub(super) upstream: Rc<Upstream>,
    pub(super) settings: Settings,
}

impl Server {
    pub(super) fn new(gate: Gate, origin: Origin, settings: Settings) -> Self {
        let mut http = auto::Builder::new(LocalExecutor);
        // `Client::stalled` stands in for hyper's timer, which would be reset on every request.
        http.http1().header_read_timeout(None).max_buf_size(MAX_HEAD);
        http.http2().max_header_list_size(MAX_HEAD as u32);
        let layer = GateLayer::new(gate.clone()).headers(settings.headers);
        Self { http, layer, gate, upstream: Upstream::new(origin), settings }
    }

    pub(super) async fn serve(self: Rc<Self>, stream: TcpStream, peer: IpAddr, draining: watch::Receiver<()>) {
        let client = Rc::new(Client {
            server: Rc::clone(&self),
            peer: Peer::new(peer),
            spare_timer: Cell::new(None),
            excuses: Cell::new(0),
            quiet_checks: Cell::new(0),
        });
        let gated = RefCell::new(self.layer.layer(Proxy(Rc::clone(&client))).peer(peer));
        let waiting = Rc::clone(&client);
        let service = service_fn(move |request| {
            let excuse = Excuse::new(&waiting);
            // The proxy is always ready.
            let response = gated.borrow_mut().call(Upload::wrap(request, &waiting.server.settings));
            async move {
                let _excuse = excuse;
                response.await
            }
        });

        // A task of its own keeps the timer off the path of every request.
        let (mut close, closing) = oneshot::channel();
        let mut drain = draining.clone();
        spawn_local(async move {
            let grace = tokio::select! {
                () = close.closed() => return,
                () = client.stalled() => GOODBYE,
                _ = drain.changed() => Duration::MAX,
            };
            let _ = close.send(grace);
        });

        // A connection's errors are its client's doing, and hyper has answered those that it can.
        let mut connection = pin!(self.http.serve_connection(TokioIo::new(Socket::new(stream, Side::Client)), service));
        tokio::select! {
            biased;
            _ = connection.as_mut() => {}
            Ok(grace) = closing => {
                connection.as_mut().graceful_shutdown();
                let _ = timeout(grace, connection).await;
            }
        }
    }
}

/// What the requests of one connection share.
pub(super) struct Client {
    pub(super) server: Rc<Server>,
    pub(super) peer: Peer,
    /// Putting a timer back costs much less than setting a new one.
    pub(super) spare_timer: Cell<Option<Pin<Box<Sleep>>>>,
    excuses: Cell<usize>,
    quiet_checks: Cell<u32>,
}

impl Client {
    pub(super) fn progressed(&self) {
        self.quiet_checks.set(0);
    }

    /// Ends once the client has kept us waiting too long: idle, halfway through a head, or not
    /// reading its response.
    async fn stalled(&self) {
        while self.quiet_checks.get() <= CHECKS {
            sleep(self.server.settings.client_timeout / CHECKS).await;
            if self.excuses.get() == 0 {
                self.quiet_checks.update(|checks| checks + 1);
            }
        }
    }
}

/// While one lives, the client waits for us, so its silence is not held against it.
pub(super) struct Excuse(Rc<Client>);

impl Excuse {
    pub(super) fn new(client: &Rc<Client>) -> Self {
        client.excuses.update(|count| count + 1);
        client.progressed();
        Self(Rc::clone(client))
    }
}

impl Drop for Excuse {
    fn drop(&mut self) {
        self.0.excuses.update(|count| count - 1);
    }
}

/// Runs HTTP/2 streams on their connection's thread.
#[derive(Clone, Copy)]
pub(super) struct LocalExecutor;

impl<F: Future + 'static> hyper::rt::Executor<F> for LocalExecutor {
    fn execute(&self, future: F) {
        spawn_local(future);
    }
}
