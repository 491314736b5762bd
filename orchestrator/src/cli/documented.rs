//! Every `fcfaas` command in the README and the docs must parse, whether or not a test can run it.

#[path = "../../tests/conformance/pages.rs"]
mod pages;

use clap::Parser;
use clap::error::ErrorKind;
use pages::pages;

use super::args::Args;

/// `None` if the line is not an `fcfaas` command.
fn parse(line: &str) -> Option<Result<Args, clap::Error>> {
    let line = line.trim_start_matches("tools/lab ");
    let starts = ["fcfaas ", "sudo fcfaas ", "target/release/fcfaas "];
    let words = starts.iter().find_map(|it| line.strip_prefix(it))?;
    let words = shlex::split(&words.replace('…', "").replace("COMMAND", "")).unwrap();
    let own = (words.iter()).take_while(|it| !it.starts_with(['|', '>', '<', '&']));
    Some(Args::try_parse_from(
        std::iter::once("fcfaas").chain(own.map(String::as_str)),
    ))
}

#[test]
fn commands_in_blocks_parse_in_full() {
    let mut count = 0;
    for page in pages() {
        for block in page.split("```sh\n").skip(1) {
            let block = block.split("```").next().unwrap().replace("\\\n", " ");
            for (line, parsed) in block.lines().filter_map(|it| Some((it, parse(it)?))) {
                assert!(parsed.is_ok(), "{line}: {}", parsed.err().unwrap());
                count += 1;
            }
        }
    }
    assert!(count > 30, "{count}");
}

#[test]
fn commands_in_the_text_parse_as_far_as_they_go() {
    use ErrorKind::{
        DisplayHelp, DisplayHelpOnMissingArgumentOrSubcommand, MissingRequiredArgument,
    };
    let mut count = 0;
    for page in pages() {
        let text = page.split("```").step_by(2);
        for span in text.flat_map(|it| it.split('`').skip(1).step_by(2)) {
            let Some(parsed) = parse(span) else { continue };
            let incomplete = [
                DisplayHelp,
                DisplayHelpOnMissingArgumentOrSubcommand,
                MissingRequiredArgument,
            ];
            let error = parsed.err().filter(|it| !incomplete.contains(&it.kind()));
            assert!(error.is_none(), "{span}: {}", error.unwrap());
            count += 1;
        }
    }
    assert!(count > 30, "{count}");
}
