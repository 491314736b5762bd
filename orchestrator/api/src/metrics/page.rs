//! Writes metric families in Prometheus's format.

use std::fmt::{self, Display};

use prometheus_client::encoding::{DescriptorEncoder, MetricEncoder, NoLabelSet};
use prometheus_client::metrics::MetricType;

use fcfaas_engine::histogram::Histogram;

#[derive(Debug, Clone, Default)]
pub(super) struct Labels(Vec<(&'static str, String)>);

impl Labels {
    pub fn of(name: &'static str, value: impl Display) -> Self {
        Self::default().and(name, value)
    }

    pub fn and(&self, name: &'static str, value: impl Display) -> Self {
        // The encoder does not escape label values, and some values come from guests.
        let value = value.to_string().replace('\\', r"\\");
        let value = value.replace('"', "\\\"").replace('\n', r"\n");
        let mut labels = self.clone();
        labels.0.push((name, value));
        labels
    }
}

pub(super) struct Page<'e>(pub DescriptorEncoder<'e>);

impl Page<'_> {
    pub fn counter(
        &mut self,
        name: &str,
        help: &str,
        all: impl IntoIterator<Item = (Labels, u64)>,
    ) -> fmt::Result {
        self.family(name, help, MetricType::Counter, all, |encoder, value| {
            encoder.encode_counter::<NoLabelSet, _, u64>(&value, None)
        })
    }

    pub fn fractional_counter(
        &mut self,
        name: &str,
        help: &str,
        all: impl IntoIterator<Item = (Labels, f64)>,
    ) -> fmt::Result {
        self.family(name, help, MetricType::Counter, all, |encoder, value| {
            encoder.encode_counter::<NoLabelSet, _, u64>(&value, None)
        })
    }

    pub fn gauge(
        &mut self,
        name: &str,
        help: &str,
        all: impl IntoIterator<Item = (Labels, u64)>,
    ) -> fmt::Result {
        self.family(name, help, MetricType::Gauge, all, |encoder, value| {
            encoder.encode_gauge(&i64::try_from(value).unwrap_or(i64::MAX))
        })
    }

    /// Divides the bucket bounds and the sum by `unit`.
    pub fn histogram<'h, const FIRST: u64>(
        &mut self,
        name: &str,
        help: &str,
        unit: f64,
        all: impl IntoIterator<Item = (Labels, &'h Histogram<FIRST>)>,
    ) -> fmt::Result {
        let write = |encoder: &mut MetricEncoder, histogram: &Histogram<FIRST>| {
            let scaled = |value| value as f64 / unit;
            // The encoder writes `f64::MAX` as `+Inf`.
            let buckets = histogram
                .buckets()
                .map(|(bound, it)| (bound.map_or(f64::MAX, scaled), it));
            let (sum, count) = (scaled(histogram.sum), histogram.count());
            encoder.encode_histogram::<NoLabelSet>(sum, count, &Vec::from_iter(buckets), None)
        };
        self.family(name, help, MetricType::Histogram, all, write)
    }

    fn family<T>(
        &mut self,
        name: &str,
        help: &str,
        kind: MetricType,
        all: impl IntoIterator<Item = (Labels, T)>,
        write: impl Fn(&mut MetricEncoder, T) -> fmt::Result,
    ) -> fmt::Result {
        let mut family = self.0.encode_descriptor(name, help, None, kind)?;
        all.into_iter()
            .try_for_each(|(labels, value)| match labels.0.is_empty() {
                true => write(&mut family, value),
                false => write(&mut family.encode_family(&labels.0)?, value),
            })
    }
}
