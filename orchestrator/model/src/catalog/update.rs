//! Updates to `$LATEST`: recording their outcome, and combining a failed update with the next.

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use super::{Failure, FunctionRecord, State, Version, VersionId};

/// How long a failed update can be combined with the next update. See `with_failed_half`.
const OTHER_HALF: SignedDuration = SignedDuration::from_mins(15);

/// The state of the last update. The old `$LATEST` serves until the update's init has succeeded.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Update {
    Successful,
    InProgress(Box<Version>),
    Failed(Box<Version>, Failure),
}

impl FunctionRecord {
    /// The version of the update in progress, or `$LATEST` if no update is in progress.
    pub fn newest(&self) -> &Version {
        match &self.update {
            Update::InProgress(version) => version,
            Update::Successful | Update::Failed(..) => &self.latest,
        }
    }

    pub fn is_changing(&self) -> bool {
        self.pending(VersionId::Latest).is_some()
    }

    /// The version, if its init has yet to succeed or fail.
    pub fn pending(&self, id: VersionId) -> Option<&Version> {
        let version = match id {
            VersionId::Latest => self.newest(),
            VersionId::Published(number) => self.versions.get(&number)?,
        };
        (version.state == State::Pending).then_some(version)
    }

    /// Replaces a pending version with the version whose init succeeded, or marks it as failed.
    pub fn settle(&mut self, id: VersionId, verdict: Result<Version, Failure>) {
        let Some(pending) = self.pending(id).cloned() else {
            return;
        };
        let (mut settled, failure) = match verdict {
            Ok(proved) => (proved, None),
            Err(failure) => (pending, Some(failure)),
        };
        settled.fallback = None;
        settled.state = failure.clone().map_or(State::Active, State::Failed);
        match (id, failure, &self.update) {
            (VersionId::Published(number), ..) => drop(self.versions.insert(number, settled)),
            (_, Some(failure), Update::InProgress(_)) if self.latest.state == State::Active => {
                self.update = Update::Failed(Box::new(settled), failure);
            }
            _ => (self.latest, self.update) = (settled, Update::Successful),
        }
    }

    /// Lambda's clients change code and settings in two calls, and each change may fail alone, as
    /// when a handler is renamed. If `new` changes only the code or only the settings, and a recent
    /// failed update changed only the other, returns a version with both changes.
    pub fn with_failed_half(&self, new: &Version, now: Timestamp) -> Option<Version> {
        let Update::Failed(failed, _) = &self.update else {
            return None;
        };
        let is_recent = now.duration_since(failed.deployed) < OTHER_HALF;
        let serving = &self.latest;
        let only_code = |it: &Version| it.code != serving.code && it.is_configured_like(serving);
        let only_settings =
            |it: &Version| it.code == serving.code && !it.is_configured_like(serving);
        let mut halves = [(&**failed, new), (new, &**failed)].into_iter();
        let (code, settings) =
            halves.find(|(a, b)| is_recent && only_code(a) && only_settings(b))?;
        Some(Version {
            code: code.code.clone(),
            ..settings.revised()
        })
    }
}

#[cfg(test)]
mod tests {
    use fcfaas_store::Digest;

    use super::*;
    use crate::catalog::{Code, Settings};

    #[test]
    fn a_failed_update_joins_only_its_other_half_and_only_for_a_while() {
        let code = |bytes: &[u8]| Code::describe(Digest::of(bytes), bytes);
        let first = Version::new(code(b"old"), Settings::default());
        let mut record = FunctionRecord::new(Default::default(), first.clone());
        record.settle(VersionId::Latest, Ok(first.clone()));
        let with_code = |bytes| Version {
            code: code(bytes),
            ..first.revised()
        };
        record.update = Update::InProgress(Box::new(with_code(b"new")));
        let (kind, reason) = Default::default();
        record.settle(VersionId::Latest, Err(Failure { code: kind, reason }));
        assert_eq!(
            (&record.latest.state, &record.latest.code),
            (&State::Active, &first.code)
        );

        let (mut renamed, now) = (first.revised(), Timestamp::now());
        renamed.settings.handler = Some("main.handler".into());
        let both = record.with_failed_half(&renamed, now).unwrap();
        assert_eq!(
            (both.code, both.settings),
            (code(b"new"), renamed.settings.clone())
        );
        assert!(
            record
                .with_failed_half(&renamed, now + OTHER_HALF)
                .is_none()
        );
        assert!(record.with_failed_half(&with_code(b"newer"), now).is_none());
    }
}
