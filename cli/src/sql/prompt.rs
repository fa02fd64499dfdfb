//! The prompt: line editing, history and completion.

use std::collections::BTreeSet;

use kerf_protocol::job::without_keys;
use kerf_protocol::{Error, Result};
use rustyline::completion::Completer;
use rustyline::error::ReadlineError;
use rustyline::history::FileHistory;
use rustyline::{Config, Editor};

use super::{Next, Session, script};
use crate::terminal::tell;

const HISTORY_LINES: usize = 5000;
const KEYWORDS: &str = "ALTER BETWEEN CASE COLUMNS CREATE DATABASE DATABASES DELIMITED DESCRIBE DIRECTORY DISTINCT DROP EXISTS EXPLAIN EXTERNAL FIELDS \
    FORMAT FROM FUNCTIONS GROUP HAVING INPATH INSERT INTO JOIN LATERAL LEFT LIKE LIMIT LOAD LOCAL LOCATION ORDER OVERWRITE PARTITION PARTITIONED \
    PARTITIONS SELECT SHOW STORED TABLE TABLES TERMINATED TRUNCATE UNION VALUES VIEW WHERE";

/// In lower case.
struct Words(BTreeSet<String>);

impl Completer for Words {
    type Candidate = String;

    fn complete(
        &self,
        line: &str,
        cursor: usize,
        _: &rustyline::Context,
    ) -> rustyline::Result<(usize, Vec<String>)> {
        let start =
            line[..cursor].trim_end_matches(|c: char| c.is_alphanumeric() || c == '_').len();
        let (typed, lower) = (&line[start..cursor], line[start..cursor].to_lowercase());
        let words = self.0.iter().filter(|word| word.starts_with(&lower));
        Ok((
            start,
            words
                .map(|word| if typed == lower { word.clone() } else { word.to_uppercase() })
                .collect(),
        ))
    }
}

impl rustyline::hint::Hinter for Words {
    type Hint = String;
}

impl rustyline::highlight::Highlighter for Words {}
impl rustyline::validate::Validator for Words {}
impl rustyline::Helper for Words {}

fn may_hold_secret(text: &str) -> bool {
    without_keys(text) != text
        || ["secret", "password"].iter().any(|word| text.to_lowercase().contains(word))
}

impl Session {
    pub(super) async fn converse(&mut self) -> Result<()> {
        let config = Config::builder()
            .max_history_size(HISTORY_LINES)
            .map_err(Error::invalid)?
            .completion_type(rustyline::CompletionType::List);
        let mut editor: Editor<Words, FileHistory> =
            Editor::with_config(config.build()).map_err(Error::invalid)?;
        let history = crate::local::kerf_home()?.join("sql_history");
        // The first session has none, and one that cannot be kept is no reason to stop.
        let _ = editor.load_history(&history);
        let (mut typed, mut unfinished) = (String::new(), String::new());
        loop {
            if unfinished.is_empty() {
                let fixed = KEYWORDS
                    .split_whitespace()
                    .chain(kerf_warehouse::function_names())
                    .map(str::to_lowercase);
                let named = kerf_warehouse::names_in(&self.client, &self.shared.database)
                    .await
                    .unwrap_or_default();
                editor.set_helper(Some(Words(fixed.chain(named).collect())));
            }
            let prompt = if unfinished.is_empty() {
                format!("kerf ({})> ", self.shared.database)
            } else {
                "    > ".to_owned()
            };
            let line = match tokio::task::block_in_place(|| editor.readline(&prompt)) {
                Ok(line) => line + "\n",
                Err(ReadlineError::Eof) => return Ok(()),
                Err(ReadlineError::Interrupted) => {
                    (typed, unfinished) = Default::default();
                    continue;
                }
                Err(error) => return Err(Error::invalid(error)),
            };
            typed += &line;
            let (statements, rest) = script::split(&(unfinished + &line));
            unfinished = rest.map(|(_, text)| text + "\n").unwrap_or_default();
            if unfinished.is_empty()
                && let whole = std::mem::take(&mut typed)
                && !may_hold_secret(&whole)
            {
                let _ = editor
                    .add_history_entry(whole.trim())
                    .and_then(|_| editor.append_history(&history));
            }
            for (_, statement) in statements {
                match self.execute(&statement).await {
                    Ok(Next::Statement) => {}
                    Ok(Next::Quit) => return Ok(()),
                    Err((error, _)) => {
                        tell(format!("kerf: {error}"));
                        break;
                    }
                }
            }
        }
    }
}
