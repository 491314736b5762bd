//! Pagination. A token holds the last key of its page, so it stays valid when the list changes.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD as BASE64;
use serde_json::{Value, json};

use super::Answer;
use super::error::StatesError;

const USUAL_SIZE: usize = 100;
const MAX_SIZE: usize = 1000;

pub struct Page {
    /// The list's field in the response. Each token includes this name, so no other list takes it.
    field: &'static str,
    pub size: usize,
    /// The last key of the previous page.
    pub after: Option<String>,
}

impl Page {
    pub fn new(
        field: &'static str,
        max_results: Option<usize>,
        token: Option<String>,
    ) -> Result<Self, StatesError> {
        let size = max_results.filter(|&it| it > 0).unwrap_or(USUAL_SIZE);
        if size > MAX_SIZE {
            return Err(StatesError::invalid(format!(
                "maxResults can be at most {MAX_SIZE}"
            )));
        }
        let key = |token: String| {
            let text = String::from_utf8(BASE64.decode(token).ok()?).ok()?;
            Some(text.strip_prefix(field)?.strip_prefix(' ')?.to_owned())
        };
        let after = token.map(|token| key(token).ok_or_else(Self::invalid_token));
        let after = after.transpose()?;
        Ok(Self { field, size, after })
    }

    pub fn invalid_token() -> StatesError {
        StatesError::new("InvalidToken", "the nextToken is not from this list")
    }

    /// How many items it takes to fill the page and to tell whether another follows.
    pub fn needs(&self) -> usize {
        self.size + 1
    }

    /// Builds the response from `rest`: the items after the previous page, each with its key.
    pub fn fill<T>(
        &self,
        rest: impl IntoIterator<Item = (String, T)>,
        show: impl Fn(T) -> Value,
    ) -> Answer {
        let mut rest = rest.into_iter();
        let page = rest
            .by_ref()
            .take(self.size)
            .map(|(key, item)| (key, show(item)));
        self.of(page.collect(), rest.next().is_some())
    }

    /// Builds the response from this page's items, each with its key.
    pub fn of(&self, page: Vec<(String, Value)>, has_more: bool) -> Answer {
        let last = page.last().filter(|_| has_more);
        let token = last.map(|(key, _)| BASE64.encode(format!("{} {key}", self.field)));
        let page: Vec<_> = page.into_iter().map(|(_, item)| item).collect();
        Answer(json!({self.field: page, "nextToken": token}))
    }
}
