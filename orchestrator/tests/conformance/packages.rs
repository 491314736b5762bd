//! The functions that scenarios deploy.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

use fcfaas_store::Digest;
use serde_json::json;
use sha2::{Digest as _, Sha256};

use crate::daemon::succeeds;

const NUMPY: &str = "numpy==2.3.4";
const PSYCOPG: &str = "psycopg[binary]==3.2.9";
const PG: &str = "pg@8.16.3";
const BOTO3: &str = "boto3==1.45.11";
const MOTO: &str = "moto[dynamodb,events]==5.2.7 flask flask-cors";
const AWS_CLI: &str = "awscli==1.42.0";
const SAM_CLI: &str = "aws-sam-cli==1.170.0";
const AWS_PYTHON_RUNTIME: &str = "awslambdaric==4.2.3";
const AWS_NODE_RUNTIMES: [&str; 2] = ["aws-lambda-ric@3.3.0", "aws-lambda-ric@4.0.2"];

pub fn function(file: &str) -> String {
    format!("{}/tests/functions/{file}", env!("CARGO_MANIFEST_DIR"))
}

pub fn example(name: &str) -> String {
    format!("{}/../examples/{name}", env!("CARGO_MANIFEST_DIR"))
}

/// Makes every package that needs a compiler or the network.
pub fn build_all() {
    for build in [
        numpy_zip,
        random_draws,
        c,
        generator,
        image,
        go,
        rust,
        aws_python_runtime,
        moto,
        java_plain,
        java_libraries,
    ] {
        build();
    }
}

/// A handler and pip's numpy, zipped as Lambda's users do it.
pub fn numpy_zip() -> String {
    let folder = cached(NUMPY, &["solver.py"], |dir| {
        pip_install(NUMPY, &dir.join("task"));
        fs::rename(dir.join("solver.py"), dir.join("task/solver.py")).unwrap();
        let zip =
            "import shutil; shutil.make_archive('task', 'zip', 'task'); shutil.rmtree('task')";
        succeeds(Command::new("python3").args(["-c", zip]).current_dir(dir));
    });
    folder + "/task.zip"
}

pub fn random_draws() -> String {
    cached(NUMPY, &["random_draws.py"], |dir| pip_install(NUMPY, dir))
}

pub fn c() -> String {
    cached("", &["c/bootstrap.c"], |dir| {
        let arguments = "-static -O2 -Wall -Wextra -Werror bootstrap.c -o bootstrap";
        succeeds(
            Command::new("cc")
                .args(arguments.split(' '))
                .current_dir(dir),
        );
    })
}

/// A shared library.
pub fn generator() -> String {
    let folder = cached("", &["c/generator.c"], |dir| {
        let arguments = [
            "-shared",
            "-fPIC",
            "-O2",
            "generator.c",
            "-o",
            "generator.so",
        ];
        succeeds(Command::new("cc").args(arguments).current_dir(dir));
    });
    folder + "/generator.so"
}

/// A folder with two add-ons for Node.js.
pub fn addons() -> String {
    cached("", &["c/addon.c"], |dir| {
        for rest in ["-o uv.node", "-o openssl.node -DFROM_OPENSSL"] {
            let words = format!("-shared -fPIC addon.c {rest}");
            succeeds(Command::new("cc").args(words.split(' ')).current_dir(dir));
        }
    })
}

/// The C runtime alone in an image, as `docker save` writes one.
pub fn image() -> String {
    let folder = cached("image", &["c/bootstrap.c"], |dir| {
        let tar =
            |words: &str| succeeds(Command::new("tar").args(words.split(' ')).current_dir(dir));
        fs::create_dir(dir.join("app")).unwrap();
        fs::copy(c() + "/bootstrap", dir.join("app/count")).unwrap();
        tar("cf layer.tar app");
        let layer = Sha256::digest(fs::read(dir.join("layer.tar")).unwrap());
        let config = json!({
            "architecture": "amd64", "os": "linux",
            "config": {"Entrypoint": ["count"], "Env": ["PATH=/app"], "WorkingDir": "/app"},
            "rootfs": {"type": "layers", "diff_ids": [format!("sha256:{}", hex::encode(layer))]},
        });
        let manifest = json!([{"Config": "config.json", "Layers": ["layer.tar"]}]);
        fs::write(dir.join("config.json"), config.to_string()).unwrap();
        fs::write(dir.join("manifest.json"), manifest.to_string()).unwrap();
        tar("cf image.tar manifest.json config.json layer.tar");
    });
    folder + "/image.tar"
}

