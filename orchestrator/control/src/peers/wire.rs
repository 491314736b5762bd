//! Carries one question and its answer over a TCP connection of their own.
//!
//! Each side first sends a random number. The two messages are then sealed with the bucket's key,
//! for those numbers and for the answering session. So only a host with that key can read or make
//! one, and a recorded message cannot be used again.

use std::collections::HashMap;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use fcfaas_model::{Context, Error, ErrorKind, Result, ensure, host_error};
use fcfaas_store::{Bucket, Error as StoreError, Session};
use futures_util::future::BoxFuture;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::value::{RawValue, to_raw_value};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};

use super::{Peers, Question, RETRY_PAUSE, silent};

/// The time limit for connecting and for sending a question.
const GREETING: Duration = Duration::from_secs(2);
/// The time limit for an answer, which may have to wait for the bucket.
const ANSWERING: Duration = Duration::from_secs(15);
/// Enough for the cause of a stopped execution.
const MAX_QUESTION_BYTES: u64 = 1 << 20;
/// Enough for an execution with the largest input, output and history.
const MAX_ANSWER_BYTES: u64 = 256 << 20;
/// For members' addresses, and again for all others, so that strangers cannot crowd out members.
const MAX_CONNECTIONS: usize = 1024;

#[derive(Serialize, Deserialize)]
struct Asked<Q> {
    /// The id of the asker's session.
    from: String,
    topic: String,
    question: Q,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Reply<A> {
    Answer(A),
    /// The asker should try again.
    NotNow(String),
    Failed(String),
}

type Answerer = dyn Fn(Box<RawValue>) -> BoxFuture<'static, Result<Box<RawValue>>> + Send + Sync;

/// The questions that this host answers, by topic.
pub struct Answerers {
    peers: Arc<Peers>,
    by_topic: HashMap<&'static str, Box<Answerer>>,
}

impl Answerers {
    pub fn new(peers: Arc<Peers>) -> Self {
        let by_topic = HashMap::new();
        Self { peers, by_topic }
    }

    pub fn add<Q: Question>(&mut self, by: &Arc<Q::Answerer>) {
        let (peers, by) = (self.peers.clone(), by.clone());
        let answerer = move |question: Box<RawValue>| -> BoxFuture<'static, _> {
            let (peers, by) = (peers.clone(), by.clone());
            Box::pin(async move {
                let question: Q = serde_json::from_str(question.get())?;
                Ok(to_raw_value(&peers.answer(question, by).await?)?)
            })
        };
        self.by_topic.insert(Q::TOPIC, Box::new(answerer));
    }

    /// Answers for ever, even while the daemon drains.
    pub async fn serve(self, listener: TcpListener) {
        let (this, places) = (
            Arc::new(self),
            [(); 2].map(|()| Arc::new(Semaphore::new(MAX_CONNECTIONS))),
        );
        loop {
            let Ok((stream, from)) = listener.accept().await else {
                sleep(RETRY_PAUSE).await;
                continue;
            };
            let is_member = (this.peers.records).has_member(|_, it| it.address.ip() == from.ip());
            let Ok(place) = places[usize::from(is_member)].clone().try_acquire_owned() else {
                continue;
            };
            let this = this.clone();
            tokio::spawn(async move {
                if let Err(error) = this.serve_one(stream).await {
                    tracing::debug!(%from, "cannot answer another host: {error}");
                }
                drop(place);
            });
        }
    }

    async fn serve_one(&self, mut stream: TcpStream) -> Result<()> {
        let session = self
            .peers
            .records
            .store
            .session()
            .ok_or(StoreError::Ousted)?;
        let receive = async {
            let context = greet(&mut stream, &session.id, false).await?;
            io::Result::Ok((
                context,
                read_message(&mut stream, MAX_QUESTION_BYTES).await?,
            ))
        };
        let (context, sealed) = timeout(GREETING, receive).await.map_err(Error::host)??;
        let asked = self
            .peers
            .open(format!("question {context}"), sealed)
            .await?;
        let reply = match self.answer(asked).await {
            Ok(answer) => Reply::Answer(answer),
            Err(error) if error.is_outage() => Reply::NotNow(error.to_string()),
            Err(error) => Reply::Failed(error.to_string()),
        };
        let sealed = self.peers.seal(format!("answer {context}"), reply).await?;
        let sent = timeout(ANSWERING, write_message(&mut stream, &sealed)).await;
        Ok(sent.map_err(Error::host)??)
    }

