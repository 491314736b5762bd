//! A function to measure: its package, and a request to it.

use std::fs;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use serde::de::IgnoredAny;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::client::{Client, Deployed, Reply};
use crate::package;
use crate::rig::Rig;

pub(crate) struct Program {
    /// The request's event, as JSON text.
    pub event: String,
    /// The expected result, or `None` for a user's own function.
    answer: Option<Value>,
    path: PathBuf,
    flags: Vec<String>,
    _folder: Option<TempDir>,
}

impl Program {
    /// The small Python function that most benchmarks use.
    pub fn quote() -> Result<Self> {
        let source = include_str!("../workloads/python/quote.py");
        Self::python(source, &json!({"seed": 7}), json!(321))
    }

    /// The same function in Java. The host's `javac` compiles it once, into the cache.
    pub fn java_quote() -> Result<Self> {
        let source = include_str!("../workloads/java/Quote.java");
        let version = BuildHasherDefault::<DefaultHasher>::new().hash_one(source);
        let name = format!("quote-java-{version:x}");
        let path = package::downloaded(&name, |folder| {
            let file = folder.join("Quote.java");
            fs::write(&file, source)?;
            package::run(
                Command::new("javac")
                    .args(["--release", "17", "-encoding", "UTF-8"])
                    .arg(file),
            )
        })?;
        Ok(Self {
            path,
            flags: vec!["--handler=Quote::handle".to_owned()],
            ..Self::quote()?
        })
    }

    pub fn python(source: &str, event: &Value, answer: Value) -> Result<Self> {
        let folder = TempDir::with_prefix("fcfaas-bench-")?;
        fs::write(folder.path().join("app.py"), source)?;
        Ok(Self {
            event: event.to_string(),
            answer: Some(answer),
            path: folder.path().to_owned(),
            flags: Vec::new(),
            _folder: Some(folder),
        })
    }

    pub fn of_user(path: &Path, event: Option<&Path>, flags: &[String]) -> Result<Self> {
        let read = |file: &Path| {
            read_event(file).with_context(|| format!("cannot use the event in {}", file.display()))
        };
        Ok(Self {
            path: (path.metadata().and_then(|_| std::path::absolute(path)))
                .with_context(|| format!("cannot find {}", path.display()))?,
            event: event.map_or(Ok("{}".to_owned()), read)?,
            answer: None,
            flags: flags.to_vec(),
            _folder: None,
        })
    }

    /// Packages and deploys with the `deploy` command. `flags` override the program's own.
    pub fn deploy(&self, rig: &Rig, name: &str, flags: &[&str]) -> Result<Deployed> {
        let mut deploy = Command::new(&rig.daemon.program);
        deploy.args(["deploy", "--json", "--timeout=300"]);
        deploy.args(["--endpoint", &rig.daemon.endpoint, name]);
        deploy.arg(&self.path).args(&self.flags).args(flags);
        let output = deploy.stdin(Stdio::null()).output()?;
        let complaint = String::from_utf8_lossy(&output.stderr);
        let complaint = complaint.trim();
        ensure!(output.status.success(), "cannot deploy {name}: {complaint}");
        Ok(serde_json::from_slice(&output.stdout)?)
    }

    /// Invokes the function, and fails on a wrong answer.
    pub fn call(&self, client: &Client, name: &str) -> Result<Reply<()>> {
        self.checked(client.invoke_raw(name, &self.event, &[])?)
    }

    /// Like [`Self::call`], but asks the daemon for the time of each phase.
    pub fn call_timed(&self, client: &Client, name: &str) -> Result<Reply<()>> {
        self.checked(client.invoke_raw(name, &self.event, &[("x-fcfaas-timing", "true")])?)
    }

    pub fn check(&self, result: &[u8]) -> Result<()> {
        let is_right =
            |answer| serde_json::from_slice::<Value>(result).is_ok_and(|it| &it == answer);
        let result = String::from_utf8_lossy(result);
        ensure!(
            self.answer.as_ref().is_none_or(is_right),
            "the answer was {result}, which is wrong"
        );
        Ok(())
    }

    pub fn checked(&self, reply: Reply<Vec<u8>>) -> Result<Reply<()>> {
        reply.map(|result| self.check(&result))
    }
}

fn read_event(file: &Path) -> Result<String> {
    let text = fcfaas_package::decode_text(fs::read(file)?)?;
    if text.trim().is_empty() {
        return Ok("{}".to_owned());
    }
    serde_json::from_str::<IgnoredAny>(&text).context("it is not JSON")?;
    Ok(text)
}
