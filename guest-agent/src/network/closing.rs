//! Connections that outlive their descriptors, until their peers take what was sent.
//!
//! A later request could read their addresses in `/proc/net`, so a rewind waits for them.

use std::fs::File;
use std::io::{self, ErrorKind, Read, Seek};
use std::time::{Duration, Instant};

use fcfaas_protocol::network::INTERFACE;

use super::Forgetter;

const PATIENCE: Duration = Duration::from_secs(2);
/// `FIN_WAIT1`, `FIN_WAIT2`, `TIME_WAIT`, `LAST_ACK` and `CLOSING`.
const CLOSING_STATES: [&str; 5] = ["04", "05", "06", "09", "0B"];

pub(crate) struct ClosingConnections {
    devices: File,
    tables: Vec<File>,
    /// The interface's counters when there last were none.
    quiet_at: String,
    forgetter: Option<Forgetter>,
}

impl ClosingConnections {
    /// Watches the network namespace of this process.
    pub fn of(pid: u32, forgetter: Option<&Forgetter>) -> io::Result<Self> {
        let open = |name| File::open(format!("/proc/{pid}/net/{name}"));
        let mut tables = vec![open("tcp")?];
        match open("tcp6") {
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            table => tables.push(table?),
        }
        Ok(Self {
            devices: open("dev")?,
            tables,
            quiet_at: String::new(),
            forgetter: forgetter.map(Forgetter::try_clone).transpose()?,
        })
    }

    /// Waits until there are none. Returns false if one stays.
    pub fn wait_out(&mut self) -> io::Result<bool> {
        // Listing connections is slow, and without traffic there is no new one.
        if self.counters()? == self.quiet_at {
            return Ok(true);
        }
        self.forgetter.iter().try_for_each(Forgetter::forget)?;
        let started = Instant::now();
        while self.any()? {
            if started.elapsed() > PATIENCE {
                return Ok(false);
            }
            std::thread::sleep(started.elapsed() / 4);
        }
        self.quiet_at = self.counters()?;
        Ok(true)
    }

    fn counters(&self) -> io::Result<String> {
        let devices = reread(&self.devices)?;
        let own = devices.lines().find(|line| line.contains(INTERFACE));
        Ok(own.ok_or(ErrorKind::NotFound)?.to_owned())
    }

    fn any(&self) -> io::Result<bool> {
        for table in &self.tables {
            let table = reread(table)?;
            let mut states = table.lines().filter_map(|it| it.split_whitespace().nth(3));
            if states.any(|state| CLOSING_STATES.contains(&state)) {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

fn reread(mut file: &File) -> io::Result<String> {
    let mut text = String::with_capacity(4096);
    file.rewind()?;
    file.read_to_string(&mut text)?;
    Ok(text)
}
