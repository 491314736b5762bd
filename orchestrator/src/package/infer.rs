//! The runtime and the handler, where a package leaves no doubt of them.

use std::fs::{self, File};
use std::io::Read;
use std::path::Path;

use anyhow::{Result, bail, ensure};
use fcfaas_protocol::Runtime;
use regex_lite::Regex;

use crate::function::{Function, Settings};

const MAX_SOURCE_BYTES: u64 = 16 << 20;

/// How to spot a handler in one language. The name is each pattern's first group.
struct Language {
    runtime: Runtime,
    extensions: &'static [&'static str],
    /// The likeliest first. A later one counts only if the earlier find nothing.
    patterns: [&'static str; 3],
}

const LANGUAGES: [Language; 2] = [
    Language {
        runtime: Runtime::Python3,
        extensions: &["py"],
        patterns: [
            r"(?m)^\x{feff}?def\s+(handler|lambda_handler)\s*\(",
            r"(?m)^\x{feff}?def\s+([A-Za-z]\w*)\s*\(\s*_?event\b[^,)]*,",
            r"(?m)^\x{feff}?(handler|lambda_handler)\s*[=:]",
        ],
    },
    Language {
        runtime: Runtime::Nodejs,
        extensions: &["js", "mjs", "cjs"],
        patterns: [
            r"(?:exports\.|export\s+(?:async\s+)?(?:const|let|function)\s+)(handler|lambdaHandler)\b",
            r"(?:exports\s*=|export)\s*\{[^}]*?\b(handler|lambdaHandler)\b",
            r"(?:exports\.|export\s+(?:async\s+)?(?:const|function)\s+)(\w+)[^\n]*\(\s*_?event\b",
        ],
    },
];

/// A source file at the top of the package.
struct Module {
    language: &'static Language,
    name: String,
    text: String,
}

/// Fills in what `settings` leaves open, from the unpacked package in `dir`.
pub fn complete(name: &str, mut settings: Settings, dir: &Path) -> Result<Function> {
    if settings.handler.is_none() || settings.runtime.is_none() {
        check_not_wrapped(dir, settings.handler.as_deref())?;
    }
    let has_bootstrap = dir
        .join("bootstrap")
        .symlink_metadata()
        .is_ok_and(|it| !it.is_dir());
    let (runtime, handler) = match (settings.runtime, settings.handler.take()) {
        (Some(Runtime::Provided), _) if !has_bootstrap => {
            bail!("the provided runtime needs a program named bootstrap at the top of the package")
        }
        (Some(Runtime::Provided) | None, handler) if has_bootstrap => {
            (Runtime::Provided, handler.unwrap_or("bootstrap".to_owned()))
        }
        (Some(runtime), Some(handler)) => (runtime, handler),
        (None, Some(handler)) => (runtime_of(&handler, dir)?, handler),
        (runtime, None) => find_handler(&modules(dir, runtime)?)?,
    };
    settings.runtime = Some(runtime);
    settings.handler = Some(handler.clone());
    Ok(Function {
        name: name.to_owned(),
        runtime,
        handler,
        settings,
    })
}

/// Zipping a folder, rather than what is in it, is the commonest mistake.
fn check_not_wrapped(dir: &Path, handler: Option<&str>) -> Result<()> {
    let entries = fs::read_dir(dir)?
        .flatten()
        .filter(|entry| entry.file_name() != "__MACOSX");
    if let [only] = &entries.collect::<Vec<_>>()[..]
        && only.file_type()?.is_dir()
    {
        let folder = only.file_name().to_string_lossy().into_owned();
        ensure!(
            handler.is_some_and(|handler| handler.starts_with(&folder)),
            "the whole package is in the folder {folder}; zip its contents, or pass --handler {folder}/MODULE.FUNCTION"
        );
    }
    Ok(())
}

fn runtime_of(handler: &str, dir: &Path) -> Result<Runtime> {
    let Some((module, _)) = handler.rsplit_once('.') else {
        bail!("{handler:?} is not a handler; write MODULE.FUNCTION");
    };
    let path = module.replace('.', "/");
    let holds_module = |language: &&Language| {
        let mut files = language.extensions.iter().flat_map(|extension| {
            [
                format!("{path}.{extension}"),
                format!("{path}/__init__.{extension}"),
            ]
        });
        files.any(|file| {
            dir.join(file.trim_start_matches('/'))
                .symlink_metadata()
                .is_ok()
        })
    };
    let mut runtimes: Vec<_> = LANGUAGES
        .iter()
        .filter(holds_module)
        .map(|it| it.runtime)
        .collect();
    if runtimes.is_empty() {
        // The module is missing, which its runtime reports best.
        runtimes = modules(dir, None)?
            .iter()
            .map(|it| it.language.runtime)
            .collect();
        runtimes.dedup();
    }
    match runtimes[..] {
        [runtime] => Ok(runtime),
        _ => bail!("cannot tell the runtime of {handler}; pass --runtime"),
    }
}

