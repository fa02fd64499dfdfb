//! A database of a test's own, on the server that the environment names.

use mysql_async::prelude::Queryable;
use mysql_async::{Conn, OptsBuilder, Row};

pub struct Database {
    name: String,
}

pub fn setting(name: &str) -> String {
    std::env::var(format!("MYSQL_{name}"))
        .expect("this test needs a server: tests/with-mysql cargo test --workspace")
}

/// Returns the last statement's rows, with tabs between cells.
fn run(statements: &str) -> String {
    let options = OptsBuilder::default()
        .ip_or_hostname(setting("HOST"))
        .tcp_port(setting("PORT").parse().unwrap())
        .user(Some(setting("USER")))
        .pass(Some(setting("PASSWORD")))
        .prefer_socket(false);
    let rows: Vec<Row> = tokio::runtime::Runtime::new().unwrap().block_on(async {
        let (mut connection, mut rows) = (Conn::new(options).await.unwrap(), Vec::new());
        for statement in statements.split("; ") {
            rows = connection.query(statement).await.unwrap();
        }
        rows
    });
    let cell =
        |value| mysql_async::from_value::<Option<String>>(value).unwrap_or("NULL".to_owned());
    rows.into_iter()
        .map(|row| row.unwrap().into_iter().map(cell).collect::<Vec<_>>().join("\t") + "\n")
        .collect()
}

impl Database {
    pub fn create() -> Self {
        let name = format!("kerf_test_{:08x}", rand::random::<u32>());
        run(&format!("CREATE DATABASE {name} CHARACTER SET utf8mb4"));
        Self { name }
    }

    pub fn query(&self, statements: &str) -> String {
        run(&format!("USE {}; {statements}", self.name))
    }

    pub fn url_with(&self, password: &str) -> String {
        format!(
            "mysql://{}:{password}@{}:{}/{}",
            setting("USER"),
            setting("HOST"),
            setting("PORT"),
            self.name
        )
    }

    pub fn url(&self) -> String {
        self.url_with(&setting("PASSWORD"))
    }
}

impl Drop for Database {
    fn drop(&mut self) {
        run(&format!("DROP DATABASE {}", self.name));
    }
}