pub fn postgres_python() -> String {
    cached(PSYCOPG, &["postgres-python/app.py"], |dir| {
        pip_install(PSYCOPG, dir)
    })
}

/// The order service, after its own `build`.
pub fn orders() -> String {
    let mut tar = Command::new("tar");
    tar.args("--create --sort=name --mtime=@0 --exclude=build --exclude=target .".split(' '));
    let sources = tar.current_dir(example("orders")).output().unwrap().stdout;
    cached(&Digest::of(&sources).to_string(), &[], |dir| {
        fs::write(dir.join("sources.tar"), &sources).unwrap();
        succeeds(
            Command::new("sh")
                .args(["-c", "tar xmf sources.tar && ./make-packages"])
                .current_dir(dir),
        );
    })
}

pub fn postgres_node() -> String {
    cached(PG, &["postgres-node/index.mjs"], |dir| npm_install(PG, dir))
}

/// For the host's Python.
pub fn boto3() -> String {
    cached(BOTO3, &[], |dir| pip_install(BOTO3, dir))
}

/// moto's server and boto3, for the host's Python.
pub fn moto() -> String {
    cached(MOTO, &[], |dir| pip_install_for_host(MOTO, dir))
}

/// For the host's Python. Debian's CLI is too old to know state machines' versions.
pub fn aws_cli() -> String {
    cached(AWS_CLI, &[], |dir| pip_install_for_host(AWS_CLI, dir))
}

/// For the host's Python.
pub fn sam_cli() -> String {
    cached(SAM_CLI, &[], |dir| pip_install_for_host(SAM_CLI, dir))
}

/// A library that kills the daemon that it is preloaded into.
pub fn die_at_write() -> String {
    let folder = cached("gcc", &["die_at_write.c"], |dir| {
        let arguments = "-O1 -shared -fPIC -o die.so die_at_write.c";
        succeeds(
            Command::new("gcc")
                .args(arguments.split(' '))
                .current_dir(dir),
        );
    });
    folder + "/die.so"
}

pub fn go() -> String {
    cached("", &["go/main.go", "go/go.mod", "go/go.sum"], |dir| {
        let arguments = "build -buildvcs=false -tags=lambda.norpc -o bootstrap .";
        let mut go = Command::new("go");
        succeeds(
            go.args(arguments.split(' '))
                .env("CGO_ENABLED", "0")
                .current_dir(dir),
        );
    })
}

pub fn rust() -> String {
    cached("", &["rust_runtime.rs"], |dir| {
        let built = Path::new(env!("CARGO_BIN_EXE_fcfaas")).with_file_name("examples/rust-runtime");
        // A plain `cargo test` builds it, but not one that names a test.
        if !built.exists() {
            succeeds(Command::new(env!("CARGO")).args(["build", "--example", "rust-runtime"]));
        }
        fs::copy(built, dir.join("bootstrap")).unwrap();
    })
}

/// The probe, under AWS's own runtime client.
pub fn aws_python_runtime() -> String {
    cached(AWS_PYTHON_RUNTIME, &["probe.py"], |dir| {
        pip_install(AWS_PYTHON_RUNTIME, dir);
        let script = "#!/bin/sh\nexec python3 -m awslambdaric probe.handler\n";
        fs::write(dir.join("bootstrap"), script).unwrap();
    })
}

/// A handler, and a wrapper that runs it under AWS's own client. Node.js 24 has a new one.
pub fn aws_node_runtime(is_new: bool) -> String {
    let client = AWS_NODE_RUNTIMES[usize::from(is_new)];
    let files =
        ["plain.js", "no-addon.js", "start-client"].map(|it| format!("aws-client-node/{it}"));
    cached(client, &files.each_ref().map(String::as_str), |dir| {
        npm_install(client, dir);
        let executable = fs::Permissions::from_mode(0o755);
        fs::set_permissions(dir.join("start-client"), executable).unwrap();
    })
}

