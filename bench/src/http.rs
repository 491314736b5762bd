//! Reads the requests that the benchmarks' stub servers get.

use std::io::{self, BufRead, Read};

pub(crate) struct Request {
    /// The request line, and then the headers.
    pub head: Vec<String>,
    pub body: Vec<u8>,
}

impl Request {
    /// `None` once the client has closed its connection.
    pub fn read(client: &mut impl BufRead) -> io::Result<Option<Self>> {
        let lines = client.lines().map_while(Result::ok);
        let mut request = Self {
            head: lines.take_while(|line| !line.is_empty()).collect(),
            body: Vec::new(),
        };
        let length = request
            .header("content-length")
            .and_then(|it| it.parse().ok());
        (client.take(length.unwrap_or(0))).read_to_end(&mut request.body)?;
        Ok(Some(request).filter(|it| !it.head.is_empty()))
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        let mut fields = self.head.iter().filter_map(|line| line.split_once(": "));
        fields.find_map(|(key, value)| key.eq_ignore_ascii_case(name).then_some(value))
    }
}
