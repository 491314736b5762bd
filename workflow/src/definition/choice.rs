//! Reads the rules of a Choice state.

use std::cmp::Ordering;

use super::fields::{Fields, Language};
use super::graph::{Builder, Graph};
use super::state::output;
use crate::jsonata::Sees;
use crate::model::Exit;
use crate::rule::{Kind, Pattern, Rule, Test};
use crate::setting::{BOOLEAN, STRING, TIMESTAMP};
use crate::template::Template;
use crate::value::Value;

#[derive(Clone, Copy)]
enum Operator {
    And,
    Or,
    Not,
    IsPresent,
    Is(Kind),
    Matches,
    Compare(Kind, fn(Ordering) -> bool),
    CompareWithPath(Kind, fn(Ordering) -> bool),
}

/// Lists the operators by name. Each comparison also has a variant whose name ends in `Path`.
macro_rules! operators {
    ($($kind:ident: $($relation:ident $holds:ident),+;)+) => {
        [
            ("And", Operator::And),
            ("Or", Operator::Or),
            ("Not", Operator::Not),
            ("IsPresent", Operator::IsPresent),
            ("IsNull", Operator::Is(Kind::Null)),
            ("StringMatches", Operator::Matches),
            $(
                (concat!("Is", stringify!($kind)), Operator::Is(Kind::$kind)),
                $(
                    (concat!(stringify!($kind), stringify!($relation)), Operator::Compare(Kind::$kind, Ordering::$holds)),
                    (
                        concat!(stringify!($kind), stringify!($relation), "Path"),
                        Operator::CompareWithPath(Kind::$kind, Ordering::$holds),
                    ),
                )+
            )+
        ]
    };
}

const OPERATORS: [(&str, Operator); 42] = operators! {
    Boolean: Equals is_eq;
    Numeric: Equals is_eq, LessThan is_lt, LessThanEquals is_le, GreaterThan is_gt, GreaterThanEquals is_ge;
    String: Equals is_eq, LessThan is_lt, LessThanEquals is_le, GreaterThan is_gt, GreaterThanEquals is_ge;
    Timestamp: Equals is_eq, LessThan is_lt, LessThanEquals is_le, GreaterThan is_gt, GreaterThanEquals is_ge;
};

impl Builder {
    /// Reads `Choices`. `default` is the state's own exit, whose `OutputPath` applies to every
    /// rule.
    pub fn choices(
        &mut self,
        fields: &Fields<'_>,
        default: &Exit,
        graph: &mut Graph,
    ) -> Vec<(Rule, Exit)> {
        let is_json_path = fields.language == Language::JsonPath;
        let output_path = default.output.as_ref().filter(|_| is_json_path);
        let choices = fields.each("Choices", false, |choice| {
            choice.require("Next");
            let exit = Exit {
                assign: self.assignments(choice, Sees::Input, graph),
                output: output(choice, Sees::Input, "the state's OutputPath")
                    .or(output_path.cloned()),
                next: graph.target(choice, "Next"),
                ..Exit::default()
            };
            Some((rule(choice)?, exit))
        });
        choices.into_iter().flatten().collect()
    }
}

fn rule(fields: &Fields<'_>) -> Option<Rule> {
    let condition = fields.get_in(Language::Jsonata, "Condition", "Variable and an operator");
    let variable = fields.get_in(Language::JsonPath, "Variable", "Condition");
    let present = OPERATORS.iter().filter_map(|(name, operator)| {
        let operand = fields.get_in(Language::JsonPath, name, "Condition")?;
        Some((*name, *operator, operand))
    });
    let present: Vec<_> = present.collect();
    if fields.language == Language::Jsonata {
        fields.require("Condition");
        let condition = fields.in_place("Condition", condition?, &BOOLEAN)?;
        return Some(Rule::Condition(condition));
    }
    let &[(name, operator, operand)] = present.as_slice() else {
        let message = "a rule has exactly one operator, such as StringEquals or And";
        fields.invalid(present.get(1).map_or("", |(name, ..)| name), message);
        return None;
    };

    let nested = || -> Option<Vec<_>> { fields.each(name, false, rule).into_iter().collect() };
    let negated = || fields.inner(name, rule).flatten();
    let logical = match operator {
        Operator::And => nested().map(Rule::And),
        Operator::Or => nested().map(Rule::Or),
        Operator::Not => negated().map(|rule| Rule::Not(rule.into())),
        _ => {
            fields.require("Variable");
            let test = test(fields, name, operator, operand);
            return Some(Rule::Test(fields.path("Variable", variable?)?, test?));
        }
    };
    if variable.is_some() {
        fields.clash("Variable", name);
    }
    logical
}

fn test(fields: &Fields<'_>, name: &str, operator: Operator, operand: &Value) -> Option<Test> {
    match operator {
        Operator::And | Operator::Or | Operator::Not => None,
        Operator::IsPresent => fields.typed(name, operand, &BOOLEAN).map(Test::IsPresent),
        Operator::Is(kind) => Some(Test::Is(kind, fields.typed(name, operand, &BOOLEAN)?)),
        Operator::Matches => {
            let pattern = Pattern::parse(&fields.typed(name, operand, &STRING)?);
            if pattern.is_none() {
                fields.invalid(name, r"a backslash may only precede * or \");
            }
            pattern.map(Test::Matches)
        }
        Operator::CompareWithPath(kind, holds) => {
            Some(Test::Compare(kind, holds, fields.reference(name, operand)?))
        }
        Operator::Compare(kind, holds) => {
            if !kind.includes(operand) {
                let wanted = match kind {
                    Kind::Null | Kind::Boolean => BOOLEAN.wanted,
                    Kind::Numeric => "a number",
                    Kind::String => STRING.wanted,
                    Kind::Timestamp => TIMESTAMP.wanted,
                };
                fields.invalid(name, format!("it must be {wanted}"));
            }
            let constant = Template::Constant(operand.clone());
            Some(Test::Compare(kind, holds, constant))
        }
    }
}
