//! `kerf bench`. Each benchmark works in a new directory, which it removes.

mod files;
mod namespace;
mod scale;

use clap::Subcommand;
use kerf_protocol::Result;

#[derive(Subcommand)]
pub enum Command {
    /// Time puts, a read and a listing as whole commands, beside another file system if one is given
    Files {
        /// Of the log, and of the random bytes
        #[arg(long, default_value = "2GB", value_parser = |text: &str| parse_size::parse_size(text))]
        size: u64,
        #[arg(long, default_value_t = 2000)]
        small_files: usize,
        #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u8).range(1..))]
        rounds: u8,
        /// The other one's shell, such as 'hdfs dfs'. It works in /tmp of its default file system
        #[arg(long, value_name = "COMMAND")]
        peer: Option<String>,
    },
    /// Count creates, stats, renames and deletes a second
    Namespace {
        #[arg(long, default_value_t = 100_000)]
        files: usize,
        #[arg(long, default_value_t = 64, value_parser = clap::value_parser!(u16).range(1..))]
        callers: u16,
    },
    /// Measure a namenode of its own, and the repair planner, among simulated datanodes
    Scale {
        #[arg(long, default_value_t = 10_000_000, value_parser = clap::value_parser!(u64).range(1000..))]
        files: u64,
        #[arg(long, default_value_t = 1000, value_parser = clap::value_parser!(u16).range(10..60_000))]
        datanodes: u16,
    },
}

pub async fn run(command: Command) -> Result<()> {
    match command {
        Command::Files { size, small_files, rounds, peer } => {
            files::run(size, small_files, rounds, peer).await
        }
        Command::Namespace { files, callers } => namespace::run(files, callers.into()).await,
        Command::Scale { files, datanodes } => scale::run(files, datanodes.into()).await,
    }
}

fn new_directory() -> String {
    format!("/tmp/kerf-bench-{:08x}", rand::random::<u32>())
}
