//! Reads the fields that hold paths, templates and expressions.

use super::fields::{Fields, Language};
use super::report::code;
use crate::failure::cut;
use crate::intrinsic::Intrinsic;
use crate::jsonata::{Query, QueryError, Sees};
use crate::jsonpath::{Path, Place};
use crate::model::ResultPath;
use crate::setting::{STRING, Setting, Type};
use crate::template::{Computed, Expression, Template};
use crate::value::{Object, Str, Value};

/// The size limit of the path into a template that is shown as a field's name in messages.
const MAX_FIELD_BYTES: usize = 256;

impl Fields<'_> {
    pub fn path(&self, field: &str, value: &Value) -> Option<Path> {
        let text = self.typed(field, value, &STRING)?;
        Path::parse(&text)
            .inspect_err(|error| self.invalid(field, format!("the JSONPath is faulty: {error}")))
            .ok()
    }

    /// A path that must name one value.
    pub fn reference(&self, field: &str, value: &Value) -> Option<Template> {
        let path = self.path(field, value)?;
        if !path.is_definite() {
            self.invalid(
                field,
                "the JSONPath must name one value, so it can have no wildcard, slice or filter",
            );
        }
        Some(self.computed(field, Expression::Path(path)))
    }

    /// `InputPath`, `OutputPath` or `ItemsPath`, where null selects an empty object.
    pub fn selection(&self, field: &'static str, instead: &str) -> Option<Template> {
        match self.get_in(Language::JsonPath, field, instead)? {
            Value::Null => {
                let empty = Value::object(Vec::new()).inspect_err(|it| self.invalid(field, it));
                empty.ok().map(Template::Constant)
            }
            value if value.as_str() == Some("$") => None,
            value => Some(self.computed(field, Expression::Path(self.path(field, value)?))),
        }
    }

    pub fn result_path(&self) -> Option<ResultPath> {
        let field = "ResultPath";
        let path = match self.get_in(Language::JsonPath, field, "Output")? {
            Value::Null => return Some(ResultPath::Discard),
            value => self.path(field, value)?,
        };
        let place = Place::new(path);
        if place.is_none() {
            let message = "the JSONPath must start at $ and have only names and indexes";
            self.invalid(field, message);
        }
        place.map(ResultPath::At)
    }

    /// Reads `field`, which a JSONPath state may compute with `path_field` and a JSONata state
    /// inline.
    pub fn setting<T>(
        &self,
        field: &'static str,
        path_field: &'static str,
        of_type: &'static Type<T>,
    ) -> Option<Setting<T>> {
        self.one_of(&[field, path_field], false);
        let path = self.get_in(Language::JsonPath, path_field, field);
        let by_path = path.and_then(|value| match path_field {
            "ErrorPath" | "CausePath" => self.path_or_call(path_field, value),
            _ => self.reference(path_field, value),
        });
        let value = self.get(field);
        let in_place = value.and_then(|value| self.in_place(field, value, of_type));
        in_place.or(by_path.map(|template| Setting::Computed(template, of_type)))
    }

    pub fn in_place<T>(
        &self,
        field: &str,
        value: &Value,
        of_type: &'static Type<T>,
    ) -> Option<Setting<T>> {
        let Some(text) = value.as_str().filter(|text| self.is_query(text)) else {
            return self.typed(field, value, of_type).map(Setting::Given);
        };
        let query = self.query(field, text, Sees::Input)?;
        Some(Setting::Computed(query, of_type))
    }

    /// JSON in which the state's query language computes some parts.
    pub fn template(&self, field: &str, value: &Value, sees: Sees) -> Option<Template> {
        let computed = match value {
            Value::String(text) if self.is_query(text) => return self.query(field, text, sees),
            Value::Array(array) => {
                let field = cut(field, MAX_FIELD_BYTES);
                let read = |(index, item)| self.template(&format!("{field}[{index}]"), item, sees);
                let items: Vec<_> = array.items.iter().enumerate().filter_map(read).collect();
                (!items.iter().all(Template::is_constant)).then_some(Template::Array(items))
            }
            Value::Object(object) => {
                let members = self.members(field, object, sees);
                (!members.iter().all(|(_, member)| member.is_constant()))
                    .then_some(Template::Object(members))
            }
            _ => None,
        };
        computed.or_else(|| Some(Template::Constant(value.clone())))
    }

    pub fn members(&self, field: &str, object: &Object, sees: Sees) -> Vec<(Str, Template)> {
        let members = object.members().iter().filter_map(|(name, member)| {
            let field = format!("{}.{}", cut(field, MAX_FIELD_BYTES), &**name);
            match name.strip_suffix(".$") {
                Some(plain) if self.language == Language::JsonPath => {
                    if object.get(plain).is_some() {
                        self.clash(&field, plain);
                    }
                    Some((plain.into(), self.path_or_call(&field, member)?))
                }
                _ => Some((name.clone(), self.template(&field, member, sees)?)),
            }
        });
        members.collect()
    }

    fn path_or_call(&self, field: &str, value: &Value) -> Option<Template> {
        let expression = match value.as_str() {
            // Stop once the report is full: suggestions for misspelt functions are slow to compute.
            _ if self.report.is_full() => return None,
            Some(text) if text.starts_with('$') => Expression::Path(self.path(field, value)?),
            Some(text) if text.trim_start().starts_with("States.") => {
                let call = Intrinsic::parse(text).inspect_err(|error| {
                    self.invalid(field, format!("the intrinsic function is faulty: {error}"))
                });
                Expression::Intrinsic(call.ok()?)
            }
            _ => {
                let message = "it must be a JSONPath or a call of an intrinsic function";
                self.invalid(field, message);
                return None;
            }
        };
        Some(self.computed(field, expression))
    }

    fn query(&self, field: &str, text: &str, sees: Sees) -> Option<Template> {
        let Some(source) = text
            .strip_prefix("{%")
            .and_then(|rest| rest.strip_suffix("%}"))
        else {
            self.invalid(field, "a string that starts with {% must end with %}");
            return None;
        };
        let query = Query::parse(source, sees, &self.report.jsonata_effort).inspect_err(|error| {
            let code = match error {
                QueryError::Syntax(_) => code::INVALID_JSONATA,
                _ => code::UNSUPPORTED_JSONATA,
            };
            self.problem(code, field, error);
        });
        Some(self.computed(field, Expression::Jsonata(query.ok()?)))
    }

    fn computed(&self, field: &str, expression: Expression) -> Template {
        let field = self.locate(field);
        Template::Computed(Computed { field, expression }.into())
    }
}
