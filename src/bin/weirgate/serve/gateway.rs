//! The threads. Each has a runtime and an upstream pool of its own, so a request stays on one core
//! and the threads share nothing but the gate.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::rc::Rc;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::{Builder, LocalOptions};
use tokio::sync::{mpsc, oneshot, watch};
use tokio::task::spawn_local;
use weirgate::gate::Gate;

use super::connection::Server;
use super::{Origin, Settings, log};

/// Accepted connections that may wait for one thread. Beyond that they wait in the kernel.
const HANDOFF_QUEUE: usize = 256;
/// The pause after a failed `accept`, which usually means that no file descriptor is left.
const ACCEPT_PAUSE: Duration = Duration::from_millis(250);
/// The most tasks that run before a thread looks for new events. tokio's 61 would break up the sockets' batches.
const BATCH: u32 = 512;

type Accepted = (std::net::TcpStream, IpAddr);

/// A running proxy. Dropping it stops accepting, and blocks until the requests in flight have
/// finished or the drain timeout has passed.
pub struct Gateway {
    stop: Option<oneshot::Sender<()>>,
    threads: Vec<JoinHandle<()>>,
}

impl Gateway {
    /// Serves `listener` on new threads.
    pub fn start(
        gate: Gate,
        listener: std::net::TcpListener,
        upstream: Origin,
        settings: Settings,
    ) -> io::Result<Self> {
        let mut threads = Vec::new();
        let mut workers = Vec::new();
        for _ in 0..settings.threads.get() {
            let (worker, accepted) = mpsc::channel(HANDOFF_QUEUE);
            let (gate, upstream) = (gate.clone(), upstream.clone());
            threads.push(spawn("weirgate-proxy", move || Ok(work(accepted, gate, upstream, settings)))?);
            workers.push(worker);
        }

        let (stop, stopped) = oneshot::channel();
        threads.push(spawn("weirgate-accept", move || {
            listener.set_nonblocking(true)?;
            let listener = TcpListener::from_std(listener)?;
            Ok(async move {
                tokio::select! {
                    () = deal(listener, workers) => {}
                    _ = stopped => {}
                }
            })
        })?);
        Ok(Self { stop: Some(stop), threads })
    }
}

impl Drop for Gateway {
    fn drop(&mut self) {
        // The acceptor ends and closes the workers' queues, which tells them to drain.
        self.stop = None;
        for thread in self.threads.drain(..) {
            // A thread that panicked has already said so.
            let _ = thread.join();
        }
    }
}

/// Runs the future that `set_up` makes on a new thread and runtime, and returns once it has begun.
fn spawn<F: Future>(name: &str, set_up: impl FnOnce() -> io::Result<F> + Send + 'static) -> io::Result<JoinHandle<()>> {
    let (report, started) = std::sync::mpsc::channel::<io::Result<()>>();
    let thread = thread::Builder::new().name(name.into()).spawn(move || {
        let run = || {
            let mut builder = Builder::new_current_thread();
            let runtime = builder.enable_all().event_interval(BATCH).build_local(LocalOptions::default())?;
            runtime.block_on(async {
                let job = set_up()?;
                let _ = report.send(Ok(()));
                io::Result::Ok(job.await)
            })?;
            // A name lookup that hangs must not hold up the exit.
            runtime.shutdown_background();
            Ok(())
        };
        if let Err(error) = run() {
            let _ = report.send(Err(error));
        }
    })?;
    started.recv().map_err(io::Error::other)??;
    Ok(thread)
}

/// The next connection, however many attempts it takes.
pub(super) async fn accept(listener: &TcpListener) -> (TcpStream, SocketAddr) {
    let mut has_complained = false;
    loop {
        match listener.accept().await {
            Ok(connection) => return connection,
            Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
            Err(error) => {
                if !std::mem::replace(&mut has_complained, true) {
                    log(format_args!("cannot accept a connection: {error}"));
                }
                tokio::time::sleep(ACCEPT_PAUSE).await;
            }
        }
    }
}

/// Hands connections to the workers in turn.
async fn deal(listener: TcpListener, workers: Vec<mpsc::Sender<Accepted>>) {
    for worker in workers.iter().cycle() {
        let (stream, peer) = accept(&listener).await;
        if let Ok(stream) = stream.into_std() {
            let _ = worker.send((stream, peer.ip().to_canonical())).await;
        }
    }
}

async fn work(mut accepted: mpsc::Receiver<Accepted>, gate: Gate, upstream: Origin, settings: Settings) {
    let server = Rc::new(Server::new(gate, upstream, settings));
    let draining = watch::Sender::new(());
    while let Some((stream, peer)) = accepted.recv().await {
        if let Ok(stream) = TcpStream::from_std(stream) {
            spawn_local(Rc::clone(&server).serve(stream, peer, draining.subscribe()));
        }
    }
    // Each connection holds its receiver until it has closed.
    draining.send_replace(());
    if tokio::time::timeout(settings.drain_timeout, draining.closed()).await.is_err() {
        log(format_args!("drain timeout: cut {} connection(s)", draining.receiver_count()));
    }
}
