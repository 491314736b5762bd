//! Copies each function's and workflow's log to a file, and rotates the files.
//! One background thread does all the writing, so that no request waits for the disk.

use std::collections::HashMap;
use std::fs::{self, DirBuilder, File};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use fcfaas_engine::logs::{FunctionLog, LogLine, LogReader};
use fcfaas_model::catalog::Name;
use fcfaas_store::Table;

const PERIOD: Duration = Duration::from_millis(100);
/// How much of a file's end `fcfaas logs` shows again after a restart.
const RESTORED_BYTES: u64 = 64 << 10;

#[derive(Debug, Clone, Copy)]
pub enum LogOwner<'n> {
    Function(&'n Name),
    Workflow(&'n Name),
}

pub struct LogFiles {
    dir: PathBuf,
    commands: mpsc::Sender<LogCommand>,
}

enum LogCommand {
    Follow(PathBuf, FunctionLog),
    Remove(PathBuf),
    Flush(mpsc::Sender<()>),
}

struct FileWriter {
    max_bytes: u64,
    followed: HashMap<PathBuf, Followed>,
}

struct Followed {
    reader: LogReader,
    /// How many lines never reached the file, and have not yet been reported in it.
    lost: usize,
}

impl LogFiles {
    /// With a `max_bytes` of 0, nothing is written.
    pub fn start(dir: PathBuf, max_bytes: u64) -> io::Result<Self> {
        let (commands, inbox) = mpsc::channel();
        let writer = FileWriter {
            followed: HashMap::new(),
            max_bytes,
        };
        std::thread::Builder::new()
            .name("log-files".into())
            .spawn(move || writer.run(&inbox))?;
        Ok(Self { dir, commands })
    }

    /// Starts copying the owner's log, which is `begun` or a new log, and returns it. The last
    /// lines of a file left by an earlier daemon are added to the log.
    pub fn follow(&self, owner: LogOwner, begun: Option<&FunctionLog>) -> FunctionLog {
        let log = begun.cloned().unwrap_or_default();
        let _ = self
            .commands
            .send(LogCommand::Follow(self.path(owner), log.clone()));
        log
    }

    pub fn remove(&self, owner: LogOwner) {
        let _ = self.commands.send(LogCommand::Remove(self.path(owner)));
    }

    /// Removes the log files whose owner has no record, as after a crash during a deletion. Files
    /// with other names, such as a log shipper's, stay. It blocks.
    pub fn remove_strays(&self, is_recorded: impl Fn(Table, &str) -> bool) {
        for file in fs::read_dir(&self.dir).into_iter().flatten().flatten() {
            let name = file.file_name();
            if let Some((table, key)) = name.to_str().and_then(record_of)
                && !is_recorded(table, key)
            {
                let _ = fs::remove_file(file.path());
            }
        }
    }

    /// Blocks until all earlier commands are done and all lines are written.
    pub fn flush(&self) {
        let (done, wait) = mpsc::channel();
        let _ = self.commands.send(LogCommand::Flush(done));
        let _ = wait.recv();
    }

    fn path(&self, owner: LogOwner) -> PathBuf {
        self.dir.join(match owner {
            LogOwner::Function(name) => format!("function-{name}.jsonl"),
            LogOwner::Workflow(name) => format!("workflow-{name}.jsonl"),
        })
    }
}

fn record_of(file: &str) -> Option<(Table, &str)> {
    let unrotated = file.strip_suffix(".1").unwrap_or(file);
    match unrotated.strip_suffix(".jsonl")?.split_once('-')? {
        ("function", key) => Some((Table::Functions, key)),
        ("workflow", key) => Some((Table::Workflows, key)),
        _ => None,
    }
}

impl FileWriter {
    fn run(mut self, inbox: &mpsc::Receiver<LogCommand>) {
        let mut due = Instant::now();
        loop {
            match inbox.recv_timeout(due.saturating_duration_since(Instant::now())) {
                Ok(LogCommand::Follow(path, log)) => self.follow(path, &log),
                Ok(LogCommand::Remove(path)) => {
                    self.followed.remove(&path);
                    let _ = (fs::remove_file(rotated(&path)), fs::remove_file(path));
                }
                Ok(LogCommand::Flush(_done)) => self.write_all(),
                Err(RecvTimeoutError::Timeout) => {
                    due = Instant::now() + PERIOD;
                    self.write_all();
                }
                Err(RecvTimeoutError::Disconnected) => return,
            }
        }
    }

    fn follow(&mut self, path: PathBuf, log: &FunctionLog) {
        let mut reader = log.reader();
        if let Ok(lines) = read_end(&path) {
            lines.into_iter().for_each(|line| log.push(line));
            reader.take();
        }
        self.followed.insert(path, Followed { reader, lost: 0 });
    }

    fn write_all(&mut self) {
        for (path, Followed { reader, lost }) in
            self.followed.iter_mut().filter(|_| self.max_bytes > 0)
        {
            let was_whole = *lost == 0;
            *lost += reader.missed();
            let lines = reader.take();
            let Some(first) = lines.first() else { continue };
            let gap = (*lost > 0).then(|| LogLine {
                text: format!("LOST {lost} lines, which came too fast or found the disk full"),
                request_id: None,
                ..first.clone()
            });
            let text = LogLine::encode_all(gap.as_slice()) + &LogLine::encode_all(&lines);
            match append(path, text.as_bytes(), self.max_bytes) {
                Ok(()) => *lost = 0,
                Err(error) => {
                    *lost += lines.len();
                    if was_whole {
                        tracing::warn!("cannot write {}: {error}", path.display());
                    }
                }
            }
        }
    }
}

fn rotated(path: &Path) -> PathBuf {
    path.with_extension("jsonl.1")
}

/// Writes all of `text` or none.
fn append(path: &Path, text: &[u8], max_bytes: u64) -> io::Result<()> {
    match path.metadata() {
        Ok(file) if file.len() + text.len() as u64 > max_bytes => fs::rename(path, rotated(path))?,
        Ok(_) => {}
        Err(_) => DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(path.parent().unwrap_or(path))?,
    }
    let mut file = File::options()
        .append(true)
        .create(true)
        .mode(0o600)
        .open(path)?;
    let length = file.metadata()?.len();
    file.write_all(text)
        .inspect_err(|_| drop(file.set_len(length)))
}

/// Reads the file's last whole lines, and adds a newline after a line that a crash cut short.
fn read_end(path: &Path) -> io::Result<Vec<LogLine>> {
    let mut file = File::options().read(true).append(true).open(path)?;
    let mut end = Vec::new();
    let start = file.metadata()?.len().saturating_sub(RESTORED_BYTES);
    file.seek(SeekFrom::Start(start))?;
    file.read_to_end(&mut end)?;
    if end.last().is_some_and(|&byte| byte != b'\n') {
        let _ = file.write_all(b"\n");
    }
    let lines = end.split(|&byte| byte == b'\n');
    Ok(lines
        .filter_map(|line| serde_json::from_slice(line).ok())
        .collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn follow(dir: &Path, name: &str, max_bytes: u64) -> (LogFiles, FunctionLog) {
        let files = LogFiles::start(dir.into(), max_bytes).unwrap();
        let log = FunctionLog::default();
        files.follow(LogOwner::Function(&Name::new(name, "default")), Some(&log));
        files.flush();
        (files, log)
    }

    fn texts(lines: Vec<LogLine>) -> Vec<String> {
        lines.into_iter().map(|it| it.text).collect()
    }

    #[test]
    fn two_files_hold_the_newest_lines_in_order() {
        let dir = tempfile::tempdir().unwrap();
        let (files, log) = follow(dir.path(), "f", 1000);
        for number in 0..100 {
            log.writer("i-1").note(&number.to_string());
            files.flush();
        }
        let path = dir.path().join("function-f.jsonl");
        let both = [rotated(&path), path];
        assert!(both.iter().all(|it| it.metadata().unwrap().len() <= 1000));
        let kept = both.map(|it| texts(read_end(&it).unwrap())).concat();
        assert!(
            kept.len() > 10
                && kept
                    .iter()
                    .cloned()
                    .eq((100 - kept.len()..100).map(|it| it.to_string()))
        );
        files.remove(LogOwner::Function(&Name::new("f", "default")));
        files.flush();
        assert_eq!(fs::read_dir(&dir).unwrap().count(), 0);
    }

    #[test]
    fn a_restart_keeps_whole_lines_once_and_removes_strays() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("function-f.jsonl");
        for name in ["f", "deleted"] {
            let (files, log) = follow(dir.path(), name, 1000);
            log.writer("i-1").note("before");
            files.flush();
        }
        append(&path, b"{\"time\": \"20", 1000).unwrap();
        let (files, log) = follow(dir.path(), "f", 1000);
        log.writer("i-2").note("after");
        for foreign in ["positions.yaml", "function-deleted.jsonl.2.gz"] {
            fs::write(dir.path().join(foreign), "").unwrap();
        }
        files.remove_strays(|table, key| (table, key) == (Table::Functions, "f"));
        files.flush();
        assert_eq!(texts(log.reader().take()), ["before", "after"]);
        assert_eq!(texts(read_end(&path).unwrap()), ["before", "after"]);
        assert_eq!(fs::read_dir(&dir).unwrap().count(), 3);
    }

    #[test]
    fn lines_that_could_not_be_written_are_counted() {
        let dir = tempfile::tempdir().unwrap();
        let logs = dir.path().join("logs");
        fs::write(&logs, "in the way").unwrap();
        let (files, log) = follow(&logs, "f", 1000);
        log.writer("i-1").write(b"one\ntwo\n");
        files.flush();
        fs::remove_file(&logs).unwrap();
        log.writer("i-1").note("three");
        files.flush();
        let kept = texts(read_end(&logs.join("function-f.jsonl")).unwrap());
        assert!(
            kept[0].starts_with("LOST 2 lines") && kept[1..] == ["three"],
            "{kept:?}"
        );
    }
}
