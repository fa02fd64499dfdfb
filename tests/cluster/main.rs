//! Tests of the `kerf` binary, against clusters of real processes and real MySQL and S3 servers.
//! Run them with `tests/with-mysql tests/with-s3 cargo test --workspace`.

mod demo;
mod export;
mod faults;
mod files;
mod formats;
mod harness;
mod healing;
mod import;
mod jobs;
mod library;
mod local;
mod mysql;
mod objects;
mod owners;
mod programs;
mod prompt;
mod queries;
mod round_trip;
mod shell;
mod spreading;
mod sql;
mod warehouse;
