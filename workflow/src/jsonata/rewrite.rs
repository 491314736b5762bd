//! Makes an expression pay for the values that it builds.
//!
//! The evaluator bounds time, recursion and sequences, but not memory: `$s & $s` in a loop, or one
//! call of `$pad`, would end the process. So whatever goes into a new value passes through a
//! function of [`budget`], and the built-in functions that can multiply a size are checked first.

use std::mem;

use jsonata_core::ast::{AstNode, BinaryOp};
use jsonata_core::value::with_stack;

use super::usage::Usage;
use super::{Effort, QueryError, budget, extras, tree};

/// No name in an expression has a space, so these cannot be reached or rebound from there.
const GUARD_PREFIX: &str = "guarded ";

/// What stands in for a built-in function. Its other calls are among the [`HELPERS`].
const GUARDS: [(&str, &str); 9] = [
    ("distinct", "function($a)<x:x> { $unique($weigh($a)) }"),
    (
        "match",
        "function($s, $p, $n)<s-fn?:a<o>> { ($afford('match', $s, $p); $match($s, $p, $n)) }",
    ),
    (
        "pad",
        "function($s, $w, $c)<s-ns?:s> { ($afford('pad', $w, $c); $pad($s, $w, $c)) }",
    ),
    (
        "join",
        "function($a, $s)<a<s>s?:s> { ($afford('join', $a, $s); $join($a, $s)) }",
    ),
    (
        "split",
        "function($s, $p, $n)<s-(sf)n?:a<s>> { ($afford('split', $s, $p); $split($s, $p, $n)) }",
    ),
    (
        "replace",
        "function($s, $p, $r, $n)<s-(sf)(sf)n?:s> { ($afford('replace', $s, $p, $r);
            $replace($s, $p, $is_function($r) ? function($m) { $weigh($r($m)) } : $r, $n)) }",
    ),
    (
        "formatInteger",
        "function($n, $p)<n-s:s> { ($afford('integer', $n, $p); $formatInteger($n, $p)) }",
    ),
    (
        "fromMillis",
        "function($n, $p, $z)<n-s?s?:s> { ($afford('time', $p); $fromMillis($n, $p, $z)) }",
    ),
    (
        "now",
        "function($p, $z)<s?s?:s> { ($afford('time', $p); $fromMillis($clock(), $p, $z)) }",
    ),
];

/// What guards call, under names that no variable can hide.
const HELPERS: [(&str, &str); 5] = [
    ("afford", budget::AFFORD),
    ("weigh", budget::WEIGH),
    ("unique", extras::DISTINCT),
    ("clock", extras::CLOCK),
    ("is_function", extras::IS_FUNCTION),
];

/// What parsing and keeping a guard counts as, in terms of [`Effort`].
const GUARD_WORK: usize = 400;

/// A string literal is copied each time that it is evaluated.
const MAX_FREE_LITERAL: usize = 64;

pub fn metered(mut root: AstNode, usage: &Usage, effort: &Effort) -> Result<AstNode, QueryError> {
    Meter { usage }.visit(&mut root, Position::Operand);
    let mut block = Vec::new();
    for (name, source) in GUARDS
        .iter()
        .filter(|(name, _)| usage.names.contains(*name))
    {
        effort.spend(GUARD_WORK)?;
        let mut guard = tree::parse(source)?;
        link(&mut guard);
        let name = AstNode::Variable(format!("{GUARD_PREFIX}{name}"));
        // One of the machine's variables may have this name.
        let guard = AstNode::Function {
            name: extras::FIRST_DEFINED.into(),
            args: vec![name.clone(), guard],
            is_builtin: true,
        };
        block.push(AstNode::Binary {
            op: BinaryOp::ColonEqual,
            lhs: name.into(),
            rhs: guard.into(),
        });
    }
    if block.is_empty() {
        return Ok(root);
    }
    block.push(root);
    Ok(AstNode::Block(block))
}

/// The name that a variable has after the rewrite.
pub fn renamed(name: &str) -> String {
    let is_guarded = GUARDS.iter().any(|(guarded, _)| *guarded == name);
    [if is_guarded { GUARD_PREFIX } else { "" }, name].concat()
}

/// A message with the names that the user wrote.
pub fn restored(message: &str) -> String {
    GUARDS
        .iter()
        .fold(message.to_owned(), |message, (name, _)| {
            message.replace(&renamed(name), name)
        })
}

fn link(guard: &mut AstNode) {
    if let AstNode::Function { name, .. } = guard
        && let Some((_, hidden)) = HELPERS.iter().find(|(written, _)| written == name)
    {
        *name = (*hidden).into();
    }
    tree::children(guard).into_iter().for_each(link);
}

#[derive(Clone, Copy, PartialEq)]
enum Position {
    Operand,
    /// The end of a function's body, where a call must stay a tail call.
    Tail,
    /// Where the evaluator looks at the node's kind: a path's step, or what `~>` calls.
    Fixed,
}

struct Meter<'a> {
    usage: &'a Usage,
}

