//! Shell completions and the manual page, both made from the commands' own help.

use std::io::{self, Write};

use anyhow::Result;
use clap::{Command, CommandFactory};
use clap_complete::Shell;
use clap_mangen::Man;

use super::args::Args;
use super::output;

const CLOSING: &str = "\
.SH EXIT STATUS
0 for success, 1 if the function or workflow failed, and 2 for anything else.
.SH FILES
.TP
/etc/fcfaas/fcfaas.toml
The service's settings, each with a comment.
.TP
/var/lib/fcfaas
What was deployed, and functions' logs.
.TP
/var/cache/fcfaas
The guests' kernel and root images.
.SH SEE ALSO
The manual in /usr/share/doc/fcfaas, from docs/operations.md on.
";

pub fn completions(shell: Shell) -> Result<()> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Args::command(), "fcfaas", &mut script);
    output::result(script)
}

pub fn man_page() -> Result<()> {
    let mut root = Args::command().disable_help_subcommand(true);
    root.build();
    let (man, mut page) = (Man::new(root.clone()), Vec::new());
    man.render_title(&mut page)?;
    man.render_name_section(&mut page)?;
    man.render_synopsis_section(&mut page)?;
    man.render_options_section(&mut page)?;
    writeln!(page, ".SH COMMANDS")?;
    root.get_subcommands()
        .try_for_each(|it| describe(it, &mut page))?;
    page.extend(CLOSING.as_bytes());
    output::result(page)
}

fn describe(command: &Command, page: &mut Vec<u8>) -> io::Result<()> {
    if !command.is_subcommand_required_set() && !command.is_hide_set() {
        describe_alone(command, page)?;
    }
    (command.get_subcommands()).try_for_each(|it| describe(it, page))
}

fn describe_alone(command: &Command, page: &mut Vec<u8>) -> io::Result<()> {
    let is_everywhere = |id: &clap::Id| id == "help" || id == "endpoint";
    let hidden = |it: clap::Arg| {
        if is_everywhere(it.get_id()) {
            it.hide(true)
        } else {
            it
        }
    };
    let (man, mut sections) = (Man::new(command.clone().mut_args(hidden)), Vec::new());
    man.render_description_section(&mut sections)?;
    man.render_options_section(&mut sections)?;
    writeln!(
        page,
        ".SS \"{}\"",
        command.get_bin_name().unwrap_or_default()
    )?;
    // Drop each command's `.SH` headings, which would look like sections of the whole page.
    let lines = sections.split_inclusive(|&byte| byte == b'\n');
    lines
        .filter(|it| !it.starts_with(b".SH"))
        .try_for_each(|it| page.write_all(it))
}
