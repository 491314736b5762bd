//! As much of SQS as draining a queue needs, in memory, so that the server is not what is measured.

use std::collections::{HashMap, HashSet, VecDeque};
use std::io::{BufReader, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use parking_lot::{Condvar, Mutex};
use serde_json::{Value, json};

use crate::http::Request;

/// A received message never becomes visible again, so a consumer that loses one never finishes.
#[derive(Default)]
struct Queue {
    visible: VecDeque<Value>,
    received: HashSet<String>,
}

#[derive(Default)]
struct Server {
    queues: Mutex<HashMap<String, Queue>>,
    arrival: Condvar,
}

/// Serves on loopback until the benchmark ends, and returns the URL.
pub(super) fn start() -> Result<String> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    let (url, server) = (
        format!("http://{}", listener.local_addr()?),
        Arc::<Server>::default(),
    );
    thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let server = server.clone();
            // A real failure shows in the client.
            thread::spawn(move || drop(server.serve(&client)));
        }
    });
    Ok(url)
}

impl Server {
    fn serve(&self, mut client: &TcpStream) -> Result<()> {
        client.set_nodelay(true)?;
        let mut reader = BufReader::new(client);
        while let Some(request) = Request::read(&mut reader)? {
            let operation = request.header("x-amz-target").context("no operation")?;
            let answer = self
                .answer(operation, &serde_json::from_slice(&request.body)?)?
                .to_string();
            let length = answer.len();
            client.write_all(
                format!("HTTP/1.1 200 OK\r\nContent-Length: {length}\r\n\r\n{answer}").as_bytes(),
            )?;
        }
        Ok(())
    }

    fn answer(&self, operation: &str, fields: &Value) -> Result<Value> {
        let name = fields["QueueName"].as_str().or(fields["QueueUrl"].as_str());
        let name = name.and_then(|it| it.rsplit('/').next());
        let (name, mut queues) = (name.context("no queue")?, self.queues.lock());
        if operation.ends_with("ReceiveMessage") {
            let wait = Duration::from_secs(fields["WaitTimeSeconds"].as_u64().unwrap_or(0));
            let is_empty = |all: &mut HashMap<String, Queue>| {
                all.get(name).is_some_and(|it| it.visible.is_empty())
            };
            self.arrival.wait_while_for(&mut queues, is_empty, wait);
        }
        let queue = queues.entry(name.to_owned()).or_default();
        let entries = fields["Entries"].as_array().into_iter().flatten();
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        Ok(match operation.trim_start_matches("AmazonSQS.") {
            "CreateQueue" | "GetQueueUrl" | "DeleteQueue" => json!({"QueueUrl": name}),
            "GetQueueAttributes" => json!({"Attributes": {
                "QueueArn": format!("arn:aws:sqs:us-east-1:123456789012:{name}"),
                "VisibilityTimeout": "3600",
                "ApproximateNumberOfMessages": queue.visible.len().to_string(),
                "ApproximateNumberOfMessagesNotVisible": queue.received.len().to_string(),
            }}),
            "SendMessageBatch" => {
                for entry in entries {
                    let id = format!("{:032x}", fastrand::u128(..));
                    let message =
                        json!({"MessageId": id, "ReceiptHandle": id, "Body": entry["MessageBody"]});
                    queue.visible.push_back(message);
                }
                self.arrival.notify_all();
                json!({"Successful": [], "Failed": []})
            }
            "ReceiveMessage" => {
                let most = usize::try_from(fields["MaxNumberOfMessages"].as_u64().unwrap_or(1))?;
                let messages = Vec::from_iter(queue.visible.drain(..most.min(queue.visible.len())));
                (queue.received).extend(messages.iter().map(|it| text(&it["ReceiptHandle"])));
                json!({"Messages": messages})
            }
            "DeleteMessageBatch" => {
                for entry in entries {
                    queue.received.remove(&text(&entry["ReceiptHandle"]));
                }
                json!({"Successful": [], "Failed": []})
            }
            other => bail!("{other} is not served"),
        })
    }
}
