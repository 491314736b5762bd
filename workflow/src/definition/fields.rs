//! Reads the fields of one object of a definition, and reports any field that was never read.

use std::cell::RefCell;

use super::report::{MAX_TEXT_BYTES, Report, code};
use crate::failure::cut;
use crate::setting::{STRING, Type};
use crate::spelling::suggestion;
use crate::value::{Object, Value};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Language {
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
    report: &'a Report,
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
        Self::new(
            value,
            self.report,
            self.state,
            self.locate(field),
            self.language,
        )
    }

    fn new(
        value: &'a Value,
        report: &'a Report,
        state: Option<&'a str>,
        prefix: String,
        language: Language,
    ) -> Option<Self> {
        let Some(object) = value.as_object() else {
            let field = Some(prefix.as_str()).filter(|prefix| !prefix.is_empty());
            report.add(
                code::SCHEMA,
                state,
                field,
                format!("it must be an object, but is {}", value.kind()),
            );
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

    pub fn report(&self) -> &'a Report {
        self.report
    }

    /// A field's full path within its state. An empty `field` gives the path of this object.
    pub fn locate(&self, field: &str) -> String {
        let dot = if self.prefix.is_empty() || field.is_empty() {
            ""
        } else {
            "."
        };
        [&self.prefix, dot, cut(field, MAX_TEXT_BYTES)].concat()
    }

    pub fn problem(&self, code: &'static str, field: &str, message: impl ToString) {
        let field = Some(self.locate(field)).filter(|field| !field.is_empty());
        self.report
            .add(code, self.state, field.as_deref(), message.to_string());
    }

    pub fn invalid(&self, field: &str, message: impl ToString) {
        self.problem(code::SCHEMA, field, message);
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
            self.invalid(
                field,
                format!(
                    "it belongs to {its}, but the state's QueryLanguage is {ours}; use {instead}"
                ),
            );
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
        let present: Vec<&str> = fields
            .iter()
            .copied()
            .filter(|field| self.has(field))
            .collect();
        match present.as_slice() {
            [] if is_required => self.invalid(
                fields[0],
                format!("one of {} is required", fields.join(", ")),
            ),
            [first, second, ..] => self.invalid(second, format!("it cannot stand beside {first}")),
            _ => {}
        }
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

    /// A field that must be one of `words`.
    pub fn word(&self, field: &'static str, words: &[&'static str]) -> Option<&'static str> {
        let given = self.given(field, &STRING)?;
        let word = words.iter().copied().find(|word| **word == *given);
        if word.is_none() {
            self.invalid(
                field,
                format!(
                    "it must be one of {}{}",
                    words.join(", "),
                    suggestion(&given, words.iter().copied())
                ),
            );
        }
        word
    }

    pub fn query_language(&self) -> Option<Language> {
        let languages = [Language::JsonPath, Language::Jsonata];
        let word = self.word("QueryLanguage", &languages.map(Language::name))?;
        languages
            .into_iter()
            .find(|language| language.name() == word)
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

    pub fn within<T>(
        &self,
        field: &str,
        value: &'a Value,
        read: impl FnOnce(&Self) -> T,
    ) -> Option<T> {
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
                self.invalid(
                    name,
                    format!(
                        "there is no such field here{}",
                        suggestion(name, known.iter().copied())
                    ),
                );
            }
        }
    }
}
