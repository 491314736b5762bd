//! Refuses an expression that the parser could not read safely, from its tokens alone.
//!
//! The parser's own limit on nesting misses signatures and the left side of operators, and it
//! copies a path at each of its steps. Definitions are parsed in the daemon, for every tenant.

use std::cell::Cell;

use jsonata_core::parser::{Lexer, Token};

use super::QueryError;
use crate::{MAX_JSONATA_NESTING, MAX_JSONATA_PARSE_WORK};

/// The work charged for a token's syntax node, and for each letter of a function signature.
const NODE_WORK: usize = 16;

/// The work of parsing one definition's expressions, in tokens copied.
#[derive(Default)]
pub struct Effort(Cell<usize>);

impl Effort {
    pub fn spend(&self, work: usize) -> Result<(), QueryError> {
        self.0.set(self.0.get().saturating_add(work));
        if self.0.get() > MAX_JSONATA_PARSE_WORK {
            return Err(QueryError::TooIntricate);
        }
        Ok(())
    }
}

/// The tokens between two brackets. Commas and semicolons divide them into items.
#[derive(Default)]
struct Group {
    tokens: usize,
    /// The tokens since the last operator, which may form one path.
    operand_tokens: usize,
    /// The operators of the current item. Each may make the item's tree one level deeper.
    operators: usize,
    /// The depth of the deepest group in the current item.
    inner_depth: usize,
    /// The depth of the deepest item.
    depth: usize,
}

impl Group {
    fn count(&mut self, tokens: usize) {
        self.tokens += tokens;
        self.operand_tokens += tokens;
    }

    fn enclose(&mut self, inner: &Self) {
        self.count(inner.tokens);
        self.inner_depth = self.inner_depth.max(inner.depth);
    }
}

/// Checks nesting and parsing work. Syntax errors are left to the parser, which stops at the first.
pub fn check(source: &str, effort: &Effort) -> Result<(), QueryError> {
    let mut lexer = Lexer::new(source.into());
    let (mut group, mut around) = (Group::default(), Vec::new());
    let (mut follows_parenthesis, mut may_be_signature) = (false, false);
    loop {
        let token = lexer.next_token().unwrap_or(Token::Eof);
        may_be_signature |= follows_parenthesis && token == Token::LessThan;
        may_be_signature &= token != Token::LeftBrace;
        follows_parenthesis = token == Token::RightParen;
        effort.spend(match &token {
            Token::Identifier(letters) if may_be_signature => letters.len() * NODE_WORK,
            _ => NODE_WORK,
        })?;
        group.count(1);
        match token {
            Token::Eof if around.is_empty() => return Ok(()),
            Token::LeftParen | Token::LeftBracket | Token::LeftBrace => {
                group.operators += 1;
                around.push(std::mem::take(&mut group));
            }
            Token::RightParen | Token::RightBracket | Token::RightBrace | Token::Eof => {
                let inner = std::mem::replace(&mut group, around.pop().unwrap_or_default());
                group.enclose(&inner);
                // A call at the end of a path copies the path and the arguments.
                if token == Token::RightParen {
                    effort.spend(group.operand_tokens)?;
                }
            }
            Token::Dot => effort.spend(group.operand_tokens)?,
            Token::Comma | Token::Semicolon => {
                (group.operators, group.inner_depth, group.operand_tokens) = (0, 0, 0);
            }
            // These operators can occur within a path, so they do not end the operand.
            Token::At
            | Token::Hash
            | Token::Caret
            | Token::Percent
            | Token::Star
            | Token::StarStar
            | Token::And
            | Token::Or
            | Token::In => group.operators += 1,
            _ if is_operand(&token) => {}
            _ => (group.operators, group.operand_tokens) = (group.operators + 1, 0),
        }
        group.depth = group.depth.max(group.operators + group.inner_depth);
        if around.len() + group.depth > MAX_JSONATA_NESTING {
            return Err(QueryError::TooDeep);
        }
    }
}

fn is_operand(token: &Token) -> bool {
    matches!(
        token,
        Token::String(_)
            | Token::Number(_)
            | Token::True
            | Token::False
            | Token::Null
            | Token::Undefined
            | Token::Regex { .. }
            | Token::Identifier(_)
            | Token::Variable(_)
            | Token::ParentVariable(_)
            | Token::Function(_)
    )
}
