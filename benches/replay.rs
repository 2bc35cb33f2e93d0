//! Times the `weirgate replay` command on generated traces.
//!
//!     cargo bench --features cli --bench replay [-- [ROWS] [CASE]]

#[path = "common/command.rs"]
mod command;

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Instant;

use jiff::Timestamp;

const START_NANOS: u64 = 1_767_225_600_000_000_000;
const MEAN_GAP_NANOS: u64 = 100_000;

#[derive(Clone, Copy, PartialEq)]
enum Format {
    Seconds,
    Dates,
    /// Dates, with plan, address, method and path.
    Http,
    Log,
}

/// The format, the number of tenants, and the most that a row is out of order, in nanoseconds.
type Shape = (Format, u32, u64);

const RATE: &str = "--rate 1/s --burst 5";
const POLICY: &str = "--policy examples/policy.toml";
const CASES: [(&str, Shape, &str); 9] = [
    ("seconds", (Format::Seconds, 10_000, 0), RATE),
    ("seconds-decisions", (Format::Seconds, 10_000, 0), "--rate 1/s --burst 5 --decisions"),
    ("seconds-waits", (Format::Seconds, 10_000, 0), "--rate 1/s --max-wait 5s"),
    ("million-tenants", (Format::Seconds, 1_000_000, 0), RATE),
    ("shuffled", (Format::Seconds, 10_000, 3_600_000_000_000), RATE),
    ("dates", (Format::Dates, 10_000, 0), RATE),
    ("csv-policy", (Format::Http, 10_000, 0), POLICY),
    ("log", (Format::Log, 10_000, 500_000_000), RATE),
    ("log-policy", (Format::Log, 10_000, 500_000_000), POLICY),
];

fn main() -> io::Result<()> {
    let args: Vec<_> = std::env::args().skip(1).filter(|arg| arg != "--bench").collect();
    let rows = args.iter().find_map(|arg| arg.parse().ok()).unwrap_or(10_000_000);
    let only = args.iter().find(|arg| arg.parse::<u64>().is_err());
    let file = tempfile::NamedTempFile::new_in(env!("CARGO_TARGET_TMPDIR"))?;

    println!("{rows} rows\n{:<18} {:>6} {:>8} {:>7}", "case", "MB", "seconds", "ns/row");
    let mut written = None;
    for (name, shape, options) in CASES {
        if only.is_some_and(|only| !name.contains(only)) {
            continue;
        }
        if written.replace(shape) != Some(shape) {
            generate(file.path(), shape, rows)?;
        }
        let mut weirgate = Command::new(&*command::WEIRGATE);
        let start = Instant::now();
        let status = weirgate.arg("replay").arg(file.path()).args(options.split(' ')).stdout(Stdio::null()).status()?;
        let seconds = start.elapsed().as_secs_f64();
        assert!(status.success(), "{name} failed");
        let megabytes = fs::metadata(file.path())?.len() / 1_000_000;
        println!("{name:<18} {megabytes:>6} {seconds:>8.2} {:>7.0}", seconds * 1e9 / rows as f64);
    }
    Ok(())
}

fn generate(path: &Path, (format, tenants, disorder): Shape, rows: u64) -> io::Result<()> {
    let mut out = BufWriter::with_capacity(1 << 20, File::create(path)?);
    let mut rng = fastrand::Rng::with_seed(1);
    match format {
        Format::Seconds | Format::Dates => writeln!(out, "time,key,cost")?,
        Format::Http => writeln!(out, "time,key,plan,ip,method,path")?,
        Format::Log => {}
    }
    let mut now = START_NANOS;
    for _ in 0..rows {
        now += rng.u64(..2 * MEAN_GAP_NANOS);
        let nanos = now + rng.u64(..=disorder);
        let date = Timestamp::from_nanosecond(nanos.into()).map_err(io::Error::other)?;
        // Squaring makes a few tenants busy and most of them quiet.
        let tenant = (rng.f64().powi(2) * f64::from(tenants)) as u32;
        let ip = std::net::Ipv4Addr::from(0x0a00_0000 + tenant);
        let (cost, item) = (rng.u8(1..4), rng.u16(..5000));
        match format {
            Format::Seconds => {
                let (seconds, fraction) = (date.as_second(), date.subsec_nanosecond());
                writeln!(out, "{seconds}.{fraction:09},tenant-{tenant},{cost}")
            }
            Format::Dates => writeln!(out, "{date:.6},tenant-{tenant},{cost}"),
            Format::Http => writeln!(out, "{date:.6},tenant-{tenant},free,{ip},GET,/v1/items/{item}"),
            Format::Log => writeln!(
                out,
                r#"{ip} - - [{} +0000] "GET /v1/items/{item}?page={cost} HTTP/1.1" 200 512 "-" "curl/8.5.0""#,
                date.strftime("%d/%b/%Y:%T")
            ),
        }?;
    }
    // Else the kernel would still be writing the file while the command is timed.
    out.into_inner()?.sync_all()
}
