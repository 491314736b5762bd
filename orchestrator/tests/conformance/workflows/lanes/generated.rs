//! Compares the two kinds of lane on generated machines and payloads.

use fastrand::Rng;
use serde_json::{Map, Value, json};

use super::{THREADS, act, pythons};
use crate::daemon::Daemon;
use crate::workflows::steps::{chain, parallel, with};

/// Values that JSON gives back as they were.
const PLAIN: &str = r#"None; True; False; 0; -7; 2**63 - 1; -2**63; 0.1; -0.0; 1e16; 1.5e-7; ''; 'text'; 'a"b\\c\n\t\x00\x1f\x7f/'; 'é€😀'; 'x' * 2000; 'é"😀\n' * 900; 'y' * 70 + '"' + 'z' * 40000; own.NAME; []; {}; [[1]] * 3; nested(99)"#;
/// Values that JSON changes or refuses.
const ODD: &str = r#"(1, (2,)); {1: 'a', '1': 'b'}; {None: 0, 1.5: 1, True: 2}; decimal.Decimal('1.10'); Point(1, 2); Text('sub'); b'bytes'; 2**70; '\ud83d\ude00'; '\ud800'; float('nan'); float('-inf'); cycle(); {1}; {(1,): 2}; collections.OrderedDict(b=1, a=2); nested(110); nested(130)"#;

struct Generator {
    random: Rng,
    /// The number of nested machines, whose states' names must differ.
    machines: usize,
}

impl Generator {
    fn pick<'a>(&mut self, list: &'a str) -> &'a str {
        self.random
            .choice(Vec::from_iter(list.split("; ")))
            .unwrap()
    }

    fn expression(&mut self, depth: u32) -> String {
        let members = |this: &mut Self| [(); 3].map(|()| this.expression(depth - 1));
        match self.random.u32(..20) {
            0..5 if depth > 0 => format!("[{}]", members(self).join(", ")),
            5..7 if depth > 0 => format!("({})", members(self).join(", ")),
            7..12 if depth > 0 => {
                let [a, b, c] = members(self);
                format!("{{'b': {a}, 'a': {b}, 'é\\n': {c}}}")
            }
            19 => self.pick(ODD).to_owned(),
            _ => self.pick(PLAIN).to_owned(),
        }
    }

    /// `d` is never in a fan-out, and so has no sandbox beside its thread.
    fn task(&mut self, may_be_d: bool) -> Value {
        let function = self.pick(if may_be_d { "a; b; d" } else { "a; b" });
        let code = match self.random.u32(..7) {
            0 => format!("result = {}", self.pick(ODD)),
            1 | 2 => format!("result = [digest(event), {}]", self.expression(2)),
            3 => format!("result = {{'got': event, 'new': {}}}", self.expression(1)),
            4 => "result = spoil(event)".to_owned(),
            5 => "spoil(kept); kept.append(event); result = event".to_owned(),
            _ => return json!({"Type": "Task", "Resource": function}),
        };
        act(function, &code)
    }

    fn nested(&mut self, states: Vec<Value>) -> Value {
        self.machines += 1;
        chain(&format!("m{}-", self.machines), states)
    }

    fn state(&mut self) -> Value {
        match self.random.u32(..16) {
            0 => json!({"Type": "Pass", "Parameters": {"text.$": "States.JsonToString($)"}}),
            1 => with(
                self.task(true),
                json!({"ResultPath": null, "OutputPath": "$"}),
            ),
            2 => {
                let keeper = act(self.pick("a; d"), "kept.append(event); result = event");
                with(keeper, json!({"Assign": {"saved.$": "$.Payload"}}))
            }
            3 => {
                let measured = json!({"Payload": {"is.$": "$.Payload", "bytes.$": "$.SdkHttpMetadata.HttpHeaders.Content-Length"}});
                let code = format!("result = {}", self.expression(2));
                with(act("d", &code), json!({"ResultSelector": measured}))
            }
            4 => {
                let reader = act("b", "time.sleep(0.01); result = digest(event)");
                let branches = [act("a", "result = spoil(event)"), reader, self.task(false)];
                let branches = branches.map(|it| self.nested(vec![it]));
                with(parallel([]), json!({"Branches": branches}))
            }
            5 => {
                let width = self.random.u32(..3);
                let tasks = vec![self.task(width == 1), self.task(width == 1)];
                // Which of two failures ends a Map depends on timing, so every item gets one input.
                let items = json!({"Type": "Pass", "Parameters": {"all.$": "States.Array($, $)"}});
                let map = json!({
                    "Type": "Map", "ItemsPath": "$.all", "MaxConcurrency": width,
                    "ItemProcessor": self.nested(tasks),
                });
                with(
                    parallel([]),
                    json!({"Branches": [self.nested(vec![items, map])]}),
                )
            }
            6..9 => {
                // The error's name shows what the last attempt was given.
                let code = match self.random.u32(..8) {
                    0 => "spoil(event); os._exit(3)",
                    1 => "sys.exit('enough')",
                    _ => "name = 'E' + digest(event); spoil(event); fail(name)",
                };
                let mut task = act(self.pick("a; d"), code);
                if self.random.u32(..5) == 0 {
                    task["Retry"] = json!([{"ErrorEquals": ["States.ALL"], "MaxAttempts": 1}]);
                }
                if self.random.u32(..4) > 0 {
                    task["Catch"] = json!([{"ErrorEquals": ["States.ALL"], "ResultPath": null}]);
                }
                task
            }
            _ => self.task(true),
        }
    }

    /// One machine, whose input chooses one of `cases` sequences.
    fn machine(&mut self, cases: usize) -> Value {
        let (mut states, mut choices) = (Map::new(), Vec::new());
        for case in 0..cases {
            let first = act("d", &format!("result = {}", self.expression(3)));
            let mut steps = vec![with(first, json!({"Assign": {"saved.$": "$.Payload"}}))];
            steps.extend((0..self.random.u32(2..6)).map(|_| self.state()));
            steps.push(act("b", "result = [digest(event), event]"));
            steps.push(json!({"Type": "Pass", "Parameters": {"last.$": "$", "saved.$": "$saved"}}));
            let sequence = self.nested(steps);
            choices
                .push(json!({"Variable": "$", "NumericEquals": case, "Next": sequence["StartAt"]}));
            for (name, mut state) in sequence["States"].as_object().unwrap().clone() {
                let next = state["Next"].clone();
                if let Some(catchers) = state.get_mut("Catch") {
                    catchers[0]["Next"] = next;
                }
                states.insert(name, state);
            }
        }
        states.insert(
            "choose".into(),
            json!({"Type": "Choice", "Choices": choices}),
        );
        json!({"StartAt": "choose", "States": states})
    }
}

