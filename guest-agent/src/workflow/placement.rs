//! Where a waiting task runs: in a sandbox that is ready, in a new one, or in a clone of its
//! function. It is decided from measured times and free processors, with no I/O.

use std::time::Duration;

/// A new measurement counts for one part in this many.
const SMOOTHING: u32 = 4;
/// A task that uses less of a processor than this mostly waits.
const SLEEPY: f64 = 0.1;
/// Less of a processor than this is not worth an init.
const SLIVER: f64 = 0.25;

/// What one function has been seen to cost.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Costs {
    /// Zero, as are the other times, until it has been measured.
    pub task: Duration,
    /// The part of that time in which it ran.
    pub cpu_share: f64,
    pub init: Duration,
    pub rewind: Duration,
    /// What a spill adds to a task.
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

    /// A task that is still running is the latest word on both.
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
pub(super) struct View {
    pub costs: Costs,
    pub waiting: u32,
    pub has_ready_lane: bool,
    /// Those that are starting included.
    pub lanes: u32,
    pub starting: u32,
    /// Those that have only a rewind between them and a task.
    pub returning: u32,
    /// The guest's processors, less what running tasks use.
    pub free_cpus: f64,
    /// Inits that are running, of any function.
    pub inits: u32,
    /// Whether there is memory for another lane.
    pub can_grow: bool,
    /// The host's free processors, less what spills use. `None` if there can be no spill.
    pub free_host_cpus: Option<f64>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Move {
    /// Give the first task to the ready lane.
    Run,
    Grow,
    /// Send the last task out, and count this many of the host's processors as taken.
    Spill(f64),
    Wait,
}

impl View {
    pub fn decide(&self) -> Move {
        let Costs {
            init,
            spill,
            cpu_share,
            ..
        } = self.costs;
        // Tasks that compete for processors each get a small share, but would use more.
        let is_saturated = self.free_cpus < SLIVER;
        let wanted_cpu = if is_saturated && cpu_share >= SLEEPY {
            1.0
        } else {
            cpu_share
        };
        // A task that would only queue for a processor here stays free to spill.
        if self.has_ready_lane
            && (!is_saturated || self.waiting == 1 || self.free_host_cpus.is_none())
        {
            return Move::Run;
        }
        if self.lanes == 0 {
            return match self.free_host_cpus {
                Some(_) if spill < init || !self.can_grow => Move::Spill(wanted_cpu),
                _ if self.can_grow => Move::Grow,
                _ => Move::Wait,
            };
        }
        // How long the last task would wait with the lanes that there are.
        let unprovided = self.waiting.saturating_sub(self.returning);
        let mut delay = self.costs.task * unprovided.div_ceil(self.lanes);
        if self.can_grow && !is_saturated && delay > init {
            // An init waits for the kernel about as long as it runs.
            if unprovided > self.starting && f64::from(self.inits) < 2.0 * self.free_cpus {
                return Move::Grow;
            }
            delay = delay.min(init.mul_f64(f64::from(self.waiting) / self.free_cpus.max(1.0)));
        }
        let has_room =
            |free: f64| free >= wanted_cpu.max(SLEEPY) || (!self.can_grow && cpu_share < SLEEPY);
        match self.free_host_cpus {
            Some(free) if delay > 2 * spill && has_room(free) => Move::Spill(wanted_cpu),
            _ => Move::Wait,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Forty tasks wait for two lanes, in a guest with two processors on a host with six more.
    fn backlog(task_ms: u64, cpu_share: f64) -> View {
        let ms = Duration::from_millis;
        View {
            costs: Costs {
                task: ms(task_ms),
                init: ms(60),
                rewind: ms(1),
                spill: ms(15),
                cpu_share,
            },
            waiting: 40,
            has_ready_lane: false,
            lanes: 2,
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
        assert_eq!(backlog(1, 1.0).decide(), Move::Wait);
        assert_eq!(backlog(1, 0.0).decide(), Move::Wait);
    }

    #[test]
    fn tasks_that_sleep_get_sandboxes_as_fast_as_the_guest_can_start_them() {
        let view = View {
            free_host_cpus: Some(0.0),
            ..backlog(1000, 0.0)
        };
        assert_eq!(view.decide(), Move::Grow);
        assert_eq!(View { inits: 4, ..view }.decide(), Move::Wait);
        assert_eq!(
            View {
                starting: 40,
                ..view
            }
            .decide(),
            Move::Wait
        );
        // They need no processor, so a full guest spills them even on a busy host.
        assert_eq!(
            View {
                can_grow: false,
                ..view
            }
            .decide(),
            Move::Spill(0.0)
        );
    }

    #[test]
    fn a_long_task_waits_for_a_lane_that_is_being_rewound() {
        for cpu_share in [0.0, 1.0] {
            let view = View {
                waiting: 1,
                returning: 1,
                ..backlog(1000, cpu_share)
            };
            assert_eq!(view.decide(), Move::Wait);
            assert_ne!(View { waiting: 2, ..view }.decide(), Move::Wait);
        }
    }

    #[test]
    fn tasks_that_compute_spill_only_to_free_processors() {
        let view = backlog(100, 1.0);
        assert_eq!(view.decide(), Move::Spill(1.0));
        for free_host_cpus in [Some(0.5), None] {
            assert_eq!(
                View {
                    free_host_cpus,
                    ..view
                }
                .decide(),
                Move::Wait
            );
        }
    }

    #[test]
    fn a_ready_lane_is_used_unless_that_keeps_a_task_from_a_free_processor() {
        let view = View {
            has_ready_lane: true,
            ..backlog(100, 1.0)
        };
        assert_eq!(view.decide(), Move::Spill(1.0));
        assert_eq!(
            View {
                free_cpus: 1.0,
                ..view
            }
            .decide(),
            Move::Run
        );
        assert_eq!(View { waiting: 1, ..view }.decide(), Move::Run);
        assert_eq!(
            View {
                free_host_cpus: None,
                ..view
            }
            .decide(),
            Move::Run
        );
    }

    #[test]
    fn a_function_that_has_lost_its_lanes_takes_the_quicker_way() {
        let mut view = View {
            lanes: 0,
            free_host_cpus: Some(0.0),
            ..backlog(0, 0.0)
        };
        assert_eq!(view.decide(), Move::Spill(0.0));
        view.costs.spill = view.costs.init;
        assert_eq!(view.decide(), Move::Grow);
    }
}
