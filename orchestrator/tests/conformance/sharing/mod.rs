//! How much of init is shared, and that what is shared gives Lambda's results.

pub mod background;
pub mod effects;
pub mod rehearsal;
pub mod showing;
pub mod values;

use std::fs;
use std::process::Output;

use serde_json::Value;

use crate::daemon::Daemon;

impl Daemon {
    /// Deploys a folder with these files, and gives what the command printed.
    #[track_caller]
    pub fn deploy_files(&self, name: &str, files: &[(&str, &[u8])], flags: &[&str]) -> Output {
        let folder = tempfile::tempdir().unwrap();
        for (file, contents) in files {
            fs::write(folder.path().join(file), contents).unwrap();
        }
        let mut deploy = self.cli(&["deploy", name, "--reset", "--timeout=180"]);
        let output = deploy.arg(folder.path()).args(flags).output().unwrap();
        assert!(output.status.success(), "{output:?}");
        output
    }

    #[track_caller]
    pub fn deploy_source(&self, name: &str, file: &str, source: &str, flags: &[&str]) -> Output {
        self.deploy_files(name, &[(file, source.as_bytes())], flags)
    }

    /// The description of a function's init in `list`.
    pub fn init_of(&self, name: &str) -> Value {
        self.function(name).unwrap()["init"].take()
    }

    /// Ends the instances, so that the next request has a new one.
    pub fn end_instances(&self, name: &str) {
        let url = format!("{}/fcfaas/v1/functions/{name}/instances", self.endpoint);
        // The call spares an instance that is still running the rest of its init again.
        crate::host::eventually("they have ended", || {
            assert!(self.http.delete(&url).send().unwrap().status().is_success());
            self.instances(name).is_empty()
        });
    }
}
