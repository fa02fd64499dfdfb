//! A database of a test's own, on the server that the environment names.

use mysql_async::prelude::Queryable;
use mysql_async::{Conn, OptsBuilder, Row};
use tokio::runtime::Runtime;

pub struct Database {
    pub name: String,
}

pub struct Connection {
    connection: Conn,
    runtime: Runtime,
}

pub fn setting(name: &str) -> String {
    std::env::var(format!("MYSQL_{name}"))
        .expect("this test needs a server: tests/with-mysql cargo test --workspace")
}

impl Connection {
    fn open(database: Option<&str>) -> Self {
        let options = OptsBuilder::default()
            .ip_or_hostname(setting("HOST"))
            .tcp_port(setting("PORT").parse().unwrap())
            .user(Some(setting("USER")))
            .pass(Some(setting("PASSWORD")))
            .db_name(database)
            .prefer_socket(false);
        let runtime = Runtime::new().unwrap();
        Self { connection: runtime.block_on(Conn::new(options)).unwrap(), runtime }
    }

    /// Returns the last statement's rows, with tabs between cells.
    pub fn query(&mut self, statements: &str) -> String {
        let mut rows: Vec<Row> = Vec::new();
        for statement in statements.split("; ") {
            rows = self.runtime.block_on(self.connection.query(statement)).unwrap();
        }
        let cell =
            |value| mysql_async::from_value::<Option<String>>(value).unwrap_or("NULL".to_owned());
        rows.into_iter()
            .map(|row| row.unwrap().into_iter().map(cell).collect::<Vec<_>>().join("\t") + "\n")
            .collect()
    }
}

impl Database {
    pub fn create() -> Self {
        let name = format!("kerf_test_{:08x}", rand::random::<u32>());
        Connection::open(None).query(&format!("CREATE DATABASE {name} CHARACTER SET utf8mb4"));
        Self { name }
    }

    pub fn connect(&self) -> Connection {
        Connection::open(Some(&self.name))
    }

    pub fn query(&self, statements: &str) -> String {
        self.connect().query(statements)
    }

    /// Makes the table `t`, of the ids from 1 to a power of two, with 1 in `n`.
    pub fn count_to(&self, rows: u32) {
        let mut connection = self.connect();
        connection
            .query("CREATE TABLE t (id BIGINT PRIMARY KEY, n INT); INSERT INTO t VALUES (1, 1)");
        for power in 0..rows.ilog2() {
            connection.query(&format!("INSERT INTO t SELECT id + {}, n FROM t", 1 << power));
        }
    }

    pub fn url_as(&self, user: &str, password: &str) -> String {
        format!("mysql://{user}:{password}@{}:{}/{}", setting("HOST"), setting("PORT"), self.name)
    }

    pub fn url_with(&self, password: &str) -> String {
        self.url_as(&setting("USER"), password)
    }

    pub fn url(&self) -> String {
        self.url_with(&setting("PASSWORD"))
    }
}

impl Drop for Database {
    fn drop(&mut self) {
        Connection::open(None).query(&format!("DROP DATABASE {}", self.name));
    }
}