/// A shaded jar, with Lambda's event types and `org.crac`.
pub fn java_plain() -> String {
    maven_jar(&function("java/plain"))
}

/// A zip's layout, with the AWS SDK, PostgreSQL's driver, HikariCP, Jackson and Log4j in `lib`.
pub fn java_libraries() -> String {
    maven_jar(&function("java/libraries"))
}

/// Builds a copy of the Maven project in the folder `project`, and gives the path of its jar.
pub fn maven_jar(project: &str) -> String {
    let mut tar = Command::new("tar");
    tar.args([
        "--create",
        "--sort=name",
        "--mtime=@0",
        "--exclude=./target",
        ".",
    ]);
    let sources = tar.current_dir(project).output().unwrap();
    assert!(sources.status.success(), "{sources:?}");
    let folder = cached(&Digest::of(&sources.stdout).to_string(), &[], |dir| {
        let copy = tempfile::tempdir().unwrap();
        fs::write(copy.path().join("sources.tar"), &sources.stdout).unwrap();
        let run = |line: &str| {
            let (program, words) = line.split_once(' ').unwrap();
            let mut command = Command::new(program);
            command.env("MAVEN_OPTS", "-XX:TieredStopAtLevel=1");
            succeeds(command.args(words.split(' ')).current_dir(&copy));
        };
        // Maven would not copy a resource that is dated 1970.
        run("tar --extract --touch --file=sources.tar");
        run("mvn --batch-mode --quiet -Dmaven.test.skip package");
        // The shade plugin leaves the jar without its dependencies too, which is smaller.
        let built = fs::read_dir(copy.path().join("target")).unwrap();
        let paths = built.map(|entry| entry.unwrap().path());
        let jars = paths.filter(|path| path.extension().is_some_and(|it| it == "jar"));
        let jar = jars.max_by_key(|path| path.metadata().unwrap().len());
        fs::copy(jar.unwrap(), dir.join("function.jar")).unwrap();
    });
    folder + "/function.jar"
}

fn npm_install(package: &str, target: &Path) {
    let arguments = [
        "install",
        "--prefix=.",
        "--no-audit",
        "--ignore-scripts",
        package,
    ];
    succeeds(Command::new("npm").args(arguments).current_dir(target));
}

fn pip_install(requirement: &str, target: &Path) {
    let arguments = "-m pip install --no-compile --only-binary=:all: --python-version=3.11 \
        --platform=manylinux_2_28_x86_64 --platform=manylinux2014_x86_64 --target";
    succeeds(
        Command::new("python3")
            .args(arguments.split(' '))
            .arg(target)
            .arg(requirement),
    );
}

fn pip_install_for_host(requirements: &str, target: &Path) {
    let mut pip = Command::new("python3");
    pip.args(["-m", "pip", "install", "--no-compile", "--target"])
        .arg(target);
    succeeds(pip.args(requirements.split(' ')));
}

/// A folder with copies of `sources`, on which `build` has run. It is made once.
fn cached(dependency: &str, sources: &[&str], build: impl FnOnce(&Path)) -> String {
    let contents: Vec<_> = sources
        .iter()
        .map(|file| fs::read(function(file)).unwrap())
        .collect();
    let version = Digest::of(&[dependency.as_bytes(), &contents.concat()].concat());
    let folder = format!("{}/{version}", env!("CARGO_TARGET_TMPDIR"));
    if !Path::new(&folder).exists() {
        let work = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        for (file, content) in sources.iter().zip(contents) {
            fs::write(
                work.path().join(Path::new(file).file_name().unwrap()),
                content,
            )
            .unwrap();
        }
        build(work.path());
        // Another scenario may have made it meanwhile.
        let renamed = fs::rename(work.path(), &folder);
        assert!(Path::new(&folder).exists(), "{renamed:?}");
    }
    folder
}
