//! Imports an operator's own root file system, and adds the files that a sandbox needs.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::Read;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use fcfaas_protocol::{Runtime, RuntimeName};
use walkdir::WalkDir;

use super::{Choice, Import, unfit};
use crate::cache::{BuildDirs, Cache};
use crate::error::{Error, IoContext};
use crate::layout::{self, IMAGE, TREE};
use crate::spec::ImageSpec;
use crate::{Progress, files, program};

/// Imports `path` as the root image of `runtimes`. If that is empty, of the Python that it
/// contains.
pub(crate) fn take(
    choice: &mut Choice,
    cache: &Cache,
    path: &Path,
    runtimes: &[RuntimeName],
    progress: &dyn Progress,
) -> Result<(), Error> {
    let mut runtimes = runtimes.to_vec();
    let build = |BuildDirs { out, .. }: &BuildDirs| {
        progress.step("unpacking the root file system");
        let tree = out.join(TREE);
        unpack(&std::path::absolute(path).context("resolve", path)?, &tree)?;
        drop_what_functions_cannot_use(&tree)?;
        if runtimes.is_empty() {
            runtimes.push(python_in(&tree).map_err(|problem| unfit(path, problem))?);
        }
        if let Some(problem) = runtimes.iter().find_map(|it| lack(&tree, *it)) {
            return Err(unfit(path, problem));
        }
        layout::make_mount_points(&tree)?;
        layout::write_settings(&tree)?;
        progress.step("writing its image");
        files::make_public(&tree)?;
        layout::write_image(out)?;
        Ok(vec![IMAGE.to_owned(), format!("{TREE}/etc/passwd")])
    };
    let import = Import::make(cache, "root", path, progress, build)?;
    for runtime in runtimes {
        let name = ImageSpec::of(runtime).name;
        choice.roots.insert(name.to_owned(), import.clone());
    }
    Ok(())
}

fn unpack(source: &Path, tree: &Path) -> Result<(), Error> {
    let mut head = Vec::new();
    if !source.is_dir() {
        File::open(source)
            .and_then(|it| it.take(2048).read_to_end(&mut head))
            .context("read", source)?;
    }
    let has =
        |offset: usize, magic: &[u8]| head.get(offset..).is_some_and(|it| it.starts_with(magic));
    let (name, options): (_, &[&str]) = match () {
        () if source.is_dir() => ("cp", &["-RP", "--preserve=mode,links", "-t."]),
        () if has(1024, &[0xe2, 0xe1, 0xf5, 0xe0]) => (
            "fsck.erofs",
            &["--extract=.", "--preserve-perms", "--overwrite"],
        ),
        () if has(0, b"hsqs") => (
            "unsquashfs",
            &["-no-xattrs", "-no-exit-code", "-force", "-dest", "."],
        ),
        () if has(1080, &[0x53, 0xef]) => ("debugfs", &["-R", "rdump / ."]),
        // tar detects compression itself. Device nodes are excluded, as creating them needs root.
        () => (
            "tar",
            &[
                "--no-same-owner",
                "--anchored",
                "--exclude=./dev/*",
                "--exclude=dev/*",
                "-xpf",
            ],
        ),
    };
    let mut input = OsString::from(source);
    input.push(if source.is_dir() { "/." } else { "" });
    files::create_dirs(tree).context("create", tree)?;
    let mut command = program::command(name)?;
    match program::run(command.current_dir(tree).args(options).arg(input)) {
        Err(Error::Program { output, .. }) => {
            let problem =
                "cannot be read as a folder, a tar, or an image in erofs, ext4 or squashfs";
            Err(unfit(source, format!("{problem}:\n{output}")))
        }
        outcome => outcome.map(drop),
    }
}

/// Removes special files and all that is not world-readable. The image is public, so a file that
/// only root could read, such as a key, must not be in it.
fn drop_what_functions_cannot_use(tree: &Path) -> Result<(), Error> {
    let mut walk = WalkDir::new(tree).min_depth(1).into_iter();
    while let Some(entry) = walk.next() {
        let entry = entry.context("list", tree)?;
        let (path, found) = (entry.path(), entry.metadata().context("inspect", tree)?);
        let needed = if found.is_dir() { 0o005 } else { 0o004 };
        let is_public = found.permissions().mode() & needed == needed;
        if found.is_dir() && !is_public {
            walk.skip_current_dir();
            fs::remove_dir_all(path).context("remove", path)?;
        } else if !(found.is_dir() || found.is_symlink() || (found.is_file() && is_public)) {
            fs::remove_file(path).context("remove", path)?;
        }
    }
    Ok(())
}