    async fn answer(&self, asked: Asked<Box<RawValue>>) -> Result<Box<RawValue>> {
        // An asker may rely on this host's asking it in turn, so this host must know of it.
        let records = &self.peers.records;
        let has_asker = || records.has_member(|id, it| id == asked.from && it.is_active());
        if !has_asker() {
            records.store.session().inspect(|it| it.note_stranger());
            records.with_bucket(|bucket| Ok(bucket.poll()?)).await?;
            ensure!(has_asker(), StoreError::Ousted);
        }
        let answerer = self.by_topic.get(asked.topic.as_str());
        let answerer = answerer.context("another host runs an older fcfaas; upgrade it")?;
        // Spawned, as some answers must not be cancelled.
        let answer = timeout(ANSWERING, tokio::spawn(answerer(asked.question))).await;
        answer.map_err(|late| Error::new(ErrorKind::Outage, late))??
    }
}

impl Peers {
    /// Asks the session with the given id, at its address.
    pub(super) async fn ask<Q: Question>(
        &self,
        own: &Session,
        (id, address): (&str, SocketAddr),
        question: &Q,
    ) -> Result<Q::Answer> {
        let connect = async {
            let mut stream = TcpStream::connect(address).await?;
            io::Result::Ok((greet(&mut stream, id, true).await?, stream))
        };
        let (context, mut stream) = within(GREETING, address, connect).await?;
        let asked = Asked {
            from: own.id.clone(),
            topic: Q::TOPIC.to_owned(),
            question: question.clone(),
        };
        let sealed = self.seal(format!("question {context}"), asked).await?;
        let exchange = async {
            write_message(&mut stream, &sealed).await?;
            read_message(&mut stream, MAX_ANSWER_BYTES).await
        };
        let sealed = within(ANSWERING, address, exchange).await?;
        let reply = self.open(format!("answer {context}"), sealed).await;
        match reply.map_err(|error| silent(address, error))? {
            Reply::Answer(answer) => Ok(answer),
            Reply::NotNow(reason) => Err(silent(address, reason)),
            Reply::Failed(reason) => Err(Error::new(ErrorKind::Host, reason)),
        }
    }

    async fn seal(
        &self,
        context: String,
        message: impl Serialize + Send + 'static,
    ) -> Result<Vec<u8>> {
        let seal = move |bucket: &Bucket| Ok(bucket.seal_message(&context, &message)?);
        self.records.with_bucket(seal).await
    }

    async fn open<T: DeserializeOwned + Send + 'static>(
        &self,
        context: String,
        sealed: Vec<u8>,
    ) -> Result<T> {
        let open = move |bucket: &Bucket| {
            let message = bucket.open_message(&context, &sealed);
            message.ok_or_else(|| host_error!("its message is not from a host of this bucket"))
        };
        self.records.with_bucket(open).await
    }
}

async fn within<T>(
    limit: Duration,
    address: SocketAddr,
    step: impl Future<Output = io::Result<T>>,
) -> Result<T> {
    let outcome = timeout(limit, step)
        .await
        .unwrap_or_else(|late| Err(late.into()));
    outcome.map_err(|error| silent(address, error))
}

/// Exchanges random numbers, and returns the text that this connection's messages are sealed for.
async fn greet(stream: &mut TcpStream, answerer: &str, is_asking: bool) -> io::Result<String> {
    let mut own = [0; 16];
    getrandom::fill(&mut own).map_err(|it| io::Error::other(it.to_string()))?;
    stream.set_nodelay(true)?;
    stream.write_all(&own).await?;
    let (own, other) = (u128::from_be_bytes(own), stream.read_u128().await?);
    let (first, second) = if is_asking {
        (own, other)
    } else {
        (other, own)
    };
    Ok(format!("{answerer} {first} {second}"))
}

async fn write_message(stream: &mut TcpStream, message: &[u8]) -> io::Result<()> {
    stream.write_u64(message.len() as u64).await?;
    stream.write_all(message).await
}

/// A message that is cut short, or is over `most_bytes`, will not open.
async fn read_message(stream: &mut TcpStream, most_bytes: u64) -> io::Result<Vec<u8>> {
    let (length, mut message) = (stream.read_u64().await?, Vec::new());
    stream
        .take(length.min(most_bytes))
        .read_to_end(&mut message)
        .await?;
    Ok(message)
}
