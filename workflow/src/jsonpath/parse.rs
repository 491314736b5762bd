//! The syntax of paths.

use super::{Filter, Function, Path, Root, Step};
use crate::cursor::{Cursor, Parsed};
use crate::value::Str;
use crate::{MAX_JSON_DEPTH, variables};

/// The context of a path, which decides where an unquoted name ends.
#[derive(Clone, Copy, PartialEq)]
pub enum Within {
    Field,
    Call,
    Filter,
}

impl Within {
    fn ends_name(self, c: char) -> bool {
        let delimiters = match self {
            Self::Field => ".[](",
            Self::Call => ".[](),",
            Self::Filter => ".[](),<>=!&|",
        };
        c.is_whitespace() || delimiters.contains(c)
    }
}

pub fn path(cursor: &mut Cursor<'_>, within: Within) -> Parsed<Path> {
    let start = cursor.rest();
    let root = root(cursor, within)?;
    let mut steps = Vec::new();
    let mut function = None;
    while function.is_none() {
        if steps.len() > MAX_JSON_DEPTH {
            return Err(cursor.error(format!("it has more than {MAX_JSON_DEPTH} steps")));
        }
        if cursor.take("..") {
            steps.push(Step::Scan);
        } else if !cursor.take(".") && cursor.peek() != Some('[') {
            break;
        }
        if cursor.take("[") {
            steps.push(bracketed(cursor)?);
            cursor.expect("]")?;
        } else if cursor.take("*") {
            steps.push(Step::Wildcard);
        } else {
            let name = unquoted(cursor, within)?;
            if !matches!(steps.last(), Some(Step::Scan)) && cursor.take("()") {
                let unknown = || cursor.error(format!("there is no function {}()", &*name));
                function = Some(function_named(&name).ok_or_else(unknown)?);
            } else {
                steps.push(Step::Member(name));
            }
        }
    }
    Ok(Path {
        source: cursor.since(start).into(),
        root,
        steps,
        function,
    })
}

fn root(cursor: &mut Cursor<'_>, within: Within) -> Parsed<Root> {
    if within == Within::Filter && cursor.take("@") {
        Ok(Root::Current)
    } else if cursor.take("$$") {
        Ok(Root::Context)
    } else if cursor.take("$") {
        Ok(match cursor.take_while(variables::continues_name) {
            "" => Root::Input,
            name => Root::Variable(name.into()),
        })
    } else {
        Err(cursor.error("a path starts with '$'"))
    }
}

fn function_named(name: &str) -> Option<Function> {
    Some(match name {
        "length" | "size" => Function::Length,
        "keys" => Function::Keys,
        "first" => Function::First,
        "last" => Function::Last,
        "min" => Function::Min,
        "max" => Function::Max,
        "sum" => Function::Sum,
        "avg" => Function::Average,
        _ => return None,
    })
}

fn unquoted(cursor: &mut Cursor<'_>, within: Within) -> Parsed<Str> {
    let mut name = String::new();
    loop {
        name.push_str(cursor.take_while(|c| c != '\\' && !within.ends_name(c)));
        if !cursor.take("\\") {
            break;
        }
        name.extend(cursor.take_char());
    }
    if name.is_empty() {
        return Err(cursor.error("expected a name"));
    }
    Ok(name.as_str().into())
}

fn bracketed(cursor: &mut Cursor<'_>) -> Parsed<Step> {
    if cursor.token("*") {
        return Ok(Step::Wildcard);
    }
    if cursor.token("?") {
        cursor.expect("(")?;
        let filter = cursor.nested(Filter::parse)?;
        cursor.expect(")")?;
        return Ok(Step::Filter(filter));
    }
    if matches!(cursor.peek(), Some('\'' | '"')) {
        let names = cursor.separated(",", quoted)?;
        return Ok(match names.as_slice() {
            [only] => Step::Member(only.clone()),
            _ => Step::Members(names),
        });
    }
    let first = integer(cursor)?;
    if cursor.token(":") {
        return Ok(Step::Slice(first, integer(cursor)?));
    }
    let required = |index: Option<i64>, cursor: &Cursor<'_>| {
        index.ok_or_else(|| {
            cursor.error("expected an index, a slice, a quoted name, '*' or a filter")
        })
    };
    let first = required(first, cursor)?;
    if !cursor.token(",") {
        return Ok(Step::Index(first));
    }
    let mut indexes = cursor.separated(",", |cursor| required(integer(cursor)?, cursor))?;
    indexes.insert(0, first);
    Ok(Step::Indexes(indexes))
}

fn integer(cursor: &mut Cursor<'_>) -> Parsed<Option<i64>> {
    cursor.skip_spaces();
    match cursor.take_while(|c| c.is_ascii_digit() || c == '-') {
        "" => Ok(None),
        digits => digits
            .parse()
            .map(Some)
            .map_err(|_| cursor.error("expected an index")),
    }
}

pub fn quoted(cursor: &mut Cursor<'_>) -> Parsed<Str> {
    let Some(quote @ ('\'' | '"')) = cursor.take_char() else {
        return Err(cursor.error("expected a quoted name"));
    };
    let mut text = String::new();
    loop {
        text.push_str(cursor.take_while(|c| c != quote && c != '\\'));
        match cursor.take_char() {
            // On AWS, the other kind of quote needs no escape, so this backslash is part of the
            // name.
            Some('\\') if matches!(cursor.peek(), Some(next @ ('\'' | '"')) if next != quote) => {
                text.push('\\');
            }
            Some('\\') => text
                .push(escaped(cursor).ok_or_else(|| cursor.error("the escape is not complete"))?),
            Some(_) => return Ok(text.as_str().into()),
            None => return Err(cursor.error("the quote is not closed")),
        }
    }
}

fn escaped(cursor: &mut Cursor<'_>) -> Option<char> {
    Some(match cursor.take_char()? {
        'b' => '\u{8}',
        'f' => '\u{c}',
        'n' => '\n',
        'r' => '\r',
        't' => '\t',
        'u' => {
            let digits = cursor.rest().get(..4)?;
            cursor.take(digits);
            char::from_u32(u32::from_str_radix(digits, 16).ok()?)?
        }
        other => other,
    })
}
