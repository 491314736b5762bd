//! Rewrites an expression so that the values it builds are charged to a memory budget.
//!
//! The evaluator bounds time, recursion and sequences, but not memory: `$s & $s` in a loop, or one
//! call of `$pad`, would end the process. So whatever goes into a new value passes through a
//! function of [`budget`], and the built-in functions that can multiply a size are checked first.

use std::mem;

use jsonata_core::ast::{AstNode, BinaryOp, PathStep, Stage};
use jsonata_core::value::with_stack;

use super::usage::Usage;
use super::{Effort, QueryError, budget, extras, tree};

/// A user cannot write a name with a space, so an expression cannot read or rebind the guards.
const GUARD_PREFIX: &str = "guarded ";

/// Wrappers that replace built-in functions. They call the built-in function and the [`HELPERS`].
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

/// The helpers that guards call, each with a hidden name that no variable can shadow.
const HELPERS: [(&str, &str); 5] = [
    ("afford", budget::CHECK_CALL),
    ("weigh", budget::CHARGE_ALL),
    ("unique", extras::DISTINCT),
    ("clock", extras::CLOCK),
    ("is_function", extras::IS_FUNCTION),
];

/// The [`Effort`] that is charged for parsing and keeping one guard.
const GUARD_WORK: usize = 400;

/// Longer string literals are charged, because a literal is copied each time it is evaluated.
const MAX_FREE_LITERAL: usize = 64;

pub fn metered(mut root: AstNode, usage: &Usage, effort: &Effort) -> Result<AstNode, QueryError> {
    Meter { usage }.visit(&mut root, Position::Operand);
    let mut block = Vec::new();
    let is_used = |name: &str| usage.names.contains(name);
    for (name, source) in GUARDS.iter().filter(|(name, _)| is_used(name)) {
        effort.spend(GUARD_WORK)?;
        let mut guard = tree::parse(source)?;
        link(&mut guard);
        let name = AstNode::Variable(format!("{GUARD_PREFIX}{name}"));
        // A variable of the state machine may have this name, and then takes precedence.
        let guard = call(extras::FIRST_DEFINED, vec![name.clone(), guard]);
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

/// Replaces the guards' hidden names in `message` with the names that the user wrote.
pub fn restored(message: &str) -> String {
    let restore = |message: String, name: &str| message.replace(&renamed(name), name);
    let names = GUARDS.iter().map(|(name, _)| *name);
    names.fold(message.to_owned(), restore)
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
    /// A node that must not be wrapped, as the evaluator inspects its kind: a path's step, or the
    /// right side of `~>`.
    Fixed,
}

struct Meter<'a> {
    usage: &'a Usage,
}

impl Meter<'_> {
    /// Rewrites `node`, and returns whether evaluating it can create a function value.
    fn visit(&self, node: &mut AstNode, position: Position) -> bool {
        let meter = self.meter_for(node, position);
        for name in tree::variables(node) {
            *name = renamed(name);
        }
        let positions = positions_in(node, position);
        let mut child_makes_function = false;
        for (index, child) in tree::children(node).into_iter().enumerate() {
            child_makes_function |= with_stack(|| self.visit(child, positions(index)));
        }
        let makes_function = child_makes_function
            || match node {
                AstNode::Binary { op, .. } => matches!(op, BinaryOp::ChainPipe),
                AstNode::Lambda { .. } | AstNode::Placeholder | AstNode::Transform { .. } => true,
                _ => false,
            };
        match node {
            // A tail call is not charged, yet each iteration could keep one more function alive.
            AstNode::Lambda { body, .. } if child_makes_function => add_count_check(body),
            // A path step that yields a function for each item is not charged either.
            AstNode::Path { steps } if child_makes_function => {
                for step in steps.iter_mut().skip(1) {
                    add_count_check_to_step(&mut step.node);
                }
            }
            AstNode::Binary {
                op: BinaryOp::Concatenate,
                lhs,
                rhs,
            } => [lhs, rhs].into_iter().for_each(|operand| charge(operand)),
            AstNode::Array(items) | AstNode::ArrayGroup(items) => items.iter_mut().for_each(charge),
            AstNode::Object(members)
            | AstNode::ObjectTransform {
                pattern: members, ..
            } => {
                members.iter_mut().for_each(|(_, value)| charge(value));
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
            _ if position == Position::Fixed => None,
            AstNode::Function { name, .. } if !self.usage.bound.contains(name) => {
                match name.as_str() {
                    "append" => Some(budget::CHARGE_SLOTS),
                    _ => Some(budget::CHARGE_ALL),
                }
            }
            AstNode::Function { .. } | AstNode::Call { .. } => {
                (position != Position::Tail).then_some(budget::CHARGE_STRING)
            }
            AstNode::Binary {
                op: BinaryOp::ChainPipe | BinaryOp::Range,
                ..
            } => Some(budget::CHARGE_ALL),
            AstNode::String(text) if text.len() > MAX_FREE_LITERAL => Some(budget::CHARGE_ALL),
            // Such a step can give the same large value for each of many items.
            AstNode::Path { steps } => {
                let mut later = steps.iter().skip(1).map(|step| &step.node);
                let repeats = later.any(|it| !matches!(it, AstNode::Name(_) | AstNode::Object(_)));
                // A later `%` needs the path's parent values, which wrapping it in a call would
                // strip.
                let keeps_parents = steps.iter().any(|step| step.inner_tuple);
                (repeats && !keeps_parents).then_some(budget::CHARGE_ALL)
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
            let is_filter = |stage: &&Stage| matches!(stage, Stage::Filter(_));
            let filters = |step: &PathStep| step.stages.iter().filter(is_filter).count();
            let starts = steps.iter().scan(0, |next, step| {
                Some(mem::replace(next, *next + 1 + filters(step)))
            });
            (starts.collect(), Position::Fixed)
        }
        _ => (Vec::new(), Position::Operand),
    };
    move |index| match special.binary_search(&index) {
        Ok(_) => position,
        Err(_) => Position::Operand,
    }
}

/// Charges a part of a new value in full, unless its own parts are already charged.
fn charge(node: &mut AstNode) {
    match node {
        AstNode::Function { name, .. } if name == budget::CHARGE_ALL => {}
        AstNode::Binary {
            op: BinaryOp::Concatenate,
            ..
        }
        | AstNode::Array(_)
        | AstNode::ArrayGroup(_)
        | AstNode::Object(_) => {}
        _ => wrap(node, budget::CHARGE_ALL),
    }
}

/// Makes the budget count the functions that are held, before each evaluation of `node`.
fn add_count_check(node: &mut AstNode) {
    let check = call(budget::CHARGE_STRING, vec![AstNode::Null]);
    match node {
        AstNode::Block(items) if !items.is_empty() => items.insert(0, check),
        _ => *node = AstNode::Block(vec![check, mem::replace(node, AstNode::Null)]),
    }
}

fn add_count_check_to_step(step: &mut AstNode) {
    match step {
        AstNode::FunctionApplication(inner) => add_count_check(inner),
        AstNode::Lambda { .. } | AstNode::Transform { .. } => {
            add_count_check(step);
            *step = AstNode::FunctionApplication(mem::replace(step, AstNode::Null).into());
        }
        _ => {}
    }
}

fn wrap(node: &mut AstNode, meter: &str) {
    *node = call(meter, vec![mem::replace(node, AstNode::Null)]);
}

fn call(function: &str, args: Vec<AstNode>) -> AstNode {
    AstNode::Function {
        name: function.into(),
        args,
        is_builtin: true,
    }
}
