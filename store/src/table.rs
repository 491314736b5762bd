//! The kinds of record, and which of them hosts share.

/// A kind of record.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Table {
    /// The functions that users deployed.
    Functions,
    /// The layers that users published.
    Layers,
    /// The state machines that users deployed.
    Workflows,
    /// The activities that users created.
    Activities,
    /// The queues whose messages go to functions.
    Mappings,
    /// The schedules that users created, each with its latest tick.
    Schedules,
    /// The groups of schedules that users created.
    ScheduleGroups,
    /// Asynchronous requests that have yet to succeed.
    Events,
    /// Asynchronous runs of state machines, until they expire. The keys `KEY.*` belong with `KEY`.
    Executions,
    /// Snapshots of booted guests, which can be rebuilt.
    Bases,
    /// Snapshots of initialised functions, which can be rebuilt.
    Snapshots,
    /// Each tenant's totals of requests and time on this host.
    Usage,
}

impl Table {
    pub(crate) const ALL: [Self; 12] = [
        Self::Functions,
        Self::Layers,
        Self::Workflows,
        Self::Activities,
        Self::Mappings,
        Self::Schedules,
        Self::ScheduleGroups,
        Self::Events,
        Self::Executions,
        Self::Bases,
        Self::Snapshots,
        Self::Usage,
    ];

    pub(crate) fn folder(self) -> &'static str {
        match self {
            Self::Functions => "functions",
            Self::Layers => "layers",
            Self::Workflows => "workflows",
            Self::Activities => "activities",
            Self::Mappings => "mappings",
            Self::Schedules => "schedules",
            Self::ScheduleGroups => "schedule-groups",
            Self::Events => "events",
            Self::Executions => "executions",
            Self::Bases => "bases",
            Self::Snapshots => "snapshots",
            Self::Usage => "usage",
        }
    }

    /// Whether every store that shares a bucket has all records of this table.
    pub(crate) fn is_shared(self) -> bool {
        matches!(
            self,
            Self::Functions
                | Self::Layers
                | Self::Workflows
                | Self::Activities
                | Self::Mappings
                | Self::Schedules
                | Self::ScheduleGroups
        )
    }

    /// Whether each record belongs to one store, and passes to another if that store is lost.
    pub(crate) fn is_work(self) -> bool {
        matches!(self, Self::Events | Self::Executions)
    }

    /// Whether its records can refer to blobs. Events and executions are many and large, so garbage
    /// collection avoids reading them.
    pub(crate) fn has_blobs(self) -> bool {
        !matches!(self, Self::Events | Self::Executions | Self::Usage)
    }

    /// A record's name in a bucket's index.
    pub(crate) fn entry(self, key: &str) -> String {
        format!("{}/{key}", self.folder())
    }

    pub(crate) fn of_entry(name: &str) -> Option<(Self, &str)> {
        let (folder, key) = name.split_once('/')?;
        Some((Self::ALL.into_iter().find(|it| it.folder() == folder)?, key))
    }
}