impl Meter<'_> {
    /// Gives whether evaluating `node` can make a function.
    fn visit(&self, node: &mut AstNode, position: Position) -> bool {
        let meter = self
            .meter_for(node, position)
            .filter(|_| position != Position::Fixed);
        for name in tree::variables(node) {
            *name = renamed(name);
        }
        let positions = positions_in(node, position);
        let mut child_makes_function = false;
        for (index, child) in tree::children(node).into_iter().enumerate() {
            child_makes_function |= with_stack(|| self.visit(child, positions(index)));
        }
        let makes_function = child_makes_function
            || matches!(
                node,
                AstNode::Lambda { .. }
                    | AstNode::Placeholder
                    | AstNode::Transform { .. }
                    | AstNode::Binary {
                        op: BinaryOp::ChainPipe,
                        ..
                    }
            );
        match node {
            // A tail call passes no meter, and each round could keep one more function.
            AstNode::Lambda { body, .. } if child_makes_function => {
                add_toll(body);
            }
            // Nor does a step that gives a function for each item.
            AstNode::Path { steps } if child_makes_function => {
                for step in steps.iter_mut().skip(1) {
                    add_toll_to_step(&mut step.node);
                }
            }
            AstNode::Binary {
                op: BinaryOp::Concatenate,
                lhs,
                rhs,
            } => [lhs, rhs].into_iter().for_each(|operand| weigh(operand)),
            AstNode::Array(items) | AstNode::ArrayGroup(items) => items.iter_mut().for_each(weigh),
            AstNode::Object(members)
            | AstNode::ObjectTransform {
                pattern: members, ..
            } => {
                members.iter_mut().for_each(|(_, value)| weigh(value));
            }
            _ => {}
        }
        if let Some(meter) = meter {
            wrap(node, meter);
        }
        makes_function
    }

    /// The function of [`budget`] that the result of `node` must pass.
    fn meter_for(&self, node: &AstNode, position: Position) -> Option<&'static str> {
        match node {
            AstNode::Function { name, .. } if !self.usage.bound.contains(name) => {
                Some(if name == "append" {
                    budget::SHARE
                } else {
                    budget::WEIGH
                })
            }
            AstNode::Function { .. } | AstNode::Call { .. } => {
                (position != Position::Tail).then_some(budget::TALLY)
            }
            AstNode::Binary {
                op: BinaryOp::ChainPipe | BinaryOp::Range,
                ..
            } => Some(budget::WEIGH),
            AstNode::String(text) if text.len() > MAX_FREE_LITERAL => Some(budget::WEIGH),
            // Such a step can give the same large value for each of many items.
            AstNode::Path { steps } => {
                let repeats = steps
                    .iter()
                    .skip(1)
                    .any(|step| !matches!(step.node, AstNode::Name(_) | AstNode::Object(_)));
                // A `%` further on needs the path's parents, which a call would strip.
                let keeps_parents = steps.iter().any(|step| step.inner_tuple);
                (repeats && !keeps_parents).then_some(budget::WEIGH)
            }
            _ => None,
        }
    }
}

/// The position of each of [`tree::children`], by its index.
fn positions_in(node: &AstNode, own: Position) -> impl Fn(usize) -> Position + use<> {
    let is_tail = own == Position::Tail;
    let (special, position) = match node {
        AstNode::Lambda { .. } => (vec![0], Position::Tail),
        AstNode::Conditional { .. } if is_tail => (vec![1, 2], Position::Tail),
        AstNode::Block(items) if is_tail => (vec![items.len().saturating_sub(1)], Position::Tail),
        AstNode::Block(items) if own == Position::Fixed => {
            (vec![items.len().saturating_sub(1)], Position::Fixed)
        }
        AstNode::Binary {
            op: BinaryOp::ChainPipe,
            ..
        } => (vec![1], Position::Fixed),
        AstNode::Sort { .. } | AstNode::ObjectTransform { .. } | AstNode::Call { .. } => {
            (vec![0], Position::Fixed)
        }
        AstNode::Path { steps } => {
            let filters = |step: &jsonata_core::ast::PathStep| {
                step.stages
                    .iter()
                    .filter(|stage| matches!(stage, jsonata_core::ast::Stage::Filter(_)))
                    .count()
            };
            let starts = steps.iter().scan(0, |next, step| {
                Some(mem::replace(next, *next + 1 + filters(step)))
            });
            (starts.collect(), Position::Fixed)
        }
        _ => (Vec::new(), Position::Operand),
    };
    move |index| {
        if special.binary_search(&index).is_ok() {
            position
        } else {
            Position::Operand
        }
    }
}

/// Makes a part of a new value pay, unless it has paid or is small.
fn weigh(node: &mut AstNode) {
    match node {
        AstNode::Function { name, .. } if name == budget::WEIGH => {}
        AstNode::Binary {
            op: BinaryOp::Concatenate,
            ..
        }
        | AstNode::Array(_)
        | AstNode::ArrayGroup(_)
        | AstNode::Object(_) => {}
        _ => wrap(node, budget::WEIGH),
    }
}

/// Makes the budget count the functions that are held, before each evaluation of `node`.
fn add_toll(node: &mut AstNode) {
    let mut toll = AstNode::Null;
    wrap(&mut toll, budget::TALLY);
    match node {
        AstNode::Block(items) if !items.is_empty() => items.insert(0, toll),
        _ => *node = AstNode::Block(vec![toll, mem::replace(node, AstNode::Null)]),
    }
}

fn add_toll_to_step(step: &mut AstNode) {
    match step {
        AstNode::FunctionApplication(inner) => add_toll(inner),
        AstNode::Lambda { .. } | AstNode::Transform { .. } => {
            add_toll(step);
            *step = AstNode::FunctionApplication(mem::replace(step, AstNode::Null).into());
        }
        _ => {}
    }
}

fn wrap(node: &mut AstNode, meter: &str) {
    let inner = mem::replace(node, AstNode::Null);
    *node = AstNode::Function {
        name: meter.into(),
        args: vec![inner],
        is_builtin: true,
    };
}
