//! Finds the names that an expression uses, so that only those are converted and bound for it.

use std::collections::BTreeSet;

use jsonata_core::ast::{AstNode, BinaryOp};

use super::{QueryError, Sees, tree};

const STATES_MEMBERS: [&str; 4] = ["input", "context", "result", "errorOutput"];

#[derive(Debug, Default)]
pub struct Usage {
    /// The variables and functions that the expression names.
    pub names: BTreeSet<String>,
    /// The members of `$states` that the expression reads.
    pub states: BTreeSet<String>,
    /// The names that the expression binds itself.
    pub bound: BTreeSet<String>,
}

impl Usage {
    pub fn of(root: &mut AstNode, sees: Sees) -> Result<Self, QueryError> {
        if starts_from_input(root) {
            return Err(QueryError::NoInput);
        }
        let mut usage = Self::default();
        let (mut uses_of_states, mut uses_with_member) = (0, 0);
        let mut pending = vec![root];
        while let Some(node) = pending.pop() {
            match node {
                AstNode::Variable(name) if name == "states" => uses_of_states += 1,
                AstNode::Lambda { params, .. } => usage.bound.extend(params.iter().cloned()),
                AstNode::Binary {
                    op: BinaryOp::ColonEqual,
                    lhs,
                    ..
                } => {
                    let name = tree::as_reference(lhs).map(|(name, _)| name);
                    usage.bound.extend(name);
                }
                _ => {}
            }
            if let Some(member) = member_of_states(node) {
                uses_with_member += 1;
                usage.states.insert(member.to_owned());
            }
            let names = tree::variables(node).into_iter();
            usage.names.extend(names.map(|name| name.clone()));
            pending.extend(tree::children(node));
        }

        if let Some(missing) = usage.states.iter().find(|member| !sees.has(member))
            && !usage.bound.contains("states")
        {
            return Err(QueryError::NotInStates(missing.clone()));
        }
        if usage.names.contains("eval") && !usage.bound.contains("eval") {
            return Err(QueryError::Eval);
        }
        if uses_of_states > uses_with_member {
            usage.states.extend(STATES_MEMBERS.map(String::from));
        }
        usage.states.retain(|member| sees.has(member));
        Ok(usage)
    }
}

fn member_of_states(node: &AstNode) -> Option<&str> {
    let AstNode::Path { steps } = node else {
        return None;
    };
    let [first, second, ..] = steps.as_slice() else {
        return None;
    };
    match (&first.node, &second.node) {
        (AstNode::Variable(name), AstNode::Name(member))
            if name == "states" && tree::is_plain(first) =>
        {
            Some(member)
        }
        _ => None,
    }
}

/// Detects `$.name`, as written in JSONPath, and a bare `name`. Both need an input, and there is
/// none.
fn starts_from_input(mut node: &AstNode) -> bool {
    loop {
        node = match node {
            AstNode::Name(_) => return true,
            AstNode::Variable(name) => return name.is_empty() || name == "$",
            AstNode::Binary { lhs, .. } => lhs,
            AstNode::Conditional { condition, .. } => condition,
            AstNode::Path { steps } if !steps.is_empty() => &steps[0].node,
            _ => return false,
        };
    }
}
