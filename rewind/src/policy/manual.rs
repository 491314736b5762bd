//! Keeps the manual's table of system calls equal to the real one.

use std::collections::BTreeSet;

use super::Class;
use super::table::{RULES, Rule};

const MANUAL: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/isolation.md");
const HEADING: &str = "| Class | Calls |\n|---|---|\n";

fn name(class: Class) -> &'static str {
    match class {
        Class::Harmless => "Harmless",
        Class::Swept => "Undone: swept",
        Class::Noticed(_) => "Undone: noticed",
        Class::Refused => "Refused",
        Class::Tainting(_) => "Tainting",
    }
}

fn render() -> String {
    let is_elsewhere = |call, class| {
        let mut others = RULES.iter().filter(|Rule(other, ..)| name(*other) != class);
        others.any(|Rule(_, _, calls)| calls.contains(call))
    };
    let mut table = HEADING.to_owned();
    for rules in RULES.chunk_by(|first, second| name(first.0) == name(second.0)) {
        let class = name(rules[0].0);
        let calls = rules.iter().flat_map(|rule| rule.2);
        let marked = calls.map(|call| {
            format!(
                "`{call}`{}",
                if is_elsewhere(call, class) { "†" } else { "" }
            )
        });
        let sorted = Vec::from_iter(marked.collect::<BTreeSet<_>>());
        table += &format!("| {class} | {} |\n", sorted.join(" "));
    }
    table
}

#[test]
fn the_manual_has_the_table() {
    let manual = std::fs::read_to_string(MANUAL).unwrap();
    let (before, rest) = manual.split_once(HEADING).unwrap();
    let (_, after) = rest.split_once("\n\n").unwrap();
    let current = format!("{before}{}\n{after}", render());
    if std::env::var_os("UPDATE_MANUAL").is_some() {
        std::fs::write(MANUAL, &current).unwrap();
    }
    assert!(
        manual == current,
        "the table has changed; run this with UPDATE_MANUAL=1"
    );
}
