//! The `kerf` binary: arguments, terminal output, and the wiring of a node's roles.

mod admin;
mod arguments;
mod bench;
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
    let is_node = matches!(command, Command::Local(local::Command::Run { .. }));
    if is_node {
        local::detach()?;
    }
    allow_huge_pages(is_node);
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .thread_stack_size(kerf_compute::STACK_BYTES)
        .enable_all()
        .build()?;
    let outcome = runtime.block_on(run(command));
    // A read of standard input may never return.
    runtime.shutdown_background();
    outcome
}

/// They speed up a node's hash tables, and cost a client a quarter more memory and time.
fn allow_huge_pages(allowed: bool) {
    #[cfg(target_os = "linux")]
    // SAFETY: this option takes only numbers. A kernel that lacks it changes nothing.
    unsafe {
        libc::prctl(
            libc::PR_SET_THP_DISABLE,
            libc::c_ulong::from(!allowed),
            0usize,
            0usize,
            0usize,
        );
    }
}

async fn run(command: Command) -> Result<ExitCode> {
    match command {
        Command::Fs { arguments } => return fs::run(arguments).await,
        Command::Fsck { path } => return admin::fsck(&path).await,
        Command::Cluster(command) => admin::run(command).await,
        Command::Bench(command) => bench::run(command).await,
        Command::Demo(options) => demo::run(options).await,
        Command::Job(command) => jobs::run(command).await,
        Command::Sql(options) => sql::run(options).await,
        Command::Import { arguments } => {
            sqoop::run([vec!["import".to_owned()], arguments].concat()).await
        }
        Command::Export { arguments } => {
            sqoop::run([vec!["export".to_owned()], arguments].concat()).await
        }
        Command::Sqoop { arguments } => sqoop::run(arguments).await,
        Command::Local(command) => local::run(command).await,
        Command::Shims { directory } => shims::install(&directory),
    }
    .map(|()| ExitCode::SUCCESS)
}