/// The bytes of an execution's answer, without its request ids.
fn answer(daemon: &Daemon, workflow: &str, case: usize) -> String {
    let url = format!("{}/fcfaas/v1/workflows/{workflow}/run", daemon.endpoint);
    let text = daemon
        .http
        .post(url)
        .json(&case)
        .send()
        .unwrap()
        .text()
        .unwrap();
    let is_id = |word: &&str| word.len() == 36 && word.matches('-').count() == 4;
    let words = text.split(|it: char| !it.is_ascii_hexdigit() && it != '-');
    (words.filter(is_id)).fold(text.clone(), |text, id| text.replace(id, "ID"))
}

pub fn generated_machines_give_the_same_results_on_both_kinds_of_lane(daemon: &mut Daemon) {
    let seed = std::env::var("FCFAAS_LANES_SEED").map_or(1, |it| it.parse().unwrap());
    let cases = match (daemon.backend.is_vm(), std::env::var_os("FCFAAS_THOROUGH")) {
        (true, _) => 12,
        (false, None) => 25,
        (false, Some(_)) => 100,
    };
    for (offset, runtime) in pythons(daemon).into_iter().enumerate() {
        for name in ["a", "b", "d"] {
            daemon.deploy_actor(name, "", &["--runtime", &runtime]);
        }
        let random = Rng::with_seed(seed + offset as u64);
        let machine = Generator {
            random,
            machines: 0,
        }
        .machine(cases);
        let file = daemon.dir.path().join("generated.json");
        std::fs::write(&file, machine.to_string()).unwrap();
        for (name, lanes) in [("processes", "--lanes=processes"), ("threads", THREADS)] {
            let deployed = daemon.ok(&[
                "workflow",
                "deploy",
                name,
                file.to_str().unwrap(),
                lanes,
                "--json",
            ]);
            assert!(!deployed.contains("keeps its sandbox"), "{deployed}");
        }
        let mut successes = 0;
        for case in 0..cases {
            let (wanted, given) = std::thread::scope(|scope| {
                let wanted = scope.spawn(|| answer(daemon, "processes", case));
                let given = answer(daemon, "threads", case);
                (wanted.join().unwrap(), given)
            });
            assert!(
                wanted == given,
                "{runtime}, case {case}:\n{wanted:.2000}\n{given:.2000}"
            );
            successes += usize::from(wanted.starts_with(r#"{"last""#));
        }
        assert!(
            successes > cases / 4,
            "only {successes} cases reach their ends"
        );
        daemon.delete_all(&["processes", "threads"], &["a", "b", "d"]);
    }
}
