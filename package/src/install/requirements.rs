//! Reads a `requirements.txt` and its includes, and rewrites it so that pip can run in another
//! folder.
//!
//! pip builds a local project in place, so it must be given a copy.

use std::fs;
use std::path::{Path, PathBuf};

use crate::wheels::canonical_name;
use crate::{Error, decode_text};

/// The most files read, which ends a cycle of includes.
const MAX_FILES: usize = 100;

#[derive(Default)]
pub struct Requirements {
    /// Option lines, such as `--index-url`.
    pub options: Vec<String>,
    pub wanted: Vec<Requirement>,
    pub constraints: Vec<String>,
    files_read: usize,
}

pub enum Requirement {
    /// A line that means the same in any folder.
    Line(String),
    /// A local project or archive, and any extras and markers that follow it.
    Local { path: PathBuf, suffix: String },
}

impl Requirement {
    /// The distribution's name, and what follows it.
    pub fn named(&self) -> Option<(String, &str)> {
        let Self::Line(line) = self else { return None };
        let in_name = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
        let (name, rest) = line.split_at(line.find(|c| !in_name(c)).unwrap_or(line.len()));
        (!rest.starts_with([':', '+', '/'])).then(|| (canonical_name(name), rest))
    }
}

impl Requirements {
    /// Reads `file`. Local paths are relative to `folder`, as if pip ran there.
    pub fn read(folder: &Path, file: &Path) -> Result<Self, Error> {
        let mut all = Self::default();
        all.include(folder, file, false)?;
        Ok(all)
    }

    fn include(&mut self, folder: &Path, file: &Path, constrains: bool) -> Result<(), Error> {
        let unusable = |problem: String| Error::Manifest {
            path: file.to_owned(),
            problem,
        };
        self.files_read += 1;
        if self.files_read > MAX_FILES {
            return Err(unusable("it includes itself; remove that line".to_owned()));
        }
        let bytes = fs::read(file).map_err(|error| unusable(error.to_string()))?;
        let text = decode_text(bytes).map_err(|error| unusable(error.to_string()))?;
        let beside = |value: &str| file.with_file_name(as_path(value));
        for line in logical_lines(&text) {
            match split_option(&line) {
                Some(("-r" | "--requirement", value)) if !value.contains("://") => {
                    self.include(folder, &beside(value), constrains)?;
                }
                Some(("-c" | "--constraint", value)) if !value.contains("://") => {
                    self.include(folder, &beside(value), true)?;
                }
                Some(("-r" | "--requirement", _)) => self.wanted.push(Requirement::Line(line)),
                Some(("-f" | "--find-links", value)) if beside(value).exists() => {
                    (self.options).push(format!("--find-links {}", file_url(&beside(value))));
                }
                // The guest cannot reach the source, so nothing is editable.
                Some(("-e" | "--editable", value)) => self.wanted.push(requirement(folder, value)),
                Some(_) => self.options.push(line),
                None if constrains => self.constraints.push(line),
                None => self.wanted.push(requirement(folder, &line)),
            }
        }
        Ok(())
    }
}

/// Splits `text` into lines, dropping comments and blank lines and joining continued lines.
fn logical_lines(text: &str) -> Vec<String> {
    let mut lines = Vec::new();
    let mut joined = String::new();
    for line in text.lines().flat_map(|line| line.split('\r')).chain([""]) {
        let starts_comment =
            |&(at, _): &(usize, &str)| at == 0 || line[..at].ends_with([' ', '\t']);
        let comment = line.match_indices('#').find(starts_comment);
        let line = comment.map_or(line, |(at, _)| &line[..at]).trim_end();
        joined.push_str(line.strip_suffix('\\').unwrap_or(line));
        if !line.ends_with('\\') {
            lines.push(std::mem::take(&mut joined).trim().to_owned());
        }
    }
    lines.retain(|line| !line.is_empty());
    lines
}

fn split_option(line: &str) -> Option<(&str, &str)> {
    let (option, value) = match line.as_bytes() {
        [b'-', b'-', ..] => line.split_once([' ', '\t', '=']).unwrap_or((line, "")),
        [b'-', ..] => line.split_at_checked(2)?,
        _ => return None,
    };
    Some((option, value.trim().trim_matches(['"', '\''])))
}

fn requirement(folder: &Path, line: &str) -> Requirement {
    let location = line.split_once('@').map(|(_, location)| location.trim());
    let location = location.filter(|it| it.starts_with("file:") || it.starts_with('.'));
    let location = location.unwrap_or(line);
    let ends = [location.find(['[', ';']), location.find(" --")];
    let end = ends.into_iter().flatten().min().unwrap_or(location.len());
    let (place, suffix) = location.split_at(end);
    let is_path = place.starts_with('.') || place.contains(['/', '\\']);
    let is_archive = [".whl", ".tar.gz", ".zip"]
        .iter()
        .any(|it| place.trim().ends_with(it));
    let path = folder.join(as_path(place.trim().trim_start_matches("file:")));
    if (is_path || is_archive || place.starts_with("file:")) && path.exists() {
        let suffix = suffix.to_owned();
        Requirement::Local { path, suffix }
    } else {
        Requirement::Line(line.to_owned())
    }
}

fn as_path(text: &str) -> String {
    text.replace('\\', "/")
}

/// A percent-encoded `file:` URL, which pip accepts whatever characters the path has.
pub fn file_url(path: &Path) -> String {
    let escape = |&byte: &u8| match byte {
        b'a'..=b'z' | b'A'..=b'Z' | b'0'..=b'9' | b'/' | b'.' | b'-' | b'_' => {
            char::from(byte).to_string()
        }
        _ => format!("%{byte:02X}"),
    };
    let bytes = path.as_os_str().as_encoded_bytes();
    format!("file://{}", bytes.iter().map(escape).collect::<String>())
}
