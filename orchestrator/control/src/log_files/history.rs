//! Reads the lines that a log's files held at one moment.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{BufRead, BufReader, Read, Seek, SeekFrom, Take};
use std::path::Path;

use fcfaas_engine::logs::LogLine;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

/// How much of the files' end is shown when nothing is searched for.
const RECENT_BYTES: u64 = 1 << 20;
const BATCH_BYTES: usize = 256 << 10;

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct LogFilter {
    pub since: Option<Timestamp>,
    /// Lines from this time on are left out.
    pub until: Option<Timestamp>,
    pub request_id: Option<String>,
}

impl LogFilter {
    pub fn admits(&self, line: &LogLine) -> bool {
        self.since.is_none_or(|it| line.time >= it)
            && self.until.is_none_or(|it| line.time < it)
            && (self.request_id.is_none() || self.request_id == line.request_id)
    }
}

/// The files, oldest first, each up to the length that it had when it was opened.
pub struct LogHistory(VecDeque<BufReader<Take<File>>>);

impl LogHistory {
    pub(super) fn open(paths: [&Path; 2]) -> Self {
        let open = |path| {
            let file = File::open(path).ok()?;
            let length = file.metadata().ok()?.len();
            Some(BufReader::new(file.take(length)))
        };
        Self(paths.into_iter().filter_map(open).collect())
    }

    /// Skips all but the end. Call it before reading.
    pub fn keep_recent(&mut self) {
        let mut left = RECENT_BYTES;
        for file in self.0.iter_mut().rev().map(BufReader::get_mut) {
            let kept = file.limit().min(left);
            let skipped = file.limit() - kept;
            let has_moved = file.get_mut().seek(SeekFrom::Start(skipped)).is_ok();
            file.set_limit(if has_moved { kept } else { 0 });
            left -= kept;
        }
    }

    /// The matching lines of the next part, or `None` at the end. It blocks.
    pub fn next_batch(&mut self, filter: &LogFilter) -> Option<Vec<LogLine>> {
        let (file, mut bytes) = (self.0.front_mut()?, Vec::new());
        while bytes.len() < BATCH_BYTES && matches!(file.read_until(b'\n', &mut bytes), Ok(1..)) {}
        if bytes.len() < BATCH_BYTES {
            self.0.pop_front();
        }
        // A line that a crash or `keep_recent` has cut does not parse.
        let lines = bytes.split(|&byte| byte == b'\n');
        let lines = lines.filter_map(|line| serde_json::from_slice(line).ok());
        Some(lines.filter(|line| filter.admits(line)).collect())
    }
}
