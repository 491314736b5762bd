//! Why a network setting is invalid.

/// The most words in a setting, since each new flow is matched against every word.
pub(crate) const MAX_WORDS: usize = 256;

/// Why a text is not a [`Policy`](crate::Policy) or a part of one.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum ParseError {
    /// There are no words.
    #[error("the network setting is empty; write `open`, `off` or a list of destinations")]
    Empty,
    /// There are too many words.
    #[error("the network setting has over {MAX_WORDS} words; join some into networks or domains")]
    TooLong,
    /// `off` appears beside other words.
    #[error("`off` must be the only word of a network setting")]
    OffNotAlone,
    /// `open` has ports.
    #[error("`open` takes no port; for one port of every address write 0.0.0.0/0:PORT")]
    OpenWithPorts,
    /// `host` has no ports.
    #[error("`host` needs a port, as in host:5432")]
    HostWithoutPorts,
    /// A bad address.
    #[error("{0:?} is not an IPv4 address or network; write it as 10.0.0.5 or 10.0.0.0/8")]
    Block(String),
    /// A bad port.
    #[error("{0:?} is not a port or a range of ports; write it as 443 or 8000-8099")]
    Ports(String),
    /// A bad name.
    #[error("{0:?} is not a name; write it as db.example.com or *.example.com")]
    Name(String),
}
