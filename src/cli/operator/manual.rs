//! `gapwatch completions` and `gapwatch man`, both made from the command line's own definition.

use std::io::Write;
use std::path::PathBuf;

use clap::Args;
use clap_complete::Shell;

use super::{Exit, Failure};

#[derive(Debug, Args)]
pub struct CompletionsArguments {
    /// The shell
    shell: Shell,
}

#[derive(Debug, Args)]
pub struct ManArguments {
    /// Print this command's page
    #[arg(conflicts_with = "dir")]
    command: Option<String>,
    /// Write gapwatch.1 and a page for each command into this folder
    #[arg(long, value_name = "DIR")]
    dir: Option<PathBuf>,
}

pub(super) fn completions(
    arguments: &CompletionsArguments,
    mut cli: clap::Command,
    out: &mut dyn Write,
) -> Result<Exit, Failure> {
    // The generator panics when a write fails.
    let mut script = Vec::new();
    clap_complete::generate(arguments.shell, &mut cli, "gapwatch", &mut script);
    out.write_all(&script)?;
    Ok(Exit::Success)
}

pub(super) fn man(arguments: &ManArguments, cli: clap::Command, out: &mut dyn Write) -> Result<Exit, Failure> {
    let mut cli = cli.disable_help_subcommand(true);
    if let Some(dir) = &arguments.dir {
        std::fs::create_dir_all(dir)
            .and_then(|()| clap_mangen::generate_to(cli, dir))
            .map_err(|error| Failure::new(Exit::Failed, format_args!("cannot write to {}: {error}", dir.display())))?;
        return Ok(Exit::Success);
    }
    cli.build();
    let page = match &arguments.command {
        Some(name) => {
            cli.find_subcommand(name).ok_or(Failure::new(Exit::Usage, format_args!("there is no command {name}")))?
        }
        None => &cli,
    };
    clap_mangen::Man::new(page.clone()).render(out)?;
    Ok(Exit::Success)
}
