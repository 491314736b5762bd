//! Calls of intrinsic functions, such as `States.Format('{}', $.name)`.

mod format;
mod functions;

use crate::cursor::{Cursor, Parsed};
use crate::failure::Fault;
use crate::jsonpath::Path;
use crate::scope::Scope;
use crate::spelling::suggestion;
use crate::value::Value;
use functions::{Arguments, FUNCTIONS, Function};

#[derive(Debug)]
pub struct Intrinsic {
    function: &'static Function,
    arguments: Vec<Argument>,
}

#[derive(Debug)]
enum Argument {
    Literal(Value),
    Path(Path),
    Call(Intrinsic),
}

impl Intrinsic {
    pub fn parse(text: &str) -> Parsed<Self> {
        Cursor::whole(text, |cursor| cursor.nested(Self::parse_call))
    }

    fn parse_call(cursor: &mut Cursor<'_>) -> Parsed<Self> {
        cursor.skip_spaces();
        let name = cursor.take_while(|c| c.is_ascii_alphanumeric() || c == '.');
        let Some(function) = FUNCTIONS.iter().find(|function| function.name == name) else {
            let nearest = suggestion(name, FUNCTIONS.iter().map(|function| function.name));
            return Err(cursor.error(format!("there is no function {name}{nearest}")));
        };
        cursor.expect("(")?;
        let mut arguments = Vec::new();
        if !cursor.token(")") {
            // A template keeps its escapes, which tell `\{\}` from `{}`.
            let mut is_template = name == "States.Format";
            arguments = cursor.separated(",", |cursor| {
                Argument::parse(cursor, std::mem::take(&mut is_template))
            })?;
            cursor.expect(")")?;
        }
        if !function.arity.contains(&arguments.len()) {
            return Err(cursor.error(format!("{name} cannot take {} arguments", arguments.len())));
        }
        Ok(Self {
            function,
            arguments,
        })
    }

    pub fn evaluate(&self, input: &Value, scope: &Scope<'_>) -> Result<Value, Fault> {
        scope.time_left()?;
        let values = self.arguments.iter().map(|argument| match argument {
            Argument::Literal(value) => Ok(value.clone()),
            Argument::Path(path) => path.require(input, scope),
            Argument::Call(call) => call.evaluate(input, scope),
        });
        let values = values.collect::<Result<Vec<_>, _>>()?;
        (self.function.run)(&Arguments {
            function: self.function.name,
            values: &values,
            env: scope.env,
        })
    }
}

impl Argument {
    fn parse(cursor: &mut Cursor<'_>, keeps_escapes: bool) -> Parsed<Self> {
        if cursor.take("'") {
            string(cursor, keeps_escapes).map(Self::Literal)
        } else if cursor.peek() == Some('$') {
            Path::parse_argument(cursor).map(Self::Path)
        } else if cursor.rest().starts_with("States.") {
            cursor.nested(Intrinsic::parse_call).map(Self::Call)
        } else {
            cursor.scalar().map(Self::Literal)
        }
    }
}

fn string(cursor: &mut Cursor<'_>, keeps_escapes: bool) -> Parsed<Value> {
    let mut text = String::new();
    loop {
        text.push_str(cursor.take_while(|c| c != '\'' && c != '\\'));
        if !cursor.take("\\") {
            cursor.expect("'")?;
            return Ok(text.as_str().into());
        }
        let escaped = cursor.take_char().filter(|c| format::ESCAPED.contains(c));
        let escaped =
            escaped.ok_or_else(|| cursor.error(r"a backslash may only precede ', {, } or \"))?;
        text.extend(keeps_escapes.then_some('\\'));
        text.push(escaped);
    }
}
