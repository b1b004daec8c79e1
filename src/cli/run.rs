//! `gapwatch run`.

use std::process::ExitCode;

use crate::app;
use crate::config::Sources;

/// As for clap's own errors.
pub(super) const WRONG_SETTING: u8 = 2;

pub(super) fn run(sources: Sources) -> ExitCode {
    let sources = sources.with_environment();
    let (code, message) = match sources.load().map(|config| app::run(&sources, config)) {
        Ok(Ok(())) => return ExitCode::SUCCESS,
        Ok(Err(error)) => (ExitCode::FAILURE, error.to_string()),
        Err(error) => (WRONG_SETTING.into(), error.to_string()),
    };
    for hint in sources.misspelt_variables() {
        eprintln!("note: {hint}");
    }
    eprintln!("error: {message}");
    code
}
