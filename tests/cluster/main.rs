//! Tests of the `kerf` binary, against clusters of real processes and a real MySQL server.
//! Run them with `tests/with-mysql cargo test --workspace`.

mod demo;
mod export;
mod faults;
mod files;
mod harness;
mod healing;
mod jobs;
mod local;
mod mysql;
mod owners;
mod shell;
mod sql;