fn modules(dir: &Path, runtime: Option<Runtime>) -> Result<Vec<Module>> {
    let mut modules = Vec::new();
    for entry in fs::read_dir(dir)? {
        let entry = entry?;
        let file_name = entry.file_name().to_string_lossy().into_owned();
        let Some((name, extension)) = file_name.rsplit_once('.') else {
            continue;
        };
        let language = LANGUAGES.iter().find(|language| {
            language.extensions.contains(&extension)
                && runtime.is_none_or(|it| it == language.runtime)
        });
        // A link may lead to the host's files.
        let real = entry.path().canonicalize().unwrap_or_default();
        if let Some(language) = language
            && real.starts_with(dir.canonicalize()?)
            && real.is_file()
            && !name.starts_with('.')
        {
            let mut source = Vec::new();
            File::open(entry.path())?
                .take(MAX_SOURCE_BYTES)
                .read_to_end(&mut source)?;
            let text = String::from_utf8_lossy(&source).into_owned();
            modules.push(Module {
                language,
                name: name.to_owned(),
                text,
            });
        }
    }
    modules.sort_by(|a, b| a.name.cmp(&b.name));
    Ok(modules)
}

fn find_handler(modules: &[Module]) -> Result<(Runtime, String)> {
    ensure!(
        !modules.is_empty(),
        "found no handler at the top of the package; pass --handler MODULE.FUNCTION"
    );
    let mut ranks = (0..3).map(|rank| matches(modules, rank));
    let best = ranks.find(|found| !found.as_ref().is_ok_and(Vec::is_empty));
    let found = best.transpose()?.unwrap_or_default();
    match (&found[..], modules) {
        ([only], _) => Ok(only.clone()),
        // Perhaps it does not parse, which its runtime reports best.
        ([], [only]) => Ok((only.language.runtime, format!("{}.handler", only.name))),
        ([], _) => {
            bail!("cannot tell which function is the handler; pass --handler MODULE.FUNCTION")
        }
        _ => {
            let handlers: Vec<_> = found.iter().map(|(_, handler)| handler.as_str()).collect();
            bail!(
                "the handler could be {}; pass --handler",
                handlers.join(" or ")
            )
        }
    }
}

fn matches(modules: &[Module], rank: usize) -> Result<Vec<(Runtime, String)>> {
    let mut found = Vec::new();
    for module in modules {
        for captures in Regex::new(module.language.patterns[rank])?.captures_iter(&module.text) {
            let candidate = (
                module.language.runtime,
                format!("{}.{}", module.name, &captures[1]),
            );
            if !found.contains(&candidate) {
                found.push(candidate);
            }
            // Enough to show the doubt.
            if found.len() == 8 {
                return Ok(found);
            }
        }
    }
    Ok(found)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn infer(files: &[(&str, &str)], handler: Option<&str>) -> Result<String> {
        let dir = tempfile::TempDir::new().unwrap();
        for (name, text) in files {
            let path = dir.path().join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        }
        let settings = Settings {
            handler: handler.map(str::to_owned),
            ..Settings::default()
        };
        complete("f", settings, dir.path()).map(|it| format!("{} {}", it.runtime, it.handler))
    }

    #[test]
    fn usual_packages_need_no_flags() {
        let library = (
            "six.py",
            "def add(a, b): pass\nclass A:\n    def handler(self): pass",
        );
        for (file, text, expected) in [
            (
                "app.py",
                "\u{feff}def handler(e, c):\r\n  pass",
                "python3 app.handler",
            ),
            (
                "lambda_function.py",
                "def lambda_handler(e, c): 1",
                "python3 lambda_function.lambda_handler",
            ),
            (
                "web.py",
                "app = 1\nhandler = Mangum(app)",
                "python3 web.handler",
            ),
            (
                "job.py",
                "handler = Stream()\ndef run(event, context): 1",
                "python3 job.run",
            ),
            (
                "index.js",
                "exports.handler = async () => 1",
                "nodejs index.handler",
            ),
            (
                "index.cjs",
                "module.exports = { other, handler };",
                "nodejs index.handler",
            ),
            (
                "app.mjs",
                "export const lambdaHandler = () => 1",
                "nodejs app.lambdaHandler",
            ),
            (
                "app.mjs",
                "export async function handler() {}",
                "nodejs app.handler",
            ),
            ("bootstrap", "", "provided bootstrap"),
        ] {
            assert_eq!(infer(&[(file, text), library], None).unwrap(), expected);
        }
    }

    #[test]
    fn a_nested_handler_gives_the_runtime() {
        for handler in ["src/app.main", "src.app.main"] {
            let inferred = infer(&[("src/app.py", ""), ("build.js", "")], Some(handler));
            assert_eq!(inferred.unwrap(), format!("python3 {handler}"));
        }
    }

    #[test]
    fn a_wrapping_folder_is_named() {
        let error = infer(&[("hello/app.py", "")], Some("app.handler")).unwrap_err();
        assert!(error.to_string().contains("--handler hello/"), "{error}");
    }

    #[test]
    fn doubt_names_the_candidates() {
        let handler = "def handler(e, c): 1";
        let error = infer(&[("a.py", handler), ("b.py", handler)], None).unwrap_err();
        assert!(
            error.to_string().contains("a.handler or b.handler"),
            "{error}"
        );
    }
}
