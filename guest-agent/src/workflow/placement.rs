//! Where a waiting task runs: in a sandbox that is ready, in a new one, or in a clone of its
//! function. It is decided from measured times and free processors, with no I/O.

use std::time::Duration;

/// A new measurement has a weight of one in this many in the running mean.
const SMOOTHING: u32 = 4;
/// A task that uses less than this share of a processor is taken to be mostly waiting.
const WAITING_CPU_SHARE: f64 = 0.1;
/// With fewer free processors than this, the guest counts as saturated.
const MIN_FREE_CPUS: f64 = 0.25;

/// The measured costs of one function. Each is zero until it has been measured.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Costs {
    /// The duration of a task.
    pub task: Duration,
    /// The share of a task's duration that it spends on a processor.
    pub cpu_share: f64,
    pub init: Duration,
    pub rewind: Duration,
    /// The time that a spill adds to a task.
    pub spill: Duration,
}

impl Costs {
    pub fn count_init(&mut self, took: Duration) {
        self.init = smoothed(self.init, took);
    }

    pub fn count_spill(&mut self, added: Duration) {
        self.spill = smoothed(self.spill, added);
    }

    pub fn count_task(&mut self, took: Duration, cpu_time: Option<Duration>) {
        self.task = smoothed(self.task, took);
        self.cpu_share = cpu_time.map_or(self.cpu_share, |used| share(used, took));
    }

    /// Updates the duration and the CPU share from a task that is still running.
    pub fn with_unfinished(self, age: Duration, cpu_time: Duration) -> Self {
        Self {
            task: self.task.max(age),
            cpu_share: share(cpu_time, age),
            ..self
        }
    }
}

fn smoothed(mean: Duration, sample: Duration) -> Duration {
    match mean.is_zero() {
        true => sample,
        false => (mean * (SMOOTHING - 1) + sample) / SMOOTHING,
    }
}

fn share(part: Duration, whole: Duration) -> f64 {
    part.div_duration_f64(whole.max(Duration::from_micros(1)))
        .min(1.0)
}

