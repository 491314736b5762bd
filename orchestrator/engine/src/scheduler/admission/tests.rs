use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

#[derive(Debug, Clone, PartialEq, Eq, Default)]
struct Test {
    number: usize,
    class: Class,
    caller: Option<&'static str>,
    abandoned: bool,
    optional: bool,
    depth: u32,
}

impl Job for Test {
    fn class(&self) -> Class {
        self.class
    }

    fn caller(&self) -> Option<&str> {
        self.caller
    }

    fn is_abandoned(&self) -> bool {
        self.abandoned
    }

    fn depth(&self) -> u32 {
        self.depth
    }

    fn is_optional(&self) -> bool {
        self.optional
    }
}

fn of(class: Class) -> Test {
    Test {
        class,
        ..Test::default()
    }
}

fn place_all(admission: &mut Admission<Test>) -> Vec<Placed<Test>> {
    std::iter::from_fn(|| admission.place_next(|_, _| true)).collect()
}

fn run(admission: &mut Admission<Test>, job: Test) -> Option<SlotId> {
    admission.submit(job).ok()?;
    place_all(admission).pop().map(|it| it.slot)
}

fn with_free_slots(slots: &[(Readiness, Option<&str>)]) -> Admission<Test> {
    let mut admission = Admission::new(8, 0);
    for _ in slots {
        admission.open();
    }
    for (id, (readiness, caller)) in (1..).zip(slots) {
        admission.release(id, caller.map(str::to_owned));
        admission.mark(id, *readiness);
    }
    admission
}

#[test]
fn the_cheapest_and_then_the_latest_slot_wins() {
    use Readiness::*;
    let slots = [Warm, Warm, Deduplicating, Settling, Deduplicated].map(|it| (it, None));
    let mut admission = with_free_slots(&slots);
    assert_eq!(
        slots.map(|_| run(&mut admission, Test::default()).unwrap()),
        [2, 1, 4, 3, 5]
    );
}

#[test]
fn a_caller_returns_to_its_slot() {
    let mut admission = with_free_slots(&[
        (Readiness::Settling, Some("a")),
        (Readiness::Warm, Some("b")),
    ]);
    let job = Test {
        caller: Some("a"),
        ..Test::default()
    };
    assert_eq!(run(&mut admission, job), Some(1));
}

#[test]
fn an_abandoned_request_gives_up_its_place() {
    let mut admission = Admission::new(1, 1);
    admission.open();
    admission
        .submit(Test {
            abandoned: true,
            ..Test::default()
        })
        .unwrap();
    admission.submit(Test::default()).unwrap();
    admission.submit(Test::default()).unwrap_err();
}

#[test]
fn events_and_optional_requests_leave_a_quarter_of_the_slots() {
    for job in [
        of(Class::Event),
        Test {
            optional: true,
            depth: 1,
            ..of(Class::Call)
        },
    ] {
        let mut admission = Admission::new(8, 100);
        assert_eq!(
            (0..20)
                .filter_map(|_| run(&mut admission, job.clone()))
                .count(),
            6
        );
        assert_eq!(
            (0..20)
                .filter_map(|_| run(&mut admission, of(Class::Client)))
                .count(),
            2
        );
    }
}

#[test]
fn clients_go_before_events_while_one_event_runs() {
    use Class::*;
    let mut admission = Admission::new(8, 100);
    for class in [Event, Event, Event, Client, Client, Call] {
        admission.submit(of(class)).unwrap();
    }
    let order = place_all(&mut admission).into_iter().map(|it| it.job.class);
    assert!(order.eq([Call, Event, Client, Client, Event, Event]));
}

#[test]
fn a_call_that_is_not_admitted_holds_up_no_other() {
    let mut admission = Admission::new(8, 100);
    for (number, class) in [Class::Call, Class::Call, Class::Client, Class::Client]
        .into_iter()
        .enumerate()
    {
        admission
            .submit(Test {
                number,
                ..of(class)
            })
            .unwrap();
    }
    let placed = std::iter::from_fn(|| admission.place_next(|job, _| job.number % 2 == 1));
    assert!(placed.map(|it| it.job.number).eq([1]));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn the_deepest_request_always_runs_and_the_excess_is_bounded(
        steps in prop::collection::vec((0..6u32, any::<prop::sample::Index>()), 0..300),
    ) {
        const DEEPEST: u32 = 3;
        let mut admission = Admission::new(2, 1000);
        for (depth, pick) in steps {
            let mut busy: Vec<_> = admission.busy.keys().copied().collect();
            busy.sort();
            if depth <= DEEPEST {
                let class = if depth == 0 { Class::Client } else { Class::Call };
                admission.submit(Test { depth, ..of(class) }).unwrap();
            } else if !busy.is_empty() {
                admission.release(*pick.get(&busy), None);
            }
            place_all(&mut admission);
            let waiting = admission.queues.iter().flatten().map(|job| job.depth).max();
            prop_assert!(waiting <= admission.busy.values().map(|it| it.depth).max());
            prop_assert!(admission.busy.len() + admission.free.len() <= 2 + DEEPEST as usize);
        }
    }

    #[test]
    fn every_admitted_request_runs_once_in_order_within_the_limits(
        steps in prop::collection::vec((0..4u8, any::<prop::sample::Index>()), 0..200),
    ) {
        let mut admission = Admission::new(3, 2);
        let (mut busy, mut admitted, mut ran) = (Vec::new(), Vec::new(), Vec::new());
        let draining = std::iter::repeat_n((2, 0), 5);
        let steps = steps.into_iter().map(|(step, pick)| (step, pick.index(24))).chain(draining);
        for (number, (step, pick)) in steps.enumerate() {
            match step {
                0 | 1 => match admission.submit(Test { number, ..Test::default() }) {
                    Ok(()) => admitted.push(number),
                    Err(_) => prop_assert_eq!(admitted.len() - ran.len(), 2),
                },
                2 if !busy.is_empty() => admission.release(busy.remove(pick % busy.len()), None),
                _ => {
                    let id = pick as SlotId;
                    prop_assert!(!(admission.close(id) && busy.contains(&id)));
                }
            }
            for Placed { slot, job, .. } in place_all(&mut admission) {
                prop_assert!(!busy.contains(&slot));
                busy.push(slot);
                ran.push(job.number);
            }
            prop_assert!(busy.len() + admission.free_slots().count() <= 3);
            prop_assert!(admitted.len() == ran.len() || busy.len() == 3);
        }
        prop_assert_eq!(ran, admitted);
    }
}
