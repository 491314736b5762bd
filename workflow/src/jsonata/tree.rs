//! Walks JSONata's syntax tree.

use jsonata_core::ast::{AstNode, PathStep, Stage};

use super::QueryError;

pub fn parse(source: &str) -> Result<AstNode, QueryError> {
    jsonata_core::parser::parse(source).map_err(|error| QueryError::Syntax(error.display_message()))
}

pub fn children(node: &mut AstNode) -> Vec<&mut AstNode> {
    fn pairs(pairs: &mut [(AstNode, AstNode)]) -> impl Iterator<Item = &mut AstNode> {
        pairs.iter_mut().flat_map(|(key, value)| [key, value])
    }
    match node {
        AstNode::Path { steps } => steps.iter_mut().flat_map(step_children).collect(),
        AstNode::Binary { lhs, rhs, .. } => vec![lhs, rhs],
        AstNode::Unary { operand: only, .. }
        | AstNode::Lambda { body: only, .. }
        | AstNode::FunctionApplication(only) => vec![only],
        AstNode::Function { args: items, .. }
        | AstNode::Array(items)
        | AstNode::ArrayGroup(items)
        | AstNode::Block(items) => items.iter_mut().collect(),
        AstNode::Call { procedure, args } => [&mut **procedure].into_iter().chain(args).collect(),
        AstNode::Object(members) => pairs(members).collect(),
        AstNode::ObjectTransform { input, pattern } => {
            [&mut **input].into_iter().chain(pairs(pattern)).collect()
        }
        AstNode::Conditional {
            condition: first,
            then_branch: second,
            else_branch: third,
        }
        | AstNode::Transform {
            location: first,
            update: second,
            delete: third,
        } => [&mut **first, second]
            .into_iter()
            .chain(third.as_deref_mut())
            .collect(),
        AstNode::Sort { input, terms } => [&mut **input]
            .into_iter()
            .chain(terms.iter_mut().map(|(term, _)| term))
            .collect(),
        AstNode::String(_)
        | AstNode::Name(_)
        | AstNode::Number(_)
        | AstNode::Boolean(_)
        | AstNode::Null
        | AstNode::Undefined
        | AstNode::Placeholder
        | AstNode::Regex { .. }
        | AstNode::Variable(_)
        | AstNode::ParentVariable(_)
        | AstNode::Wildcard
        | AstNode::Descendant
        | AstNode::Parent(_) => Vec::new(),
    }
}

fn step_children(step: &mut PathStep) -> impl Iterator<Item = &mut AstNode> {
    let filters = step.stages.iter_mut().filter_map(|stage| match stage {
        Stage::Filter(filter) => Some(&mut **filter),
        Stage::KeepArray | Stage::Index(_) => None,
    });
    [&mut step.node].into_iter().chain(filters)
}

/// The variables that `node` itself names, to read, call or bind.
pub fn variables(node: &mut AstNode) -> Vec<&mut String> {
    match node {
        AstNode::Variable(name)
        | AstNode::ParentVariable(name)
        | AstNode::Function {
            name,
            is_builtin: true,
            ..
        } => vec![name],
        AstNode::Lambda { params, .. } => params.iter_mut().collect(),
        AstNode::Path { steps } => steps.iter_mut().flat_map(step_variables).collect(),
        _ => Vec::new(),
    }
}

fn step_variables(step: &mut PathStep) -> impl Iterator<Item = &mut String> {
    let indexes = step.stages.iter_mut().filter_map(|stage| match stage {
        Stage::Index(name) => Some(name),
        Stage::Filter(_) | Stage::KeepArray => None,
    });
    let own = step.focus.iter_mut().chain(&mut step.index_var);
    own.chain(indexes)
}

/// Whether a step has no filter and binds nothing.
pub fn is_plain(step: &PathStep) -> bool {
    step.stages.is_empty() && !step.is_tuple
}

/// The variable and the members of `$name.member.member`.
pub fn as_reference(node: &AstNode) -> Option<(String, Vec<String>)> {
    match node {
        AstNode::Variable(name) => Some((name.clone(), Vec::new())),
        AstNode::Path { steps } if steps.iter().all(is_plain) => {
            let (first, rest) = steps.split_first()?;
            let AstNode::Variable(name) = &first.node else {
                return None;
            };
            let members = rest.iter().map(|step| match &step.node {
                AstNode::Name(member) => Some(member.clone()),
                _ => None,
            });
            Some((name.clone(), members.collect::<Option<_>>()?))
        }
        _ => None,
    }
}
