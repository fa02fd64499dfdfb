//! Reads Sqoop's flags. No message repeats a value, since any of them could be a password.

use kerf_client::Client;
use kerf_protocol::{Error, Result};
use kerf_transfer::{Server, TextFormat};

/// In each group, a flag that takes a value ends in `=`.
pub const CONNECTION: &str = "connect= username= password= P password-file= verbose help";
pub const TEXT: &str = "fields-terminated-by= lines-terminated-by= enclosed-by= optionally-enclosed-by= escaped-by= mysql-delimiters null-string= \
    null-non-string= input-fields-terminated-by= input-lines-terminated-by= input-enclosed-by= input-optionally-enclosed-by= input-escaped-by= \
    input-null-string= input-null-non-string=";
pub const HCATALOG: &str = "hcatalog-database= hcatalog-table= hcatalog-partition-keys= hcatalog-partition-values= hive-partition-key= hive-partition-value=";
/// These steer Sqoop's Java code and its mappers, or ask for what kerf always does.
pub const IDLE: &str = "driver= direct batch outdir= bindir= class-name= package-name= jar-file= map-column-java= mapreduce-job-name= fetch-size= validate \
    autoreset-to-one-mapper staging-table= clear-staging-table hive-home= hcatalog-home= hadoop-home= hadoop-mapred-home= inline-lob-limit= \
    direct-split-size= skip-dist-cache relaxed-isolation num-mappers= D= conf=";
const SHORT: [(&str, &str); 3] = [("m", "num-mappers"), ("e", "query"), ("z", "compress")];

/// By name, without dashes, in their order. The last of a name counts.
#[derive(Clone)]
pub struct Flags {
    pub tool: String,
    pub given: Vec<(String, Option<String>)>,
}

/// With the words of each options file in the place of its flag.
pub fn expanded(arguments: Vec<String>) -> Result<Vec<String>> {
    let (mut words, mut arguments) = (Vec::new(), arguments.into_iter());
    while let Some(argument) = arguments.next() {
        if argument != "--options-file" {
            words.push(argument);
            continue;
        }
        let path =
            arguments.next().ok_or_else(|| Error::invalid("--options-file needs a value"))?;
        let text =
            std::fs::read_to_string(&path).map_err(|error| Error::from(error).about(&path))?;
        let lines = text
            .trim_start_matches('\u{feff}')
            .lines()
            .map(str::trim)
            .filter(|line| !line.is_empty() && !line.starts_with('#'));
        let mut word = String::new();
        for line in lines {
            match line.strip_suffix('\\') {
                Some(start) => word += start,
                None => {
                    let whole = std::mem::take(&mut word) + line;
                    words.push(
                        ['"', '\'']
                            .iter()
                            .find_map(|quote| whole.strip_prefix(*quote)?.strip_suffix(*quote))
                            .unwrap_or(&whole)
                            .to_owned(),
                    );
                }
            }
        }
    }
    Ok(words)
}

impl Flags {
    pub fn parse(tool: &str, groups: &[&str], arguments: Vec<String>) -> Result<Self> {
        let known = groups.iter().flat_map(|group| group.split_whitespace());
        // What follows a bare `--` is for the mysqldump that Sqoop's --direct runs.
        let (mut given, mut arguments) =
            (Vec::new(), arguments.into_iter().take_while(|argument| argument != "--"));
        while let Some(argument) = arguments.next() {
            let spelled = argument.trim_start_matches('-');
            if spelled == argument {
                return Err(Error::invalid(format!(
                    "a value stands where a flag should; see `kerf sqoop {tool} --help`"
                )));
            }
            let (name, attached) = match spelled.split_at_checked(1) {
                Some((letter, rest))
                    if letter == "D" && !rest.is_empty()
                        || letter == "m" && rest.parse::<u32>().is_ok() =>
                {
                    (letter, Some(rest))
                }
                _ => spelled
                    .split_once('=')
                    .map_or((spelled, None), |(name, value)| (name, Some(value))),
            };
            let name =
                SHORT.iter().find(|(short, _)| *short == name).map_or(name, |(_, long)| long);
            let value = match known.clone().find(|flag| flag.trim_end_matches('=') == name) {
                Some(flag) if flag.ends_with('=') => Some(
                    attached
                        .map(str::to_owned)
                        .or_else(|| arguments.next())
                        .ok_or_else(|| Error::invalid(format!("--{name} needs a value")))?,
                ),
                Some(_) => None,
                // `-pSECRET` is the mysql client's spelling.
                None if argument.starts_with("-p") => {
                    return Err(Error::invalid(format!(
                        "{tool} does not support -p; use -P or --password"
                    )));
                }
                None if name.starts_with("as-") => {
                    return Err(Error::invalid(format!(
                        "{tool} does not support --{name}; use --as-textfile or --as-parquetfile"
                    )));
                }
                None => {
                    let nearest = known
                        .map(|flag| flag.trim_end_matches('='))
                        .min_by_key(|flag| strsim::damerau_levenshtein(flag, name))
                        .unwrap_or_default();
                    return Err(Error::invalid(format!(
                        "{tool} does not support --{name}; the nearest is --{nearest}"
                    )));
                }
            };
            given.push((name.to_owned(), value));
        }
        Ok(Self { tool: tool.to_owned(), given })
    }

    pub fn has(&self, name: &str) -> bool {
        self.given.iter().any(|(given, _)| given == name)
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.given.iter().rfind(|(given, _)| given == name)?.1.as_deref()
    }

    pub fn owned(&self, name: &str) -> Option<String> {
        self.get(name).map(str::to_owned)
    }

