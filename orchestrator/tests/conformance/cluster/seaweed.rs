//! One real SeaweedFS server on loopback, in which each scenario has a folder.

use std::fs;
use std::net::TcpListener;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, Mutex};

use fcfaas_rootfs::{default_cache_dir, find_program};
use fcfaas_store::{Bucket, BucketSettings};
use reqwest::blocking::Client;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::line::{Condition, Line};
use crate::daemon::{Backend, Daemon, PATIENT, succeeds};
use crate::host::eventually;

const BUCKET: &str = "functions";
const CREDENTIALS: [&str; 2] = ["dummy", "dummy-secret"];
pub const KEY: &str = "a key that is only for the tests of fcfaas";

static SERVER: Mutex<Option<Server>> = Mutex::new(None);

struct Server {
    process: Child,
    s3_port: u16,
    filer_port: u16,
    dir: TempDir,
}

/// The one on PATH, or else conda-forge's.
pub fn program() -> Option<PathBuf> {
    let _one_installer = SERVER.lock().unwrap();
    let prefix = default_cache_dir().unwrap().join("test-seaweedfs");
    let installed = prefix.join("bin/weed");
    find_program("weed").ok().or_else(|| {
        if !installed.exists() {
            let mut create = Command::new(find_program("micromamba").ok()?);
            create.args("create -qy --override-channels -c conda-forge seaweedfs -p".split(' '));
            succeeds(create.arg(prefix));
        }
        Some(installed)
    })
}

pub fn free_ports<const N: usize>() -> [u16; N] {
    let listeners = [(); N].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
    listeners.map(|it| it.local_addr().unwrap().port())
}

pub fn stop() {
    if let Some(mut server) = SERVER.lock().unwrap().take() {
        server.process.kill().unwrap();
        server.process.wait().unwrap();
    }
}

fn settings(prefix: &str, port: u16) -> BucketSettings {
    BucketSettings {
        bucket: BUCKET.into(),
        prefix: prefix.into(),
        endpoint: Some(format!("http://127.0.0.1:{}", port)),
        credentials: Some(CREDENTIALS.map(String::from).into()),
        key: KEY.into(),
        region: None,
    }
}

fn http() -> Client {
    Client::builder()
        .no_proxy()
        .tls_certs_only([])
        .build()
        .unwrap()
}

impl Server {
    fn start(program: PathBuf) -> Self {
        let (dir, ports) = (TempDir::new().unwrap(), free_ports::<8>());
        let keys = json!([{"accessKey": CREDENTIALS[0], "secretKey": CREDENTIALS[1]}]);
        let identities =
            json!({"identities": [{"name": "test", "credentials": keys, "actions": ["Admin"]}]});
        fs::write(dir.path().join("s3.json"), identities.to_string()).unwrap();
        fs::write(dir.path().join("key"), KEY).unwrap();
        let flags = "server -dir=. -ip=127.0.0.1 -master.peers=none -master.telemetry=false -s3 \
                     -s3.config=s3.json -s3.port.iceberg=0 -filer.localSocket=filer.sock \
                     -s3.localSocket=s3.sock -master.volumeSizeLimitMB=256 -volume.max=32";
        let services = ["s3", "filer", "master", "volume"];
        let names = services
            .iter()
            .flat_map(|it| [format!("{it}.port"), format!("{it}.port.grpc")]);
        let mut weed = Command::new(program);
        weed.args(flags.split(' ')).args(
            names
                .zip(ports)
                .map(|(name, port)| format!("-{name}={port}")),
        );
        weed.current_dir(&dir)
            .stdout(Stdio::null())
            .stderr(Stdio::null());
        let server = Self {
            process: weed.spawn().unwrap(),
            s3_port: ports[0],
            filer_port: ports[2],
            dir,
        };
        let first_file = format!(
            "http://127.0.0.1:{}/buckets/{BUCKET}/first",
            server.filer_port
        );
        eventually("SeaweedFS takes a file", || {
            let written = http().put(&first_file).body("x".repeat(4096)).send();
            written.is_ok_and(|it| it.status().is_success())
        });
        let first = settings("first", server.s3_port);
        eventually("its S3 gateway takes one", || {
            Bucket::open(&first).unwrap().establish().is_ok()
        });
        server
    }
}

/// A folder in the bucket, which is reached through a line that can be cut.
pub struct Folder {
    prefix: &'static str,
    port: u16,
    filer: String,
    key_file: PathBuf,
    pub line: Arc<Line>,
}

