//! Copies each function's and workflow's log to a file, and rotates the files.
//! One background thread does all the writing, so that no request waits for the disk.

mod history;

use std::collections::{HashMap, HashSet};
use std::fs::{self, DirBuilder, File};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use fcfaas_engine::logs::{FunctionLog, LogLine, LogReader};
use fcfaas_model::catalog::Name;
use fcfaas_store::Table;
pub use history::{LogFilter, LogHistory};
use tokio::sync::oneshot;

const PERIOD: Duration = Duration::from_millis(100);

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
    /// The log has new lines.
    Write(PathBuf),
    Read(PathBuf, oneshot::Sender<(LogHistory, LogReader)>),
    Remove(PathBuf),
    Flush(mpsc::Sender<()>),
    Stop,
}

struct FileWriter {
    max_bytes: u64,
    followed: HashMap<PathBuf, Followed>,
    unwritten: HashSet<PathBuf>,
    commands: mpsc::Sender<LogCommand>,
}

struct Followed {
    log: FunctionLog,
    /// The number of the line after the last one that reached the file.
    written: usize,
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
            unwritten: HashSet::new(),
            commands: commands.clone(),
            max_bytes,
        };
        std::thread::Builder::new()
            .name("log-files".into())
            .spawn(move || writer.run(&inbox))?;
        Ok(Self { dir, commands })
    }

    /// Starts copying the owner's log, which is `begun` or a new log, and returns it.
    pub fn follow(&self, owner: LogOwner, begun: Option<&FunctionLog>) -> FunctionLog {
        let log = begun.cloned().unwrap_or_default();
        let _ = self
            .commands
            .send(LogCommand::Follow(self.path(owner), log.clone()));
        log
    }

    /// The lines in the owner's files, and a reader of the lines that follow them.
    pub async fn read(&self, owner: LogOwner<'_>) -> Option<(LogHistory, LogReader)> {
        let (reply, read) = oneshot::channel();
        let _ = self
            .commands
            .send(LogCommand::Read(self.path(owner), reply));
        read.await.ok()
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

impl Drop for LogFiles {
    fn drop(&mut self) {
        let _ = self.commands.send(LogCommand::Stop);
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
            if Instant::now() >= due {
                self.write_all();
            }
            let command = match self.unwritten.is_empty() {
                true => inbox
                    .recv()
                    .map_err(RecvTimeoutError::from)
                    .inspect(|_| due = Instant::now() + PERIOD),
                false => inbox.recv_timeout(due.saturating_duration_since(Instant::now())),
            };
            match command {
                Ok(LogCommand::Follow(path, log)) => {
                    let (reader, written, lost) = (log.reader(), 0, 0);
                    self.followed.insert(
                        path.clone(),
                        Followed {
                            log,
                            written,
                            reader,
                            lost,
                        },
                    );
                    self.write(&path);
                }
                Ok(LogCommand::Write(path)) => drop(self.unwritten.insert(path)),
                Ok(LogCommand::Read(path, reply)) => {
                    self.write(&path);
                    if let Some(followed) = self.followed.get(&path) {
                        let mut reader = followed.log.reader();
                        reader.position = followed.written;
                        let _ = reply.send((LogHistory::open([&rotated(&path), &path]), reader));
                    }
                }
                Ok(LogCommand::Remove(path)) => {
                    self.followed.remove(&path);
                    let _ = (fs::remove_file(rotated(&path)), fs::remove_file(path));
                }
                Ok(LogCommand::Flush(_done)) => self.write_all(),
                Err(RecvTimeoutError::Timeout) => {}
                Ok(LogCommand::Stop) | Err(RecvTimeoutError::Disconnected) => return,
            }
        }
    }

    fn write_all(&mut self) {
        for path in std::mem::take(&mut self.unwritten) {
            self.write(&path);
        }
    }

    fn write(&mut self, path: &Path) {
        let Some(followed) = self.followed.get_mut(path).filter(|_| self.max_bytes > 0) else {
            return;
        };
        let Followed {
            log,
            written,
            reader,
            lost,
        } = followed;
        let (commands, own_path) = (self.commands.clone(), path.to_owned());
        log.on_next_line(move || drop(commands.send(LogCommand::Write(own_path))));
        let was_whole = *lost == 0;
        *lost += reader.missed();
        let lines = reader.take();
        let Some(first) = lines.first() else { return };
        let gap = (*lost > 0).then(|| LogLine {
            text: format!("LOST {lost} lines, which came too fast or found the disk full"),
            request_id: None,
            ..first.clone()
        });
        let text = LogLine::encode_all(gap.as_slice()) + &LogLine::encode_all(&lines);
        match append(path, text.as_bytes(), self.max_bytes) {
            Ok(()) => {
                (*lost, *written) = (0, reader.position);
                log.forget_taken(reader);
            }
            Err(error) => {
                *lost += lines.len();
                if was_whole {
                    tracing::warn!("cannot write {}: {error}", path.display());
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
        .read(true)
        .append(true)
        .create(true)
        .mode(0o600)
        .open(path)?;
    let length = file.metadata()?.len();
    // A crash may have cut the last line short.
    let mut last = [b'\n'];
    file.read_at(&mut last, length.saturating_sub(1))?;
    let mended = file.write_all(if last == *b"\n" { b"" } else { b"\n" });
    mended
        .and_then(|()| file.write_all(text))
        .inspect_err(|_| drop(file.set_len(length)))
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

    fn texts(paths: [&Path; 2], filter: &LogFilter) -> Vec<String> {
        let mut history = LogHistory::open(paths);
        let batches = std::iter::from_fn(|| history.next_batch(filter));
        batches.flatten().map(|it| it.text).collect()
    }

    fn all_texts(path: &Path) -> Vec<String> {
        texts([&rotated(path), path], &LogFilter::default())
    }

    #[test]
    fn written_lines_leave_memory_and_are_found_by_request_and_time() {
        let dir = tempfile::tempdir().unwrap();
        let (files, log) = follow(dir.path(), "f", 2000);
        let mut writer = log.writer("i-1");
        let starts = ["a", "b", "c", "d", "e", "f", "g", "h"].map(|id| {
            let began = jiff::Timestamp::now();
            writer.start_request(id, fcfaas_model::catalog::VersionId::Latest);
            writer.write(format!("{id}1\n{id}2\n").as_bytes());
            files.flush();
            began
        });
        assert!(log.reader().take().is_empty());
        let path = dir.path().join("function-f.jsonl");
        let found = |filter| {
            let all = texts([&rotated(&path), &path], &filter).into_iter();
            Vec::from_iter(all.filter(|it| !it.starts_with("START")))
        };
        let request_id = Some("b".to_owned());
        assert_eq!(
            found(LogFilter {
                request_id,
                ..LogFilter::default()
            }),
            ["b1", "b2"]
        );
        let (since, until) = (Some(starts[5]), Some(starts[7]));
        assert_eq!(
            found(LogFilter {
                since,
                until,
                request_id: None
            }),
            ["f1", "f2", "g1", "g2"]
        );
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
        let kept = all_texts(&both[1]);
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
        assert_eq!(all_texts(&path), ["before", "after"]);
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
        let kept = all_texts(&logs.join("function-f.jsonl"));
        assert!(
            kept[0].starts_with("LOST 2 lines") && kept[1..] == ["three"],
            "{kept:?}"
        );
    }
}
