//! Infers the runtime and the handler from the files in `/var/task`, when they are unambiguous.

use std::path::{Path, PathBuf};

use encoding_rs::UTF_8;
use fcfaas_protocol::Runtime;
use regex_lite::Regex;

use super::{OPT, TASK, java};
use crate::Error;
use crate::error::excerpt;
use crate::tree::{Content, ROOT, Tree};

/// The limit on the total size of the modules that are searched.
const MAX_SOURCE_BYTES: u64 = 32 << 20;
const MAX_MODULES: usize = 1000;
/// The most possible handlers that an error message lists.
const MAX_CANDIDATES: usize = 8;

/// A substring of every match, used to skip most files quickly, and a regular expression whose
/// first group is the function's name.
type Pattern = (&'static str, &'static str);

/// How to spot a handler in one language.
struct Language {
    runtime: Runtime,
    extensions: &'static [&'static str],
    /// The likeliest pattern first. A later pattern is used only if the earlier ones find nothing.
    patterns: [Pattern; 3],
}

#[rustfmt::skip]
static LANGUAGES: [Language; 2] = [
    Language {
        runtime: Runtime::Python3,
        extensions: &["py"],
        patterns: [
            ("handler", r"(?m)^def\s+(handler|lambda_handler)\s*\("),
            ("event", r"(?m)^def\s+([^\s_(][^\s(]*)\s*\(\s*_?event\b[^,)]*,"),
            ("handler", r"(?m)^(handler|lambda_handler)\s*[=:]"),
        ],
    },
    Language {
        runtime: Runtime::Nodejs,
        extensions: &["js", "mjs", "cjs"],
        patterns: [
            ("andler", r"(?:exports\.|export\s+(?:async\s+)?(?:const|let|var|function)\s+)(handler|lambdaHandler)\b"),
            ("andler", r"(?:exports\s*=|export)\s*\{[^}]*?\b(handler|lambdaHandler)\b"),
            ("event", r"(?:exports\.|export\s+(?:async\s+)?(?:const|function)\s+)([^\s=(]+)[^\n]*\(\s*_?event\b"),
        ],
    },
];

struct Module {
    language: &'static Language,
    name: String,
    text: String,
}

/// How much of a handler was found in `/var/task`.
pub enum Evidence {
    Nothing,
    Module,
    Function,
}

/// Fills in whichever of the runtime and the handler is missing.
pub fn complete<C: Content>(
    tree: &Tree<C>,
    runtime: Option<Runtime>,
    handler: Option<&str>,
) -> Result<(Runtime, String), Error> {
    let provided = || (Runtime::Provided, handler.unwrap_or("bootstrap").to_owned());
    let found = match (runtime, handler) {
        (Some(Runtime::Provided), _) => return Ok(provided()),
        (None, _) if has_bootstrap(tree, TASK) => return Ok(provided()),
        (Some(runtime), Some(handler)) => return Ok((runtime, handler.to_owned())),
        (None, Some(handler)) if is_java_handler(tree, handler) => {
            return Ok((Runtime::Java, handler.to_owned()));
        }
        (Some(Runtime::Java), None) => java::find_handler(tree).map(|it| (Runtime::Java, it)),
        (None, Some(handler)) => runtime_of(tree, handler).map(|it| (it, handler.to_owned())),
        (runtime, None) => find_handler(&modules(tree, runtime)?),
    };
    match found {
        Err(_) if runtime.is_none() && has_bootstrap(tree, OPT) => Ok(provided()),
        Err(_) if runtime.is_none() && handler.is_none() && is_only_java(tree) => {
            Ok((Runtime::Java, java::find_handler(tree)?))
        }
        Err(error) => {
            let language = || unrunnable(tree);
            Err(upper_case_source(tree, runtime)
                .or_else(language)
                .unwrap_or(error))
        }
        found => found,
    }
}

