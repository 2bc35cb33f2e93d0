//! The servers under test, each in a scratch folder and stopped when dropped.

use std::ffi::OsStr;
use std::fs;
use std::io::{BufRead, BufReader};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use tempfile::TempDir;

use crate::command::WEIRGATE;

/// A command confined to `cores`, such as `[0, 1]`, or free if there are none.
pub fn on_cores(cores: &[usize], program: impl AsRef<OsStr>) -> Command {
    if cores.is_empty() {
        return Command::new(program);
    }
    let list: Vec<_> = cores.iter().map(usize::to_string).collect();
    let mut command = Command::new("taskset");
    command.args(["-c", &list.join(",")]).arg(program);
    command
}

pub struct Server {
    pub address: SocketAddr,
    process: Child,
    _folder: TempDir,
}

impl Server {
    /// `weirgate serve` with its defaults, which give it a thread per core.
    pub fn weirgate(cores: &[usize], policy: &str, upstream: SocketAddr) -> Self {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join("policy.toml"), policy).unwrap();
        let mut process = on_cores(cores, &*WEIRGATE)
            .current_dir(&folder)
            .args(["serve", "policy.toml", "--listen", "127.0.0.1:0", "--upstream", &upstream.to_string()])
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        let line = BufReader::new(process.stdout.take().unwrap()).lines().next();
        let line = line.expect("weirgate did not start").unwrap();
        let address = line.strip_prefix("listening on http://").unwrap().parse().unwrap();
        Self { address, process, _folder: folder }
    }

    /// nginx with a worker per core, no logging, and connections that are never retired.
    pub fn nginx(cores: &[usize], http: &str, server: &str) -> Self {
        let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
        let folder = tempfile::tempdir().unwrap();
        let workers = cores.len();
        let config = format!(
            "daemon off; pid nginx.pid; error_log stderr crit; worker_processes {workers};
            events {{ worker_connections 4000; }}
            http {{
                access_log off; keepalive_requests 1000000000;
                client_body_temp_path tmp; proxy_temp_path tmp; fastcgi_temp_path tmp;
                uwsgi_temp_path tmp; scgi_temp_path tmp;
                {http}
                server {{ listen {address} reuseport; {server} }}
            }}"
        );
        fs::write(folder.path().join("nginx.conf"), config).unwrap();
        let mut command = on_cores(cores, "nginx");
        command.args(["-e", "stderr", "-c", "nginx.conf", "-p"]).arg(folder.path());
        let mut server = Self { address, process: command.spawn().unwrap(), _folder: folder };
        while TcpStream::connect(address).is_err() {
            assert!(server.process.try_wait().unwrap().is_none(), "nginx did not start");
            std::thread::sleep(Duration::from_millis(10));
        }
        server
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        // SIGKILL would orphan nginx's workers.
        let _ = Command::new("sh").args(["-c", &format!("kill {}", self.process.id())]).status();
        let _ = self.process.wait();
    }
}