impl Folder {
    /// `None` if there can be no server here.
    pub fn new(prefix: &'static str) -> Option<Self> {
        let Some(program) = program() else {
            eprintln!("SKIPPED: the scenarios with S3, which need `weed` or `micromamba` on PATH");
            return None;
        };
        let mut server = SERVER.lock().unwrap();
        let server = server.get_or_insert_with(|| Server::start(program));
        let (line, port) = Line::to(server.s3_port);
        Some(Self {
            port,
            filer: format!(
                "http://127.0.0.1:{}/buckets/{BUCKET}/{prefix}",
                server.filer_port
            ),
            key_file: server.dir.path().join("key"),
            line,
            prefix,
        })
    }

    pub fn set_line(&self, condition: Condition) {
        self.line.set(condition);
    }

    pub fn settings(&self) -> BucketSettings {
        settings(self.prefix, self.port)
    }

    pub fn bucket(&self) -> Bucket {
        Bucket::open(&self.settings()).unwrap()
    }

    /// A daemon's, which ends in its `[s3]` table.
    pub fn config(&self) -> String {
        let (
            Self {
                prefix,
                port,
                key_file,
                ..
            },
            [id, secret],
        ) = (self, CREDENTIALS);
        format!(
            "{PATIENT}\nmax_queue = 64\n[s3]\nbucket = '{BUCKET}'\nprefix = '{prefix}'\n\
             endpoint = 'http://127.0.0.1:{port}'\naccess_key_id = '{id}'\n\
             secret_access_key = '{secret}'\nkey_file = {key_file:?}\n"
        )
    }

    pub fn daemon(&self, backend: Backend) -> Daemon {
        Daemon::start_with(backend, &self.config())
    }

    pub fn packs(&self) -> Vec<String> {
        self.list("packs")
    }

    /// The names of a subfolder's objects and folders, as the server has them.
    pub fn list(&self, folder: &str) -> Vec<String> {
        let list = http().get(format!("{}/{folder}/?limit=10000", self.filer));
        let listed: Value = list
            .header("accept", "application/json")
            .send()
            .unwrap()
            .json()
            .unwrap_or_default();
        let name = |it: &Value| {
            format!(
                "{folder}/{}",
                it["FullPath"].as_str().unwrap().rsplit('/').next().unwrap()
            )
        };
        listed["Entries"]
            .as_array()
            .into_iter()
            .flatten()
            .map(name)
            .collect()
    }

    pub fn read(&self, name: &str) -> Vec<u8> {
        let object = http().get(format!("{}/{name}", self.filer)).send().unwrap();
        object.error_for_status().unwrap().bytes().unwrap().into()
    }

    /// Copies in the objects of one of `tests/fixtures`.
    pub fn fill_from(&self, fixture: &str) {
        let fixture = format!("{}/tests/fixtures/{fixture}", env!("CARGO_MANIFEST_DIR"));
        let all = walkdir::WalkDir::new(&fixture).into_iter().flatten();
        for file in all.filter(|it| it.file_type().is_file()) {
            let name = file.path().strip_prefix(&fixture).unwrap();
            self.write(name.to_str().unwrap(), Some(fs::read(file.path()).unwrap()));
        }
    }

    /// Makes a bucket that keeps old versions, and returns its settings and a count of its versions.
    pub fn versioned(&self) -> (BucketSettings, impl Fn() -> usize + use<>) {
        let (bucket, [id, secret]) = ("versioned", CREDENTIALS);
        let url = format!("http://127.0.0.1:{}/{bucket}", self.port);
        let curl = move |query: &str, words: &[&str]| {
            let mut curl = Command::new("curl");
            curl.args([
                "--fail",
                "--silent",
                "--noproxy",
                "*",
                "--aws-sigv4",
                "aws:amz:us-east-1:s3",
            ]);
            curl.args([
                "--user",
                &format!("{id}:{secret}"),
                "-H",
                "x-amz-content-sha256: UNSIGNED-PAYLOAD",
            ]);
            succeeds(curl.args(words).arg(format!("{url}{query}")))
        };
        curl("", &["-XPUT"]);
        let enable = "<VersioningConfiguration><Status>Enabled</Status></VersioningConfiguration>";
        curl(
            "?versioning=",
            &["-XPUT", "-H", "content-type: text/xml", "--data", enable],
        );
        let settings = BucketSettings {
            bucket: bucket.into(),
            ..self.settings()
        };
        (settings, move || {
            curl("?versions=", &[]).matches("<VersionId>").count()
        })
    }

    /// `None` deletes it.
    pub fn write(&self, name: &str, bytes: Option<Vec<u8>>) {
        let url = format!("{}/{name}", self.filer);
        let request =
            bytes.map_or_else(|| http().delete(&url), |bytes| http().put(&url).body(bytes));
        request.send().unwrap().error_for_status().unwrap();
    }
}
