//! Reads the fields of one object of a definition, and reports any field that was never read.

use std::cell::RefCell;

use super::report::{MAX_TEXT_BYTES, Report, code};
use crate::failure::cut;
use crate::setting::{STRING, Type};
use crate::spelling::suggestion;
use crate::value::{Object, Value};

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Language {
    #[default]
    JsonPath,
    Jsonata,
}

impl Language {
    fn name(self) -> &'static str {
        match self {
            Self::JsonPath => "JSONPath",
            Self::Jsonata => "JSONata",
        }
    }
}

pub struct Fields<'a> {
    object: &'a Object,
    pub report: &'a Report,
    pub state: Option<&'a str>,
    /// The path from the state to this object, such as `Retry[0]`.
    prefix: String,
    pub language: Language,
    known: RefCell<Vec<&'static str>>,
}

impl<'a> Fields<'a> {
    pub fn of_machine(document: &'a Value, report: &'a Report) -> Option<Self> {
        Self::new(document, report, None, String::new(), Language::JsonPath)
    }

    pub fn of_state(&self, name: &'a str, state: &'a Value) -> Option<Self> {
        Self::new(state, self.report, Some(name), String::new(), self.language)
    }

    pub fn nested(&self, field: &str, value: &'a Value) -> Option<Self> {
        let prefix = self.locate(field);
        Self::new(value, self.report, self.state, prefix, self.language)
    }

    fn new(
        value: &'a Value,
        report: &'a Report,
        state: Option<&'a str>,
        prefix: String,
        language: Language,
    ) -> Option<Self> {
        let Some(object) = value.as_object() else {
            let message = format!("it must be an object, but is {}", value.kind());
            report.add(code::SCHEMA, state, &prefix, &message);
            return None;
        };
        Some(Self {
            object,
            report,
            state,
            prefix,
            language,
            known: RefCell::default(),
        })
    }

    /// A field's full path within its state. An empty `field` gives the path of this object.
    pub fn locate(&self, field: &str) -> String {
        let field = cut(field, MAX_TEXT_BYTES);
        match (self.prefix.as_str(), field) {
            ("", only) | (only, "") => only.to_owned(),
            (prefix, _) => format!("{prefix}.{field}"),
        }
    }

    pub fn problem(&self, code: &'static str, field: &str, message: impl ToString) {
        let (field, message) = (self.locate(field), message.to_string());
        self.report.add(code, self.state, &field, &message);
    }

    pub fn invalid(&self, field: &str, message: impl ToString) {
        self.problem(code::SCHEMA, field, message);
    }

    /// Reports a field that has an effect on AWS, and would have none here.
    pub fn ineffective(&self, field: &str, message: &str) {
        (self.report).add_ineffective(self.state, &self.locate(field), message);
    }

    /// Whether `text` stands for a JSONata expression, and not for itself.
    pub fn is_query(&self, text: &str) -> bool {
        self.language == Language::Jsonata && text.starts_with("{%")
    }

    pub fn has(&self, field: &str) -> bool {
        self.object.get(field).is_some()
    }

    pub fn get(&self, field: &'static str) -> Option<&'a Value> {
        self.known.borrow_mut().push(field);
        self.object.get(field)
    }

    /// Reads a field that only `language` has. `instead` names the other language's equivalent.
    pub fn get_in(
        &self,
        language: Language,
        field: &'static str,
        instead: &str,
    ) -> Option<&'a Value> {
        if language == self.language {
            return self.get(field);
        }
        if self.has(field) {
            self.get(field);
            let (its, ours) = (language.name(), self.language.name());
            let message = format!(
                "it belongs to {its}, but the state's QueryLanguage is {ours}; use {instead}"
            );
            self.invalid(field, message);
        }
        None
    }

    pub fn require(&self, field: &'static str) {
        if !self.has(field) {
            self.invalid(field, "it is required");
        }
    }

    /// Reports if more than one of `fields` is there, or none although one `is_required`.
    pub fn one_of(&self, fields: &[&str], is_required: bool) {
        let mut present = fields.iter().filter(|field| self.has(field));
        match (present.next(), present.next()) {
            (None, _) if is_required => {
                let message = format!("one of {} is required", fields.join(", "));
                self.invalid(fields[0], message);
            }
            (Some(first), Some(second)) => self.clash(second, first),
            _ => {}
        }
    }

    pub fn clash(&self, field: &str, other: &str) {
        self.invalid(field, format!("it cannot stand beside {other}"));
    }

    pub fn typed<T>(&self, field: &str, value: &Value, of_type: &Type<T>) -> Option<T> {
        let typed = (of_type.read)(value);
        if typed.is_none() {
            self.invalid(field, format!("it must be {}", of_type.wanted));
        }
        typed
    }

    /// Reads a field whose value must be a literal.
    pub fn given<T>(&self, field: &'static str, of_type: &Type<T>) -> Option<T> {
        self.typed(field, self.get(field)?, of_type)
    }

    /// Reads a field that must be one of `words`, and returns that word's meaning.
    pub fn word<T: Copy>(&self, field: &'static str, words: &[(&str, T)]) -> Option<T> {
        let given = self.given(field, &STRING)?;
        let found = words.iter().find(|(word, _)| **word == *given);
        if found.is_none() {
            let words = Vec::from_iter(words.iter().map(|(word, _)| *word));
            let (all, nearest) = (words.join(", "), suggestion(&given, words));
            self.invalid(field, format!("it must be one of {all}{nearest}"));
        }
        found.map(|(_, meaning)| *meaning)
    }

    pub fn query_language(&self) -> Option<Language> {
        let languages = [Language::JsonPath, Language::Jsonata];
        self.word("QueryLanguage", &languages.map(|it| (it.name(), it)))
    }

    pub fn list(&self, field: &'static str, may_be_empty: bool) -> &'a [Value] {
        let items = self.get(field).map(Value::as_array);
        match items {
            Some(None) => self.invalid(field, "it must be an array"),
            Some(Some([])) if !may_be_empty => self.invalid(field, "it must not be empty"),
            None if !may_be_empty => self.require(field),
            _ => {}
        }
        items.flatten().unwrap_or_default()
    }

    pub fn each<T>(
        &self,
        field: &'static str,
        may_be_empty: bool,
        mut read: impl FnMut(&Self) -> T,
    ) -> Vec<T> {
        let items = self.list(field, may_be_empty).iter().enumerate();
        items
            .filter_map(|(index, item)| self.within(&format!("{field}[{index}]"), item, &mut read))
            .collect()
    }

    /// Reads the object in `field`, if there is one.
    pub fn inner<T>(&self, field: &'static str, read: impl FnOnce(&Self) -> T) -> Option<T> {
        self.within(field, self.get(field)?, read)
    }

    fn within<T>(&self, field: &str, value: &'a Value, read: impl FnOnce(&Self) -> T) -> Option<T> {
        let fields = self.nested(field, value)?;
        let result = read(&fields);
        fields.finish();
        Some(result)
    }

    /// Reports every field that was never read as unknown.
    pub fn finish(self) {
        self.given("Comment", &STRING);
        let known = self.known.borrow();
        for (name, _) in self.object.members() {
            if !known.contains(&&**name) && !self.report.is_full() {
                let nearest = suggestion(name, known.iter().copied());
                self.invalid(name, format!("there is no such field here{nearest}"));
            }
        }
    }
}
