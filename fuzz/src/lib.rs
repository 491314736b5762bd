//! The bodies of the fuzz targets, which the ordinary tests run too.
//!
//! Each module has two functions. `check` takes any bytes, panics if the code
//! under test misbehaves, and returns whether that code accepted them. `seeds`
//! gives inputs that it accepts.
//!
//! Checksums and zstd would reject nearly every mutation, so the targets compress their input and
//! add valid checksums themselves.

pub mod block;
pub mod delta;
pub mod frame;
pub mod image;
pub mod json;
pub mod patches;
pub mod round_trip;
mod sample;
mod stored;

/// Makes a libFuzzer target of a module. Its seeds join the corpus folder that it is given.
#[macro_export]
macro_rules! fuzz {
    ($target:ident) => {
        libfuzzer_sys::fuzz_target!(
            init: $crate::sow(&$crate::$target::seeds()),
            |input: &[u8]| {
                $crate::$target::check(input);
            }
        );
    };
}

/// Writes `seeds` to the first folder on the command line, if there is one.
pub fn sow(seeds: &[Vec<u8>]) {
    let mut paths = std::env::args_os().skip(1).map(std::path::PathBuf::from);
    if let Some(corpus) = paths.find(|path| path.is_dir()) {
        for (number, seed) in seeds.iter().enumerate() {
            let path = corpus.join(format!("seed-{number}"));
            std::fs::write(path, seed).expect("the corpus folder is writable");
        }
    }
}
