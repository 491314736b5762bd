//! Pagination. A marker is the last key of its page, so it stays valid when the list changes.

use axum::Json;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Reply, without_nulls};
use crate::error::ApiError;

const PAGE: usize = 50;

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Paging {
    #[serde(alias = "NextToken")]
    marker: Option<String>,
    #[serde(alias = "MaxResults")]
    max_items: Option<usize>,
}

impl Paging {
    /// Answers with one page of `items` in the field `field`. `items` must be sorted by key.
    pub fn page<T>(
        &self,
        field: &str,
        items: impl IntoIterator<Item = (impl AsRef<str>, T)>,
        show: impl Fn(&str, T) -> Value,
    ) -> Reply {
        self.page_with([field, "NextMarker"], items, show)
    }

    /// Like [`Self::page`], for a service that has another name for the marker.
    pub fn page_with<T>(
        &self,
        [field, marker_field]: [&str; 2],
        items: impl IntoIterator<Item = (impl AsRef<str>, T)>,
        show: impl Fn(&str, T) -> Value,
    ) -> Reply {
        let size = self.max_items.unwrap_or(PAGE).min(PAGE);
        if size == 0 {
            return Err(ApiError::invalid_parameter("MaxItems must be at least 1"));
        }
        let mut rest = items
            .into_iter()
            .filter(|(key, _)| Some(key.as_ref()) > self.marker.as_deref());
        let page: Vec<_> = rest.by_ref().take(size).collect();
        let last = rest.next().and(page.last());
        let marker = last.map(|(key, _)| key.as_ref().to_owned());
        let page = Vec::from_iter(page.into_iter().map(|(key, it)| show(key.as_ref(), it)));
        let shown = json!({field: page, marker_field: marker});
        Ok(Json(without_nulls(shown)))
    }
}