/// Looks for `handler` as `runtime` would, or as any runtime would if that is `None`.
pub fn evidence_of<C: Content>(
    tree: &Tree<C>,
    runtime: Option<Runtime>,
    handler: &str,
) -> Evidence {
    if runtime.is_none_or(|it| it == Runtime::Provided) && has_bootstrap(tree, TASK) {
        return Evidence::Function;
    }
    if runtime == Some(Runtime::Java) || runtime.is_none() && is_java_handler(tree, handler) {
        return java::evidence_of(tree, handler);
    }
    let Some((module, function)) = handler.rsplit_once('.') else {
        return Evidence::Nothing;
    };
    let mut files: Vec<_> = (languages(runtime))
        .flat_map(|language| module_files(language, handler))
        .collect();
    if runtime.is_none_or(|it| it == Runtime::Provided) {
        files.push(in_task(&format!("{module}.sh")));
    }
    let Some((_, file)) = files.iter().find_map(|path| tree.file(path)) else {
        return Evidence::Nothing;
    };
    // An unreadable file is reported later, when it is written out.
    let text = file.content.head(MAX_SOURCE_BYTES).unwrap_or_default();
    if String::from_utf8_lossy(&text).contains(function) {
        Evidence::Function
    } else {
        Evidence::Module
    }
}

/// Whether the package has Java's files, and nothing of another runtime's at its top.
pub fn is_only_java<C>(tree: &Tree<C>) -> bool {
    let is_other = has_bootstrap(tree, TASK) || top_names(tree).any(|name| is_source(name, None));
    !is_other && java::is_java(tree)
}

fn is_java_handler<C>(tree: &Tree<C>, handler: &str) -> bool {
    match java::evidence_of(tree, handler) {
        Evidence::Function => true,
        _ if handler.contains("::") => java::is_java(tree),
        Evidence::Module => is_only_java(tree),
        Evidence::Nothing => false,
    }
}

fn is_source(name: &str, runtime: Option<Runtime>) -> bool {
    let extension = name.rsplit_once('.').map_or("", |it| it.1);
    languages(runtime).any(|it| it.extensions.contains(&extension))
}

fn languages(runtime: Option<Runtime>) -> impl Iterator<Item = &'static Language> {
    (LANGUAGES.iter()).filter(move |language| runtime.is_none_or(|it| it == language.runtime))
}

fn has_bootstrap<C>(tree: &Tree<C>, folder: &str) -> bool {
    tree.file(Path::new(folder).join("bootstrap")).is_some()
}

fn in_task(path: &str) -> PathBuf {
    format!("{TASK}/{path}").into()
}

fn top_names<C>(tree: &Tree<C>) -> impl Iterator<Item = &str> {
    let top = tree.folder(ROOT, TASK).into_iter();
    top.flat_map(|top| tree.named(top).map(|(name, _)| name))
}

/// The files that could hold the module of `handler`.
fn module_files(language: &Language, handler: &str) -> Vec<PathBuf> {
    let module = handler.rsplit_once('.').map_or(handler, |it| it.0);
    let dotted = module.replace('.', "/");
    let mut stems = Vec::new();
    if language.runtime == Runtime::Python3 {
        stems.push(format!("{dotted}/__init__"));
    } else {
        // In Node.js, the file name's first dot ends the module. The rest names exports.
        let name_at = handler.rfind('/').map_or(0, |slash| slash + 1);
        let dot = handler[name_at..].find('.');
        let stem = dot.map_or(handler, |dot| &handler[..name_at + dot]);
        stems.extend([stem.to_owned(), format!("{stem}/index")]);
    }
    stems.push(dotted);
    let files = stems.iter().flat_map(|stem| {
        (language.extensions.iter()).map(move |extension| in_task(&format!("{stem}.{extension}")))
    });
    files.collect()
}

fn runtime_of<C: Content>(tree: &Tree<C>, handler: &str) -> Result<Runtime, Error> {
    if !handler.contains('.') {
        let problem = format!("{:?} is not a handler", excerpt(handler));
        return Err(Error::NoHandler(problem));
    }
    let holds_module = |language: &&Language| {
        (module_files(language, handler).iter()).any(|path| tree.file(path).is_some())
    };
    let mut likely: Vec<_> = LANGUAGES.iter().filter(holds_module).collect();
    if likely.is_empty() && !has_bootstrap(tree, OPT) {
        // The module is missing. Guess the runtime from other files, and let it report the error.
        let is_used = |language: &&Language| {
            let mut extensions = top_names(tree).filter_map(|name| name.rsplit_once('.'));
            extensions.any(|(_, extension)| language.extensions.contains(&extension))
        };
        likely = LANGUAGES.iter().filter(is_used).collect();
    }
    match likely[..] {
        [only] => Ok(only.runtime),
        _ => Err(Error::NoRuntime(excerpt(handler))),
    }
}

