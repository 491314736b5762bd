//! The recent output of each function.

use std::collections::VecDeque;
use std::sync::Arc;

use fcfaas_model::catalog::{Level, Logging, VersionId};
use fcfaas_protocol::Response;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::sync::watch;

/// Output kept for each function. Older lines are dropped.
const KEPT_BYTES: usize = 1 << 20;
/// A longer line is cut into several.
const MAX_LINE_BYTES: usize = 64 * 1024;
/// How much of the end of a request's output Lambda returns with the response.
const TAIL_BYTES: usize = 4096;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct LogLine {
    pub time: Timestamp,
    pub instance: String,
    /// `None` outside requests.
    pub request_id: Option<String>,
    pub text: String,
}

impl LogLine {
    /// One JSON object on each line.
    pub fn encode_all(lines: &[Self]) -> String {
        let encoded = lines
            .iter()
            .filter_map(|line| serde_json::to_string(line).ok());
        encoded.map(|line| line + "\n").collect()
    }

    fn held_bytes(&self) -> usize {
        const IDS_AND_FIELDS: usize = 160;
        IDS_AND_FIELDS + self.text.len()
    }
}

#[derive(Debug, Default)]
struct Ring {
    lines: VecDeque<LogLine>,
    bytes: usize,
    /// How many old lines have been dropped.
    dropped: usize,
}

/// One function's log. It outlives a redeploy.
#[derive(Debug, Clone, Default)]
pub struct FunctionLog(Arc<watch::Sender<Ring>>);

impl FunctionLog {
    pub fn writer(&self, instance: &str) -> LogWriter {
        LogWriter {
            log: self.clone(),
            instance: instance.to_owned(),
            request_id: None,
            partial: Vec::new(),
            tail: VecDeque::new(),
            logging: Logging::default(),
        }
    }

    pub fn reader(&self) -> LogReader {
        LogReader {
            ring: self.0.subscribe(),
            position: 0,
        }
    }

    pub fn is_same_as(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    pub fn push(&self, line: LogLine) {
        self.0.send_modify(|ring| {
            ring.bytes += line.held_bytes();
            ring.lines.push_back(line);
            while ring.bytes > KEPT_BYTES
                && let Some(oldest) = ring.lines.pop_front()
            {
                ring.bytes -= oldest.held_bytes();
                ring.dropped += 1;
            }
        });
    }
}

/// A position in a log. A reader does not keep the log alive.
#[derive(Debug)]
pub struct LogReader {
    ring: watch::Receiver<Ring>,
    position: usize,
}

impl LogReader {
    /// Returns the lines that this reader has not yet taken, and that the log still has.
    pub fn take(&mut self) -> Vec<LogLine> {
        let ring = self.ring.borrow_and_update();
        let seen = self.position.saturating_sub(ring.dropped);
        self.position = ring.dropped + ring.lines.len();
        ring.lines.range(seen..).cloned().collect()
    }

    /// How many lines were dropped before this reader could take them.
    pub fn missed(&self) -> usize {
        self.ring.borrow().dropped.saturating_sub(self.position)
    }

    /// Waits for more lines; `None` once the function is gone.
    pub async fn next(&mut self) -> Option<Vec<LogLine>> {
        self.ring.changed().await.ok()?;
        Some(self.take())
    }
}

/// Turns one instance's output into lines.
#[derive(Debug)]
pub struct LogWriter {
    log: FunctionLog,
    instance: String,
    request_id: Option<String>,
    partial: Vec<u8>,
    tail: VecDeque<u8>,
    pub logging: Logging,
}

impl LogWriter {
    /// A writer for the same instance and request, with its own buffer for unfinished lines.
    pub fn sibling(&self) -> Self {
        let mut sibling = self.log.writer(&self.instance);
        sibling.request_id.clone_from(&self.request_id);
        sibling
    }

    pub fn write(&mut self, output: &[u8]) {
        for line in output.split_inclusive(|&byte| byte == b'\n') {
            for piece in line.chunks(MAX_LINE_BYTES) {
                self.partial.extend(piece);
                if piece.ends_with(b"\n") || self.partial.len() >= MAX_LINE_BYTES {
                    self.end_line();
                }
            }
        }
    }

    pub fn start_request(&mut self, request_id: &str, version: VersionId) {
        self.leave_request();
        self.tail.clear();
        self.request_id = Some(request_id.to_owned());
        match self.logging.is_json() {
            true => self.record(
                "start",
                json!({"requestId": request_id, "version": version}),
            ),
            false => self.note(&format!("START RequestId: {request_id} Version: {version}")),
        }
    }

