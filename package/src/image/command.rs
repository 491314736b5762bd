//! Works out an image's command from its own settings and the function's overrides.

use std::path::{Path, PathBuf};

use fcfaas_protocol::Container;

use super::archive::normalised;
use super::manifest::Settings;
use crate::error::excerpt;
use crate::tree::Tree;
use crate::{Error, Package};

/// The `PATH` that container engines give an image that sets none.
const DEFAULT_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
/// The size limit of the arguments and variables. It is well within the kernel's own limit.
const MAX_BYTES: usize = 128 << 10;

/// Returns the container's command and environment, and its handler.
pub fn container(settings: &Settings, package: &Package) -> Result<(Container, String), Error> {
    let overrides = package.image_config;
    let choose = |ours: &Option<Vec<String>>, images: &Option<Vec<String>>| {
        let ours = ours.as_ref().filter(|it| !it.is_empty());
        let words = ours.or(images.as_ref()).cloned();
        // `ENTRYPOINT [""]` is how a Dockerfile clears its base's.
        words.filter(|it| *it != [""]).unwrap_or_default()
    };
    let entry_point = choose(&overrides.entry_point, &settings.entrypoint);
    let mut command = choose(&overrides.command, &settings.cmd);
    let implied = command.first().or(entry_point.first()).cloned();
    let handler = package.handler.map(str::to_owned).or(implied.clone());
    let handler = handler.ok_or_else(|| unusable("it has no ENTRYPOINT or CMD; give it one"))?;
    // When reopening with the handler that was inferred before, keep the command unchanged.
    if Some(&handler) != implied.as_ref() {
        command = vec![handler.clone()];
    }
    let variables = settings.env.iter().flatten();
    let variables = (variables.filter_map(|it| it.split_once('='))).filter(|it| !it.0.is_empty());
    let folders = [&overrides.working_directory, &settings.working_dir];
    let folder = folders.into_iter().flatten().find(|it| !it.is_empty());
    let folder = normalised(folder.map_or("", String::as_str).as_ref());
    let mut container = Container {
        arguments: [entry_point, command].concat(),
        env: (variables.map(|(name, value)| (name.to_owned(), value.to_owned()))).collect(),
        working_dir: format!("/{}", folder.display()),
        aws_client: None,
    };
    (container.env.entry("PATH".to_owned())).or_insert_with(|| DEFAULT_PATH.to_owned());
    let variables = container.env.iter().flat_map(|(name, value)| [name, value]);
    let texts = container.arguments.iter().chain(variables);
    if texts.clone().any(|text| text.contains('\0')) {
        return Err(unusable("its command or variables hold a NUL; remove it"));
    }
    if texts.map(|text| text.len() + 1).sum::<usize>() > MAX_BYTES {
        return Err(unusable(
            "its command and variables are over 128 KiB; shorten them",
        ));
    }
    Ok((container, handler))
}

/// The real path of the container's program, found as `execvp` would.
pub fn program<C>(tree: &Tree<C>, container: &Container) -> Result<PathBuf, Error> {
    let name = container.arguments.first().map_or("", String::as_str);
    let search = container.env.get("PATH").filter(|_| !name.contains('/'));
    let folders = search.map_or("", String::as_str).split(':');
    let places = folders.map(|folder| Path::new(&container.working_dir).join(folder).join(name));
    let found = places.filter_map(|path| tree.file(path));
    let found = found.min_by_key(|(_, file)| !file.executable);
    found.map(|(real, _)| real).ok_or_else(|| {
        let name = excerpt(name);
        unusable(&format!(
            "it has no program {name:?}; set ENTRYPOINT to its runtime interface client"
        ))
    })
}

fn unusable(problem: &str) -> Error {
    Error::UnusableImage(problem.to_owned())
}
