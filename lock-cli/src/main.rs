//! `lockctl`: list, inspect and revoke locks, check a store, and run a command under a lock.

mod args;
mod commands;
mod exit;
mod json;
#[cfg(unix)]
mod run;
mod text;

use std::{
    io::{self, BufWriter, Write},
    process::ExitCode,
};

use clap::{CommandFactory, Parser};
use tokio::runtime::Runtime;

use crate::{
    args::{Args, Command},
    commands::Console,
    exit::{Failure, Outcome},
};

fn main() -> ExitCode {
    dispatch(&Args::parse()).unwrap_or_else(Failure::report).into()
}

fn dispatch(args: &Args) -> Outcome {
    let out = &mut BufWriter::new(io::stdout());
    let Some(command) = &args.command else {
        Args::command().print_help()?;
        return Ok(exit::USAGE);
    };
    let outcome = match command {
        Command::List { prefix } => runtime()?.block_on(Console::new(args, out)?.list(prefix)),
        Command::Show { key } => runtime()?.block_on(Console::new(args, out)?.show(key)),
        Command::Release { key, token } => runtime()?.block_on(Console::new(args, out)?.release(key, *token)),
        Command::Doctor => runtime()?.block_on(Console::new(args, out)?.doctor()),
        #[cfg(unix)]
        Command::Run(job) => run::run(args.url()?, job),
        Command::Completions { shell } => {
            // The generator panics if it cannot write.
            let mut script = Vec::new();
            clap_complete::generate(*shell, &mut Args::command(), "lockctl", &mut script);
            out.write_all(&script)?;
            Ok(exit::OK)
        }
    };
    match out.flush() {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => outcome,
    }
}

fn runtime() -> io::Result<Runtime> {
    tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()
}
