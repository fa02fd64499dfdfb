//! Where a MySQL server is, and how to log in. Nothing here prints a password.

use std::fmt;
use std::time::Duration;

use kerf_protocol::{Error, ErrorKind, Result};
use mysql_async::prelude::Queryable;
use mysql_async::{Conn, DriverError, OptsBuilder, SslOpts};
use percent_encoding::percent_decode_str;
use url::Url;

const LOGIN_PATIENCE: Duration = Duration::from_secs(15);
const ACCESS_DENIED: [u16; 3] = [1044, 1045, 1698];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Tls {
    Disabled,
    /// The default, as in MySQL's own clients: used if the server offers it.
    Preferred,
    Required,
    Verified,
}

#[derive(Clone)]
pub struct Server {
    host: String,
    port: u16,
    database: String,
    tls: Tls,
    pub user: Option<String>,
    pub password: Option<String>,
}

impl std::str::FromStr for Server {
    type Err = Error;

    /// `mysql://user:password@host:port/database`, or a JDBC URL.
    fn from_str(text: &str) -> Result<Self> {
        let bad = || {
            Error::invalid(
                "the MySQL URL must read mysql://USER:PASSWORD@HOST:PORT/DATABASE or jdbc:mysql://HOST:PORT/DATABASE, \
                 with %-escapes for # / ? in the password",
            )
        };
        let url = Url::parse(text.strip_prefix("jdbc:").unwrap_or(text)).map_err(|_| bad())?;
        let decode = |part| percent_decode_str(part).decode_utf8_lossy().into_owned();
        let database = url.path().trim_matches('/');
        if !matches!(url.scheme(), "mysql" | "mariadb")
            || database.is_empty()
            || database.contains('@')
        {
            return Err(bad());
        }
        let mut server = Self {
            host: url.host_str().ok_or_else(bad)?.to_owned(),
            port: url.port().unwrap_or(3306),
            database: decode(database),
            tls: Tls::Preferred,
            user: Some(decode(url.username())).filter(|user| !user.is_empty()),
            password: url.password().map(decode),
        };
        for (name, value) in url.query_pairs() {
            match (name.to_lowercase().as_str(), value.to_lowercase().replace('-', "_").as_str()) {
                ("user", _) => server.user = Some(value.into_owned()),
                ("password", _) => server.password = Some(value.into_owned()),
                ("usessl", "false") | ("sslmode", "disabled" | "disable") => {
                    server.tls = Tls::Disabled
                }
                ("sslmode", "preferred") => server.tls = Tls::Preferred,
                ("requiressl", "true") | ("sslmode", "required" | "trust")
                    if server.tls != Tls::Verified =>
                {
                    server.tls = Tls::Required
                }
                ("verifyservercertificate", "true") | ("sslmode", _) => server.tls = Tls::Verified,
                // The rest tune Java's driver.
                _ => {}
            }
        }
        Ok(server)
    }
}

/// As a URL, without the password.
impl fmt::Display for Server {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let escape = |part| {
            url::form_urlencoded::byte_serialize(str::as_bytes(part))
                .collect::<String>()
                .replace('+', "%20")
        };
        let user = self.user.as_deref().map(|user| escape(user) + "@").unwrap_or_default();
        write!(f, "mysql://{user}{}:{}/{}", self.host, self.port, escape(&self.database))?;
        f.write_str(match self.tls {
            Tls::Preferred => "",
            Tls::Disabled => "?sslMode=DISABLED",
            Tls::Required => "?sslMode=REQUIRED",
            Tls::Verified => "?sslMode=VERIFY_IDENTITY",
        })
    }
}

impl Server {
    /// Runs one statement that returns no rows.
    pub async fn execute(&self, statement: &str) -> Result<()> {
        let mut connection = self.connect().await?;
        connection.query_drop(statement).await.map_err(failure)?;
        connection.disconnect().await.map_err(failure)
    }

    pub(crate) async fn connect(&self) -> Result<Conn> {
        let options = OptsBuilder::default()
            .ip_or_hostname(self.host.trim_matches(['[', ']']))
            .tcp_port(self.port)
            .db_name(Some(&self.database))
            .user(self.user.as_ref())
            .pass(self.password.as_ref())
            // A socket on this host may belong to another server.
            .prefer_socket(false)
            .init(vec!["SET NAMES utf8mb4"]);
        let trusting = self.tls != Tls::Verified;
        let tls = SslOpts::default()
            .with_danger_accept_invalid_certs(trusting)
            .with_danger_skip_domain_validation(trusting);
        let login = async {
            match Conn::new(options.clone().ssl_opts((self.tls != Tls::Disabled).then_some(tls)))
                .await
            {
                Err(mysql_async::Error::Driver(DriverError::NoClientSslFlagFromServer))
                    if self.tls == Tls::Preferred =>
                {
                    Conn::new(options).await
                }
                connected => connected,
            }
        };
        match tokio::time::timeout(LOGIN_PATIENCE, login).await {
            Ok(Ok(connection)) => Ok(connection),
            Ok(Err(mysql_async::Error::Server(refusal)))
                if ACCESS_DENIED.contains(&refusal.code) =>
            {
                Err(Error::denied(format!(
                    "{self} refused the login ({}); check the user and password",
                    refusal.message
                )))
            }
            Ok(Err(error)) => Err(failure(error).about(format!("cannot use {self}"))),
            Err(_) => {
                Err(Error::unavailable(format!("{self} does not answer; check its host and port")))
            }
        }
    }
}

pub(crate) fn failure(error: mysql_async::Error) -> Error {
    match error {
        mysql_async::Error::Server(refusal) => {
            Error::invalid(refusal.message.replace(['\n', '\r'], " "))
        }
        mysql_async::Error::Io(mysql_async::IoError::Io(cause)) => Error::unavailable(cause),
        other => Error::new(ErrorKind::Io, other),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn urls_are_read_and_shown_without_their_password() {
        for (url, shown, password) in [
            ("mysql://etl:s%23cret@db/shop", "mysql://etl@db:3306/shop", Some("s#cret")),
            (
                "jdbc:mysql://[::1]:3307/shop?useUnicode=true&useSSL=false",
                "mysql://[::1]:3307/shop?sslMode=DISABLED",
                None,
            ),
            (
                "jdbc:mysql://db/shop?user=a&password=Bc&sslMode=VERIFY_CA",
                "mysql://a@db:3306/shop?sslMode=VERIFY_IDENTITY",
                Some("Bc"),
            ),
        ] {
            let server: Server = url.parse().unwrap();
            assert_eq!(
                (server.to_string().as_str(), server.password.as_deref()),
                (shown, password)
            );
        }
        for url in [
            "mysql://etl:secret@db",
            "postgres://etl:secret@db/shop",
            "mysql://etl:1/secret@db/shop",
        ] {
            assert!(!url.parse::<Server>().err().unwrap().message.contains("secret"));
        }
    }
}
