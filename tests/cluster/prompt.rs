//! The prompt, on a real terminal.

use std::io::{Read, Write};
use std::sync::{Arc, Mutex};

use crate::harness::{Cluster, KERF, eventually};

/// `script` gives the command a terminal. Each step waits for some text, and then types.
fn converse(cluster: &Cluster, steps: &[(&str, &str)]) {
    let mut terminal = cluster
        .program(
            "script",
            &["-qec", &format!("stty cols 200 rows 50; exec {KERF} sql"), "/dev/null"],
        )
        .env("TERM", "xterm")
        .spawn()
        .unwrap();
    let (screen, mut from) = (Arc::new(Mutex::new(String::new())), terminal.stdout.take().unwrap());
    let shown = screen.clone();
    std::thread::spawn(move || {
        let mut piece = [0; 4096];
        while let Ok(length @ 1..) = from.read(&mut piece) {
            *shown.lock().unwrap() += &String::from_utf8_lossy(&piece[..length]);
        }
    });
    for (awaited, typed) in steps {
        eventually(awaited, || {
            let mut screen = screen.lock().unwrap();
            screen.find(awaited).map(|at| screen.replace_range(..at + awaited.len(), ""))
        });
        terminal.stdin.as_mut().unwrap().write_all(typed.as_bytes()).unwrap();
    }
    assert!(terminal.wait().unwrap().success());
}

#[test]
fn the_prompt_completes_remembers_and_survives_an_interrupt() {
    let (cluster, ready) = (Cluster::single(), "kerf (default)> ");
    cluster.sql("CREATE TABLE visitors AS SELECT 6 * 7 AS answer");
    cluster.put("/zeros/a", "0\n".repeat(100_000));
    cluster.sql("CREATE TABLE zeros (n INT) LOCATION '/zeros'");
    converse(
        &cluster,
        &[
            (ready, "SET fs.s3a.secret.key=hush;\r"),
            ("\n", ""),
            (ready, "SELECT sum(a.n + b.n) FROM zeros a, zeros b;\r"),
            ("scan", "\x03"),
            ("interrupted", ""),
            (ready, "SELECT ans\t\r"),
            ("    > ", "FROM visi\t;\r"),
            ("| 42", ""),
            (ready, "\x04"),
        ],
    );
    converse(&cluster, &[(ready, "\x1b[A\r"), ("| 42", ""), (ready, "quit;\r")]);
    assert!(cluster.ok(&["job", "list"]).contains("killed"));
    assert!(!std::fs::read_to_string(cluster.path("home/sql_history")).unwrap().contains("hush"));
}
