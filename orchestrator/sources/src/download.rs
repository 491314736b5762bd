//! Code that has been found but not yet read, and the limits on reading it.

use std::error::Error as StdError;
use std::time::Duration;

use bytes::Bytes;
use fcfaas_model::text::brief;
use fcfaas_model::{Error, ErrorKind, Result, require};
use futures_util::future::BoxFuture;
use futures_util::{Stream, StreamExt};
use tokio::time::timeout;

/// How long a server may send nothing.
pub(crate) const SILENCE_TIMEOUT: Duration = Duration::from_secs(30);
/// Keeps a server that trickles from holding the download's memory for ever.
const DOWNLOAD_TIMEOUT: Duration = Duration::from_secs(15 * 60);

/// A zip or an image archive, ready to be read.
pub struct Download {
    /// The size of what [`Self::read`] returns, and so the memory that it takes.
    pub bytes: usize,
    pub(crate) content: BoxFuture<'static, Result<Vec<u8>>>,
}

impl Download {
    /// Reads the code whole.
    pub async fn read(self) -> Result<Vec<u8>> {
        let read = timeout(DOWNLOAD_TIMEOUT, self.content).await;
        read.map_err(|_| Error::new(ErrorKind::Outage, "the download took over 15 minutes"))?
    }
}

/// Appends `pieces` to `buffer`, and fails as soon as they prove not to have exactly `bytes` bytes.
pub(crate) async fn append_exactly(
    buffer: &mut Vec<u8>,
    bytes: usize,
    mut pieces: impl Stream<Item = Result<Bytes>> + Unpin,
) -> Result<()> {
    let silent = |_| Error::new(ErrorKind::Outage, "the download stalled; try again");
    let mut left = bytes;
    while let Some(piece) = (timeout(SILENCE_TIMEOUT, pieces.next()).await).map_err(silent)? {
        let piece = piece?;
        require!(
            piece.len() <= left,
            "a download has more than its stated {bytes} bytes"
        );
        left -= piece.len();
        buffer.extend_from_slice(&piece);
    }
    require!(
        left == 0,
        "a download has less than its stated {bytes} bytes"
    );
    Ok(())
}

/// The error for a server that failed. Only the log gets the cause, which may name internal hosts.
pub(crate) fn outage(server: &str, cause: &dyn StdError) -> Error {
    let causes = std::iter::successors(Some(cause), |&it| it.source());
    let causes = Vec::from_iter(causes.map(|it| brief(&it.to_string())));
    tracing::warn!("cannot fetch code from {server}: {}", causes.join(": "));
    let message = format!("cannot fetch the code from {server}; the daemon's log has the cause");
    Error::new(ErrorKind::Outage, message)
}

#[cfg(test)]
mod tests {
    use futures_util::stream;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_stream_that_is_endless_short_or_silent_fails() {
        let pieces = || stream::repeat(Ok(Bytes::from_static(b"abc")));
        let mut buffer = Vec::new();
        let endless = append_exactly(&mut buffer, 10, pieces()).await;
        assert!(endless.unwrap_err().to_string().contains("more than"));
        assert_eq!(buffer.len(), 9);
        let short = append_exactly(&mut buffer, 10, pieces().take(3)).await;
        assert!(short.unwrap_err().to_string().contains("less than"));
        let silent = append_exactly(&mut buffer, 10, stream::pending()).await;
        assert!(silent.unwrap_err().is_outage());
    }
}
