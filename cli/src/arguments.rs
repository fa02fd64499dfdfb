use std::path::PathBuf;

use clap::{Parser, Subcommand};

use crate::{admin, bench, demo, jobs, local, sql};

/// Stores logs, cleans and counts them with SQL, and exports the results to MySQL.
///
/// Commands go to the cluster that KERF_CLUSTER names, or else to one on this machine, which
/// starts on first use and keeps its data under KERF_HOME (default: ~/.local/share/kerf).
#[derive(Parser)]
#[command(name = "kerf", version)]
pub struct Arguments {
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Make a click log, and run the whole job on it
    Demo(demo::Options),
    /// Work with files, as `hdfs dfs` does
    #[command(disable_help_flag = true)]
    Fs {
        #[arg(allow_hyphen_values = true, trailing_var_arg = true)]
        arguments: Vec<String>,
    },
    /// Clean and count lines; list, show and kill jobs
    #[command(subcommand)]
    Job(jobs::Command),
    /// Run HiveQL, as `hive` does
    Sql(sql::Options),
    /// Copy a MySQL table or query into the cluster, as `sqoop import` does
    #[command(disable_help_flag = true)]
    Import {
        #[arg(allow_hyphen_values = true, trailing_var_arg = true)]
        arguments: Vec<String>,
    },
    /// Fill a MySQL table from a directory, a table or a query, as `sqoop export` does
    #[command(disable_help_flag = true)]
    Export {
        #[arg(allow_hyphen_values = true, trailing_var_arg = true)]
        arguments: Vec<String>,
    },
    /// Run a tool of Sqoop's by its name
    #[command(disable_help_flag = true)]
    Sqoop {
        #[arg(allow_hyphen_values = true, trailing_var_arg = true)]
        arguments: Vec<String>,
    },
    /// Start, stop or inspect the cluster on this machine
    #[command(subcommand)]
    Local(local::Command),
    /// Show the cluster's health; add and remove nodes; back up and restore its metadata
    #[command(subcommand)]
    Cluster(admin::Command),
    /// Name the files that have lost blocks or replicas
    Fsck {
        #[arg(default_value = "/")]
        path: String,
    },
    /// Measure the cluster
    #[command(subcommand)]
    Bench(bench::Command),
    /// Link kerf, hdfs, hadoop, mapred, hive and sqoop into a directory, for old scripts
    Shims { directory: PathBuf },
}