    pub fn required(&self, name: &str) -> Result<String> {
        self.owned(name).ok_or_else(|| {
            Error::invalid(format!("{0} needs --{name}; see `kerf sqoop {0} --help`", self.tool))
        })
    }

    /// With commas between, but for those in parentheses.
    pub fn list(&self, name: &str) -> Option<Vec<String>> {
        let mut depth = 0;
        let items = self.get(name)?.split(|c| {
            depth += i32::from(c == '(') - i32::from(c == ')');
            c == ',' && depth == 0
        });
        Some(items.map(|item| item.trim().trim_matches('`').to_owned()).collect())
    }

    pub fn at_most_one(&self, names: &[&str]) -> Result<()> {
        match Vec::from_iter(names.iter().filter(|name| self.has(name)))[..] {
            [one, other, ..] => {
                Err(Error::invalid(format!("--{one} and --{other} exclude each other")))
            }
            _ => Ok(()),
        }
    }

    /// `None` if no flag speaks of text. For reading, the forms with `input-` win.
    pub fn text_format(&self, is_read: bool) -> Result<Option<TextFormat>> {
        let get =
            |name: &str| self.get(&format!("input-{name}")).filter(|_| is_read).or(self.get(name));
        // To Sqoop, the byte 0 is none.
        let byte =
            |name| Ok::<_, Error>(get(name).map(delimiter).transpose()?.filter(|byte| *byte != 0));
        // Sqoop pastes these into Java source, so scripts double their backslashes.
        let marker = |name| get(name).map(|text| text.replace(r"\\", r"\"));
        let mysql = |byte| self.has("mysql-delimiters").then_some(byte);
        let format = TextFormat {
            field: get("fields-terminated-by").map_or(Ok(b','), delimiter)?,
            line: get("lines-terminated-by")
                .map_or(Ok(b'\n'), |end| if end == r"\r\n" { Ok(b'\n') } else { delimiter(end) })?,
            quote: byte("enclosed-by")?.or(byte("optionally-enclosed-by")?).or(mysql(b'\'')),
            quotes_all: byte("enclosed-by")?.is_some(),
            escape: byte("escaped-by")?.or(mysql(b'\\')),
            null_text: marker("null-string"),
            null_other: marker("null-non-string"),
        };
        if format.field == format.line
            || [format.quote, format.escape]
                .into_iter()
                .flatten()
                .any(|mark| mark == format.field || mark == format.line)
        {
            return Err(Error::invalid(
                "the delimiters of fields and of lines must differ from each other, the quote and the escape",
            ));
        }
        Ok(Some(format).filter(|format| {
            *format != TextFormat::default() || get("fields-terminated-by").is_some()
        }))
    }

    /// Each partition column with its value.
    pub fn partition(&self) -> Result<Vec<(String, String)>> {
        let [keys, values] = ["key", "value"].map(|what| {
            self.list(&format!("hcatalog-partition-{what}s"))
                .or(self.owned(&format!("hive-partition-{what}")).map(|one| vec![one]))
                .unwrap_or_default()
        });
        match keys.len() == values.len() || self.tool == "create-hive-table" {
            true => Ok(keys
                .into_iter()
                .zip(values.into_iter().chain(std::iter::repeat(String::new())))
                .collect()),
            false => Err(Error::invalid("each partition key needs one value")),
        }
    }

    pub fn hcatalog_table(&self) -> Option<String> {
        Some(format!(
            "{}.{}",
            self.get("hcatalog-database").unwrap_or("default"),
            self.get("hcatalog-table")?
        ))
    }

    pub async fn server(&self) -> Result<Server> {
        let mut server: Server = self.required("connect")?.parse()?;
        server.user = self.owned("username").or(server.user);
        server.password =
            self.password().await?.or(server.password).or_else(|| std::env::var("MYSQL_PWD").ok());
        Ok(server)
    }

    async fn password(&self) -> Result<Option<String>> {
        let bytes = match self.get("password-file") {
            _ if self.has("P") => return Ok(Some(rpassword::prompt_password("Enter password: ")?)),
            None => return Ok(self.owned("password")),
            Some(path) if let Some(local) = path.strip_prefix("file://") => {
                std::fs::read(local).map_err(|error| Error::from(error).about(local))?
            }
            Some(path) => read_start(&crate::cluster::connect().await?, path).await?,
        };
        Ok(Some(String::from_utf8_lossy(&bytes).trim_end_matches(['\r', '\n']).to_owned()))
    }
}

async fn read_start(client: &Client, path: &str) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    client
        .reader(client.open(&client.resolve(path)?).await?, 0)
        .next(&mut bytes)
        .await
        .map(|_| bytes)
}

/// One ASCII character, or `\t`, `\n`, octal `\001` or hex `\0x01`.
pub fn delimiter(text: &str) -> Result<u8> {
    let byte = match text.as_bytes() {
        [byte] => Some(*byte),
        br"\t" => Some(b'\t'),
        br"\n" => Some(b'\n'),
        br"\r" => Some(b'\r'),
        br"\b" => Some(8),
        [b'\\', plain @ (b'\\' | b'"' | b'\'')] => Some(*plain),
        [b'\\', b'0', b'x', ..] => u8::from_str_radix(&text[3..], 16).ok(),
        [b'\\', b'0'..=b'7', ..] => u8::from_str_radix(&text[1..], 8).ok(),
        _ => None,
    };
    byte.filter(u8::is_ascii).ok_or_else(|| {
        Error::invalid(r"a delimiter is one ASCII character, or an escape such as \t or \001")
    })
}
