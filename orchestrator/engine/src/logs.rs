//! The recent output of each function.

use std::borrow::Cow;
use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use fcfaas_model::catalog::{Level, Logging, VersionId};
use fcfaas_protocol::Response;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::sync::watch;

/// Output kept in memory for each function, until it is in a file. Older lines are dropped.
const KEPT_BYTES: usize = 1 << 20;
/// Output is split into batches of about this size, each of which fits in what is kept.
const BATCH_BYTES: usize = 4096;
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
}

/// Lines of one request that arrived together. A flood then costs little for each line.
#[derive(Debug)]
struct Batch {
    /// Its text has a newline between each two lines.
    lines: LogLine,
    count: usize,
}

impl Batch {
    /// The memory that the lines take once a reader has split them.
    fn held_bytes(&self) -> usize {
        const IDS_AND_FIELDS: usize = 160;
        IDS_AND_FIELDS * self.count + self.lines.text.len()
    }

    fn split(&self) -> impl Iterator<Item = LogLine> {
        let LogLine {
            time,
            instance,
            request_id,
            text,
        } = &self.lines;
        text.split('\n').map(|line| LogLine {
            time: *time,
            instance: instance.clone(),
            request_id: request_id.clone(),
            text: line.trim_end_matches('\r').to_owned(),
        })
    }
}

#[derive(Default)]
struct Ring {
    batches: VecDeque<Batch>,
    bytes: usize,
    /// How many old lines have been dropped.
    dropped: usize,
    on_next_line: Option<Box<dyn FnOnce() + Send + Sync>>,
}

impl Ring {
    fn drop_oldest_while(&mut self, holds: impl Fn(&Self) -> bool) {
        while holds(self)
            && let Some(oldest) = self.batches.pop_front()
        {
            self.bytes -= oldest.held_bytes();
            self.dropped += oldest.count;
        }
    }
}

/// One function's log. It outlives a redeploy.
#[derive(Clone, Default)]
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

    /// `lines` may have several lines in its text.
    pub fn push(&self, lines: LogLine) {
        let count = 1 + lines.text.bytes().filter(|&byte| byte == b'\n').count();
        let batch = Batch { lines, count };
        self.0.send_modify(|ring| {
            ring.bytes += batch.held_bytes();
            ring.batches.push_back(batch);
            ring.drop_oldest_while(|ring| ring.bytes > KEPT_BYTES);
            ring.on_next_line
                .take()
                .into_iter()
                .for_each(|notify| notify());
        });
    }

    /// Calls `notify` once, when the next line is added.
    pub fn on_next_line(&self, notify: impl FnOnce() + Send + Sync + 'static) {
        self.edit_quietly(|ring| ring.on_next_line = Some(Box::new(notify)));
    }

    /// Frees the lines that `reader` has taken, unless another reader may still want them.
    pub fn forget_taken(&self, reader: &LogReader) {
        if self.0.receiver_count() == 1 {
            self.edit_quietly(|ring| {
                ring.drop_oldest_while(|ring| ring.dropped < reader.position);
                ring.batches.shrink_to_fit();
            });
        }
    }

    fn edit_quietly(&self, edit: impl FnOnce(&mut Ring)) {
        self.0.send_if_modified(|ring| {
            edit(ring);
            false
        });
    }
}

/// A position in a log. A reader does not keep the log alive.
pub struct LogReader {
    ring: watch::Receiver<Ring>,
    /// The number of the next line. It is never inside a batch.
    pub position: usize,
}

impl LogReader {
    /// Returns the lines that this reader has not yet taken, and that the log still has.
    pub fn take(&mut self) -> Vec<LogLine> {
        let mut unseen = Vec::new();
        {
            let ring = self.ring.borrow_and_update();
            let mut number = ring.dropped;
            for Batch { lines, count } in &ring.batches {
                let copy = || Batch {
                    lines: lines.clone(),
                    count: *count,
                };
                unseen.extend((number >= self.position).then(copy));
                number += count;
            }
            self.position = number;
        }
        // Split only now, as writers wait while the ring is borrowed.
        unseen.iter().flat_map(Batch::split).collect()
    }

    /// How many lines were dropped before this reader could take them.
    pub fn missed(&self) -> usize {
        self.ring.borrow().dropped.saturating_sub(self.position)
    }

    /// Waits for more lines. False once the function is gone.
    pub async fn has_more(&mut self) -> bool {
        self.ring.changed().await.is_ok()
    }
}

/// Turns one instance's output into lines.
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
        for piece in output.chunks(BATCH_BYTES) {
            let end = piece
                .iter()
                .rposition(|&byte| byte == b'\n')
                .map(|it| it + 1);
            let (whole, rest) = piece.split_at(end.unwrap_or(0));
            self.partial.extend(whole);
            if end.is_some() {
                self.end_line();
            }
            self.partial.extend(rest);
            if self.partial.len() >= MAX_LINE_BYTES {
                self.end_line();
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

    /// `paused` is how long the request waited for the host's memory, which is not billed.
    pub fn report(&mut self, response: &Response, memory_mib: u32, paused: Duration) {
        if paused.as_millis() > 0 {
            let ms = paused.as_millis();
            self.note(&format!(
                "PAUSED for {ms} ms, as the host was short of memory"
            ));
        }
        let (id, used) = (&response.request_id, response.max_memory_mib);
        let hundredths = response.duration.as_micros() / 10;
        let whole = hundredths / 100;
        let part = hundredths % 100;
        let billed = response.duration.saturating_sub(paused).as_micros() / 10;
        let billed = billed.div_ceil(100).max(1);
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
        let mut text = Cow::from(
            text.strip_suffix('\n')
                .unwrap_or(&text)
                .trim_end_matches('\r'),
        );
        if let Some(least) = self
            .logging
            .application_level()
            .filter(|_| text.contains('{'))
        {
            let kept = Vec::from_iter(text.split('\n').filter(|line| !is_below(least, line)));
            if kept.is_empty() {
                return;
            }
            text = kept.join("\n").into();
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
            text: text.into_owned(),
        });
    }
}

/// Whether `line` is a JSON record whose level is below `least`.
fn is_below(least: Level, line: &str) -> bool {
    #[derive(Deserialize)]
    struct Record {
        level: String,
    }
    if !line.trim_start().starts_with('{') {
        return false;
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
    fn a_pause_is_shown_and_not_billed() {
        let mut writer = FunctionLog::default().writer("i-1");
        let response = Response {
            request_id: "a".to_owned(),
            failed: false,
            duration: Duration::from_millis(2500),
            max_memory_mib: 9,
            imported: None,
        };
        writer.report(&response, 128, Duration::from_secs(2));
        let log = String::from_utf8(writer.tail()).unwrap();
        assert!(log.starts_with("PAUSED for 2000 ms"), "{log}");
        assert!(
            log.contains("Duration: 2500.00 ms\tBilled Duration: 500 ms"),
            "{log}"
        );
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
        assert!(lines.len() <= KEPT_BYTES / 160 && reader.missed() == 0);
        assert_eq!(lines.last().unwrap().text, "last");
        assert_eq!(writer.tail().len(), TAIL_BYTES);
        assert!(reader.take().is_empty());
    }
}
