//! The `kerf` binary: arguments, terminal output, and the wiring of a node's roles.

mod arguments;
mod cluster;
mod demo;
mod fs;
mod jobs;
mod local;
mod node;
mod shims;
mod sql;
mod sqoop;
mod terminal;

use std::process::ExitCode;

use clap::Parser;
use kerf_protocol::Result;

use self::arguments::{Arguments, Command};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    match shims::as_kerf(std::env::args_os())
        .and_then(|arguments| start(Arguments::parse_from(arguments).command))
    {
        Ok(code) => code,
        Err(error) => {
            terminal::tell(format!("kerf: {error}"));
            ExitCode::FAILURE
        }
    }
}

fn start(command: Command) -> Result<ExitCode> {
    if let Command::Local(local::Command::Run { .. }) = command {
        local::detach()?;
    }
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .thread_stack_size(kerf_compute::STACK_BYTES)
        .enable_all()
        .build()?;
    let outcome = runtime.block_on(run(command));
    // A read of standard input may never return.
    runtime.shutdown_background();
    outcome
}

async fn run(command: Command) -> Result<ExitCode> {
    match command {
        Command::Fs { arguments } => return fs::run(arguments).await,
        Command::Demo(options) => demo::run(options).await,
        Command::Job(command) => jobs::run(command).await,
        Command::Sql(options) => sql::run(options).await,
        Command::Export { arguments } => sqoop::export(arguments).await,
        Command::Sqoop { tool, arguments } => sqoop::run(&tool, arguments).await,
        Command::Local(command) => local::run(command).await,
        Command::Shims { directory } => shims::install(&directory),
    }
    .map(|()| ExitCode::SUCCESS)
}