fn python_in(tree: &Path) -> Result<RuntimeName, String> {
    let has = |it: &&RuntimeName| {
        it.runtime() == Runtime::Python3 && tree.join(format!("usr/lib/{it}/encodings")).is_dir()
    };
    match Vec::from_iter(RuntimeName::ALL.iter().filter(has))[..] {
        [only] => Ok(*only),
        _ => Err("does not have exactly one Python from 3.10 on in /usr/lib; name its runtime with --runtime".to_owned()),
    }
}

fn lack(tree: &Path, runtime: RuntimeName) -> Option<String> {
    let kind = |path: &str| tree.join(path).symlink_metadata().map(|it| it.file_type());
    let program = ImageSpec::of(runtime).entry_point();
    if runtime.runtime() == Runtime::Provided {
        Some(format!(
            "cannot be for {runtime}, which uses the image of the default Python"
        ))
    } else if runtime.runtime() == Runtime::Java {
        Some(format!(
            "cannot be for {runtime}, whose JVM is linked with the launcher's hooks"
        ))
    } else if kind(program).is_err() {
        Some(format!("lacks a /{program} that all may read"))
    } else {
        // Files are written into these folders, so they must not be links to the host's own.
        let linked = ["etc", "var"]
            .into_iter()
            .find(|it| kind(it).is_ok_and(|it| !it.is_dir()));
        linked.map(|name| format!("has a /{name} that is not a real folder"))
    }
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;

    const MAKE_TREE: &str = "umask 022; mkdir -p t/usr/bin t/usr/lib/python3.13/encodings t/etc t/root outside
        echo python >t/usr/bin/python3.13; ln -s python3.13 t/usr/bin/python3; ln -s $PWD/outside t/tmp
        echo secret | tee t/etc/shadow >t/root/key; chmod 600 t/etc/shadow; chmod 744 t/root
        ln -s $PWD/outside/resolv.conf t/etc/resolv.conf";

    /// Runs `script`, imports the `root` that it makes, and returns the image's id.
    fn take_made(script: &str) -> Result<String, Error> {
        let dir = tempfile::tempdir().unwrap();
        let script = format!("PATH=$PATH:/usr/sbin; {MAKE_TREE}; {script}");
        program::run(Command::new("sh").args(["-ec", &script]).current_dir(&dir)).unwrap();
        let (cache, mut choice) = (Cache::new(dir.path().join("cache")), Choice::default());
        let outcome = take(
            &mut choice,
            &cache,
            &dir.path().join("root"),
            &[],
            &|_: &str| {},
        );
        assert_eq!(fs::read_dir(dir.path().join("outside")).unwrap().count(), 0);
        outcome?;
        let entry = choice.roots["python3.13"].entry(&cache).unwrap();
        let has = |path| entry.dir.join(TREE).join(path).exists();
        assert_eq!(
            ["usr/bin/python3", "var/task", "etc/shadow", "root"].map(has),
            [true, true, false, false]
        );
        Ok(entry.id)
    }

    #[test]
    fn each_form_gives_the_same_image_without_its_secrets() {
        let expected = take_made("mv t root").unwrap();
        for (program, options) in [
            ("tar", "-C t -czf root ."),
            ("mkfs.erofs", "root t"),
            ("mke2fs", "-t ext4 -d t root 4M"),
            ("mksquashfs", "t root"),
        ] {
            match program::find_program(program) {
                Ok(_) => assert_eq!(
                    take_made(&format!("{program} {options}")).unwrap(),
                    expected,
                    "{program}"
                ),
                Err(_) => drop(std::io::Write::write_all(
                    &mut std::io::stderr(),
                    format!("SKIPPED: a root image made by {program}\n").as_bytes(),
                )),
            }
        }
    }

    #[test]
    fn what_it_lacks_is_named() {
        for (script, problem) in [
            ("echo text >root", "cannot be read as a folder"),
            (
                "rm t/usr/bin/python3; mv t root",
                "lacks a /usr/bin/python3",
            ),
            ("rm -r t/usr/lib; mv t root", "--runtime"),
            (
                "ln -s $PWD/outside t/var; mv t root",
                "/var that is not a real folder",
            ),
        ] {
            let refusal = take_made(script).unwrap_err().to_string();
            assert!(refusal.contains(problem), "{refusal}");
        }
    }
}