fn modules<C: Content>(tree: &Tree<C>, runtime: Option<Runtime>) -> Result<Vec<Module>, Error> {
    let sources = top_names(tree).filter_map(|file_name| {
        let (name, extension) = file_name.rsplit_once('.')?;
        let language = languages(runtime).find(|it| it.extensions.contains(&extension))?;
        let (_, file) = tree.file(in_task(file_name))?;
        (!name.is_empty() && !name.contains('.')).then_some((language, name, file_name, file))
    });
    let mut room = MAX_SOURCE_BYTES;
    let mut modules = Vec::new();
    for (language, name, file_name, file) in sources.take(MAX_MODULES) {
        // Read at most half of what remains, so that a large bundle leaves room for others.
        let source = (file.content.head(room / 2)).map_err(Error::damaged(file_name.as_ref()))?;
        room -= source.len() as u64;
        modules.push(Module {
            language,
            name: name.to_owned(),
            text: UTF_8.decode_with_bom_removal(&source).0.into_owned(),
        });
    }
    Ok(modules)
}

fn find_handler(modules: &[Module]) -> Result<(Runtime, String), Error> {
    let mut ranks = (0..3).map(|rank| matches(modules, rank));
    let found = ranks.find(|found| !found.is_empty()).unwrap_or_default();
    let problem = match (&found[..], modules) {
        ([only], _) => return Ok(only.clone()),
        // The only module may have a syntax error, which its runtime reports best.
        ([], [only]) => return Ok((only.language.runtime, format!("{}.handler", only.name))),
        ([], []) => "found no handler at the top of the package".to_owned(),
        ([], _) => "cannot tell which function is the handler".to_owned(),
        _ => {
            let handlers: Vec<_> = found.iter().map(|(_, handler)| excerpt(handler)).collect();
            format!("the handler could be {}", handlers.join(" or "))
        }
    };
    Err(Error::NoHandler(problem))
}

fn matches(modules: &[Module], rank: usize) -> Vec<(Runtime, String)> {
    let mut found = Vec::new();
    for language in &LANGUAGES {
        let (word, pattern) = language.patterns[rank];
        let pattern = Regex::new(pattern).expect("the patterns are valid");
        let modules = (modules.iter())
            .filter(|it| it.language.runtime == language.runtime && it.text.contains(word));
        for module in modules {
            for captures in pattern.captures_iter(&module.text).take(MAX_CANDIDATES) {
                let handler = format!("{}.{}", module.name, excerpt(&captures[1]));
                let candidate = (language.runtime, handler);
                if found.len() < MAX_CANDIDATES && !found.contains(&candidate) {
                    found.push(candidate);
                }
            }
        }
    }
    found
}

/// The error for a package whose only modules have names such as `app.PY`.
fn upper_case_source<C>(tree: &Tree<C>, runtime: Option<Runtime>) -> Option<Error> {
    let is_source = |name: &str| is_source(name, runtime);
    let name = top_names(tree).find(|it| is_source(&it.to_lowercase()))?;
    (!top_names(tree).any(is_source)).then(|| Error::UpperCaseExtension(excerpt(name)))
}

/// The error for a package in another language, or one of Java's that is not ready to run.
fn unrunnable<C>(tree: &Tree<C>) -> Option<Error> {
    let top = tree.folder(ROOT, TASK)?;
    let near_top = |path: &Path| path.iter().count() <= 2;
    let is_built = java::is_java(tree);
    tree.walk(top).find_map(|(path, _)| {
        let name = path.file_name()?.to_str()?;
        match name.rsplit_once('.')?.1 {
            "jar" if near_top(&path) && !is_built => Some(Error::MisplacedJar(excerpt(name))),
            "java" if !is_built => Some(Error::JavaSource(excerpt(name))),
            "csproj" if near_top(&path) => Some(Error::Language(".NET")),
            "json" if name.ends_with(".deps.json") || name.ends_with(".runtimeconfig.json") => {
                Some(Error::Language(".NET"))
            }
            "rb" if path.iter().count() == 1 => Some(Error::Language("Ruby")),
            _ => None,
        }
    })
}
