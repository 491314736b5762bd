//! QEMU's control protocol: one JSON object on each line.

use fcfaas_model::{Context, Result, bail};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;

pub struct Qmp(BufReader<UnixStream>);

impl Qmp {
    /// Returns once QEMU has built its machine.
    pub async fn open(stream: UnixStream) -> Result<Self> {
        let mut qmp = Self(BufReader::new(stream));
        qmp.execute("qmp_capabilities", json!({})).await?;
        Ok(qmp)
    }

    /// Runs a command. Events that precede its answer are dropped.
    pub async fn execute(&mut self, command: &str, arguments: Value) -> Result<Value> {
        let request = json!({"execute": command, "arguments": arguments});
        self.0.write_all(format!("{request}\n").as_bytes()).await?;
        loop {
            let mut message = self.receive().await?;
            if let Some(error) = message.get("error") {
                bail!("QEMU refused {command}: {}", error["desc"]);
            }
            if let Some(answer) = message.get_mut("return") {
                return Ok(answer.take());
            }
        }
    }

    pub async fn wait_until_loaded(&mut self) -> Result<()> {
        while self.execute("query-status", json!({})).await?["status"] == "inmigrate" {
            tokio::time::sleep(std::time::Duration::from_millis(1)).await;
        }
        Ok(())
    }

    async fn receive(&mut self) -> Result<Value> {
        let mut line = String::new();
        if self.0.read_line(&mut line).await? == 0 {
            bail!("QEMU hung up");
        }
        serde_json::from_str(&line).context("QEMU sent malformed JSON")
    }
}