/// One function's backlog, and the room that there is for it.
#[derive(Debug, Clone, Copy)]
pub(super) struct Backlog {
    pub costs: Costs,
    pub waiting: u32,
    pub has_ready_sandbox: bool,
    /// The function's sandboxes, including those that are starting.
    pub sandboxes: u32,
    pub starting: u32,
    /// The sandboxes that need only a rewind before they can take a task.
    pub returning: u32,
    /// The guest's processors, less what running tasks use.
    pub free_cpus: f64,
    /// Inits that are running, of any function.
    pub inits: u32,
    /// Whether there is memory for another sandbox.
    pub can_grow: bool,
    /// The host's free processors, less what spills use. `None` if there can be no spill.
    pub free_host_cpus: Option<f64>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Decision {
    /// Give the first task to the ready sandbox.
    Run,
    Grow,
    /// Send the last task to the host, and count this many of the host's processors as taken.
    Spill(f64),
    Wait,
}

impl Backlog {
    pub fn decide(&self) -> Decision {
        let Costs {
            init,
            spill,
            cpu_share,
            ..
        } = self.costs;
        // Tasks that compete for processors each get a small share, but would use more.
        let is_saturated = self.free_cpus < MIN_FREE_CPUS;
        let wanted_cpu = if is_saturated && cpu_share >= WAITING_CPU_SHARE {
            1.0
        } else {
            cpu_share
        };
        // On a saturated guest, a task is held back from a ready sandbox so that it can spill.
        if self.has_ready_sandbox
            && (!is_saturated || self.waiting == 1 || self.free_host_cpus.is_none())
        {
            return Decision::Run;
        }
        if self.sandboxes == 0 {
            return match self.free_host_cpus {
                Some(_) if spill < init || !self.can_grow => Decision::Spill(wanted_cpu),
                _ if self.can_grow => Decision::Grow,
                _ => Decision::Wait,
            };
        }
        // How long the last task would wait with the sandboxes that there are.
        let unprovided = self.waiting.saturating_sub(self.returning);
        let mut delay = self.costs.task * unprovided.div_ceil(self.sandboxes);
        if self.can_grow && !is_saturated && delay > init {
            // An init waits for the kernel about as long as it runs, so two can share a processor.
            if unprovided > self.starting && f64::from(self.inits) < 2.0 * self.free_cpus {
                return Decision::Grow;
            }
            delay = delay.min(init.mul_f64(f64::from(self.waiting) / self.free_cpus.max(1.0)));
        }
        let has_room = |free: f64| {
            free >= wanted_cpu.max(WAITING_CPU_SHARE)
                || (!self.can_grow && cpu_share < WAITING_CPU_SHARE)
        };
        match self.free_host_cpus {
            Some(free) if delay > 2 * spill && has_room(free) => Decision::Spill(wanted_cpu),
            _ => Decision::Wait,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Forty tasks wait for two sandboxes, in a guest with two processors on a host with six more.
    fn backlog(task_ms: u64, cpu_share: f64) -> Backlog {
        let ms = Duration::from_millis;
        Backlog {
            costs: Costs {
                task: ms(task_ms),
                init: ms(60),
                rewind: ms(1),
                spill: ms(15),
                cpu_share,
            },
            waiting: 40,
            has_ready_sandbox: false,
            sandboxes: 2,
            starting: 0,
            returning: 0,
            free_cpus: 2.0 - 2.0 * cpu_share,
            inits: 0,
            can_grow: true,
            free_host_cpus: Some(6.0),
        }
    }

    #[test]
    fn quick_tasks_are_worth_neither_an_init_nor_a_spill() {
        assert_eq!(backlog(1, 1.0).decide(), Decision::Wait);
        assert_eq!(backlog(1, 0.0).decide(), Decision::Wait);
    }

    #[test]
    fn tasks_that_sleep_get_sandboxes_as_fast_as_the_guest_can_start_them() {
        let view = Backlog {
            free_host_cpus: Some(0.0),
            ..backlog(1000, 0.0)
        };
        assert_eq!(view.decide(), Decision::Grow);
        assert_eq!(Backlog { inits: 4, ..view }.decide(), Decision::Wait);
        assert_eq!(
            Backlog {
                starting: 40,
                ..view
            }
            .decide(),
            Decision::Wait
        );
        // The tasks need no processor, so a full guest spills them even on a busy host.
        assert_eq!(
            Backlog {
                can_grow: false,
                ..view
            }
            .decide(),
            Decision::Spill(0.0)
        );
    }

    #[test]
    fn a_long_task_waits_for_a_sandbox_that_is_being_rewound() {
        for cpu_share in [0.0, 1.0] {
            let view = Backlog {
                waiting: 1,
                returning: 1,
                ..backlog(1000, cpu_share)
            };
            assert_eq!(view.decide(), Decision::Wait);
            assert_ne!(Backlog { waiting: 2, ..view }.decide(), Decision::Wait);
        }
    }

    #[test]
    fn tasks_that_compute_spill_only_to_free_processors() {
        let view = backlog(100, 1.0);
        assert_eq!(view.decide(), Decision::Spill(1.0));
        for free_host_cpus in [Some(0.5), None] {
            assert_eq!(
                Backlog {
                    free_host_cpus,
                    ..view
                }
                .decide(),
                Decision::Wait
            );
        }
    }

    #[test]
    fn a_ready_sandbox_is_used_unless_that_keeps_a_task_from_a_free_processor() {
        let view = Backlog {
            has_ready_sandbox: true,
            ..backlog(100, 1.0)
        };
        assert_eq!(view.decide(), Decision::Spill(1.0));
        assert_eq!(
            Backlog {
                free_cpus: 1.0,
                ..view
            }
            .decide(),
            Decision::Run
        );
        assert_eq!(Backlog { waiting: 1, ..view }.decide(), Decision::Run);
        assert_eq!(
            Backlog {
                free_host_cpus: None,
                ..view
            }
            .decide(),
            Decision::Run
        );
    }

    #[test]
    fn a_function_that_has_lost_its_sandboxes_takes_the_quicker_way() {
        let mut view = Backlog {
            sandboxes: 0,
            free_host_cpus: Some(0.0),
            ..backlog(0, 0.0)
        };
        assert_eq!(view.decide(), Decision::Spill(0.0));
        view.costs.spill = view.costs.init;
        assert_eq!(view.decide(), Decision::Grow);
    }
}