    /// Adds one of Lambda's system records, in the JSON format.
    fn record(&mut self, kind: &str, record: Value) {
        if self.logging.has_request_records() {
            let time = format!("{:.3}", Timestamp::now());
            let kind = format!("platform.{kind}");
            self.note(&json!({"time": time, "type": kind, "record": record}).to_string());
        }
    }

    pub fn report(&mut self, response: &Response, memory_mib: u32) {
        let (id, used) = (&response.request_id, response.max_memory_mib);
        let hundredths = response.duration.as_micros() / 10;
        let whole = hundredths / 100;
        let part = hundredths % 100;
        let billed = hundredths.div_ceil(100).max(1);
        if self.logging.is_json() {
            let metrics = json!({
                "durationMs": response.duration.as_secs_f64() * 1000.0,
                "billedDurationMs": u64::try_from(billed).unwrap_or(u64::MAX),
                "memorySizeMB": memory_mib,
                "maxMemoryUsedMB": used,
            });
            let status = if response.failed { "error" } else { "success" };
            let record = json!({"requestId": id, "metrics": metrics, "status": status});
            return self.record("report", record);
        }
        self.note(&format!("END RequestId: {id}"));
        self.note(&format!(
            "REPORT RequestId: {id}\tDuration: {whole}.{part:02} ms\tBilled Duration: {billed} ms\t\
             Memory Size: {memory_mib} MB\tMax Memory Used: {used} MB\t"
        ));
    }

    /// Stops attributing output to the current request.
    pub fn leave_request(&mut self) {
        self.end_line();
        self.request_id = None;
    }

    /// Adds a line of the host's own.
    pub fn note(&mut self, text: &str) {
        self.end_line();
        self.partial.extend(text.as_bytes());
        self.end_line();
    }

    /// The end of the output since the latest request began, or else since the instance started.
    pub fn tail(&mut self) -> Vec<u8> {
        self.end_line();
        self.tail.iter().copied().collect()
    }

    fn end_line(&mut self) {
        if self.partial.is_empty() {
            return;
        }
        let bytes = std::mem::take(&mut self.partial);
        let text = String::from_utf8_lossy(&bytes);
        let text = text.trim_end_matches(['\n', '\r']);
        if (self.logging.application_level()).is_some_and(|least| is_below(least, text)) {
            return;
        }
        self.tail
            .extend(&text.as_bytes()[text.len().saturating_sub(TAIL_BYTES)..]);
        self.tail.push_back(b'\n');
        self.tail
            .drain(..self.tail.len().saturating_sub(TAIL_BYTES));
        self.log.push(LogLine {
            time: Timestamp::now(),
            instance: self.instance.clone(),
            request_id: self.request_id.clone(),
            text: text.to_owned(),
        });
    }
}

/// Whether `line` is a JSON record whose level is below `least`.
fn is_below(least: Level, line: &str) -> bool {
    #[derive(Deserialize)]
    struct Record {
        level: String,
    }
    let level = serde_json::from_str(line)
        .and_then(|it: Record| serde_json::from_value::<Level>(it.level.to_uppercase().into()));
    level.is_ok_and(|level| level < least)
}

impl Drop for LogWriter {
    fn drop(&mut self) {
        self.end_line();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_unfinished_line_stays_with_its_request() {
        let log = FunctionLog::default();
        let mut writer = log.writer("i-1");
        writer.start_request("a", VersionId::Latest);
        writer.write(b"one\r\ntw");
        writer.write(b"o");
        writer.start_request("b", VersionId::Latest);
        let lines = log.reader().take();
        let seen: Vec<_> = lines[1..3]
            .iter()
            .map(|line| (line.request_id.as_deref(), line.text.as_str()))
            .collect();
        assert_eq!(seen, [(Some("a"), "one"), (Some("a"), "two")]);
        assert_eq!(writer.tail(), b"START RequestId: b Version: $LATEST\n");
    }

    #[test]
    fn a_flood_is_bounded_and_a_slow_reader_gets_the_newest() {
        let log = FunctionLog::default();
        let (mut writer, mut reader) = (log.writer("i-1"), log.reader());
        writer.write(b"first\n");
        assert_eq!(reader.take().len(), 1);
        writer.write(&vec![b'x'; 3 * KEPT_BYTES]);
        writer.write(&[b'\n'; 20_000]);
        writer.write(b"last\n");
        let lines = reader.take();
        assert!(lines.iter().map(LogLine::held_bytes).sum::<usize>() <= KEPT_BYTES);
        assert_eq!(lines.last().unwrap().text, "last");
        assert_eq!(writer.tail().len(), TAIL_BYTES);
        assert!(reader.take().is_empty());
    }
}
