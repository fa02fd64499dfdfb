//! `import`, `import-all-tables`, `create-hive-table` and `merge`.

use kerf_protocol::import::{Existing, SavedJobChange};
use kerf_protocol::{Error, Result};
use kerf_transfer::{
    Destination, HiveTable, Import, Incremental, Mark, Merge, Relation, Server, Source,
};
use kerf_warehouse::{Compression, settings};

use super::flags::Flags;
use super::{reported, table_names};
use crate::sql::new_session;
use crate::terminal::tell;

pub const SOURCE: &str = "table= columns= where= query= split-by= boundary-query= target-dir= append incremental= check-column= last-value= merge-key=";
pub const FILES: &str =
    "warehouse-dir= delete-target-dir as-textfile as-parquetfile compress compression-codec=";
pub const HIVE: &str = "hive-import hive-table= hive-database= hive-overwrite create-hive-table hive-drop-import-delims hive-delims-replacement= \
    map-column-hive= external-table-dir= create-hcatalog-table hcatalog-storage-stanza=";

fn source(flags: &Flags, server: Server) -> Result<Source> {
    ["table", "columns", "where"]
        .iter()
        .try_for_each(|name| flags.at_most_one(&["query", name]))?;
    let relation = match flags.owned("query") {
        Some(query) => Relation::Query(query),
        None => Relation::Table {
            name: flags.required("table")?,
            columns: flags.list("columns"),
            filter: flags.owned("where"),
        },
    };
    let readers = flags
        .get("num-mappers")
        .map(|count| count.parse().map_err(|_| Error::invalid("--num-mappers takes a number")))
        .transpose()?;
    Ok(Source {
        server,
        relation,
        readers,
        split_by: flags.owned("split-by"),
        boundary_query: flags.owned("boundary-query"),
    })
}

fn hive_table(flags: &Flags) -> Result<HiveTable> {
    let name = match (flags.hcatalog_table(), flags.get("hive-database")) {
        (Some(name), _) => name,
        (None, database) => {
            let table = flags
                .owned("hive-table")
                .or(flags.owned("table"))
                .map_or_else(|| flags.required("hive-table"), Ok)?;
            database
                .filter(|_| !table.contains('.'))
                .map_or(table.clone(), |database| format!("{database}.{table}"))
        }
    };
    let mapping = |pair: String| {
        pair.replace("%2C", ",")
            .split_once('=')
            .map(|(column, kind)| (column.trim().to_owned(), kind.to_owned()))
    };
    let types = flags
        .list("map-column-hive")
        .unwrap_or_default()
        .into_iter()
        .map(mapping)
        .collect::<Option<_>>();
    let (partition, format) = (flags.partition()?, flags.text_format(false)?);
    Ok(HiveTable {
        name,
        partition_keys: partition.iter().map(|(key, _)| key.clone()).collect(),
        partition,
        overwrite: flags.has("hive-overwrite") || flags.has("merge-key"),
        replaced_directory: flags.owned("target-dir").filter(|_| flags.has("delete-target-dir")),
        may_exist: !flags.has("create-hive-table") && !flags.has("create-hcatalog-table"),
        may_be_missing: !flags.has("hcatalog-table") || flags.has("create-hcatalog-table"),
        location: flags.owned("external-table-dir"),
        types: types.ok_or_else(|| Error::invalid("--map-column-hive takes COLUMN=TYPE,..."))?,
        storage: flags
            .owned("hcatalog-storage-stanza")
            .or(flags.has("as-parquetfile").then(|| "STORED AS PARQUET".to_owned())),
        delimiter: format
            .as_ref()
            .filter(|_| flags.has("fields-terminated-by"))
            .map(|format| format.field),
        null_marker: format.and_then(|format| format.null_text),
    })
}

/// `mark` is where a saved job left off.
pub async fn import(
    flags: &Flags,
    server: Server,
    mark: Option<Mark>,
    saved_job: impl FnOnce(Option<&Mark>) -> Option<SavedJobChange>,
) -> Result<()> {
    for exclusive in [
        ["target-dir", "warehouse-dir"],
        ["as-textfile", "as-parquetfile"],
        ["delete-target-dir", "append"],
        ["hive-drop-import-delims", "hive-delims-replacement"],
    ] {
        flags.at_most_one(&exclusive)?;
    }
    let incremental = match flags.get("incremental") {
        None => None,
        Some(mode @ ("append" | "lastmodified")) => {
            let mark =
                mark.unwrap_or(Mark { last_value: flags.owned("last-value"), gaps: Vec::new() });
            Some(Incremental {
                column: flags.required("check-column")?,
                by_time: mode == "lastmodified",
                mark,
            })
        }
        Some(_) => return Err(Error::invalid("--incremental takes append or lastmodified")),
    };
    let (mut session, codec_name) =
        (new_session(), flags.get("compression-codec").or(flags.has("compress").then_some("gzip")));
    if let Some(codec) = codec_name {
        session.settings.extend(
            [
                (settings::COMPRESS_OUTPUT, "true"),
                (settings::OUTPUT_CODEC[0], codec),
                (settings::PARQUET_CODEC[0], codec),
            ]
            .map(|(key, value)| (key.to_owned(), value.to_owned())),
        );
    }
    let destination = if flags.has("hive-import") || flags.has("hcatalog-table") {
        Destination::Table(hive_table(flags)?.into())
    } else {
        // Earlier increments would be lost.
        flags.at_most_one(&["incremental", "delete-target-dir"])?;
        let in_warehouse = flags.get("table").map(|table| {
            flags
                .get("warehouse-dir")
                .map_or(table.to_owned(), |parent| format!("{parent}/{table}"))
        });
        let existing = match &incremental {
            _ if flags.has("merge-key") || flags.has("delete-target-dir") => Existing::Replace,
            Some(Incremental { by_time: false, .. }) => Existing::Append,
            _ if flags.has("append") => Existing::Append,
            _ => Existing::Refuse,
        };
        Destination::Directory {
            path: flags
                .owned("target-dir")
                .or(in_warehouse)
                .map_or_else(|| flags.required("target-dir"), Ok)?,
            existing,
            format: (!flags.has("as-parquetfile"))
                .then_some(flags.text_format(false)?.unwrap_or_default()),
            codec: codec_name.map(Compression::of_codec).transpose()?,
        }
    };
    let import = Import {
        source: source(flags, server)?,
        destination,
        incremental,
        merge_keys: flags.list("merge-key").unwrap_or_default(),
        delimiter_replacement: flags
            .owned("hive-delims-replacement")
            .or(flags.has("hive-drop-import-delims").then(String::new)),
        session,
    };
    let client = crate::cluster::connect().await?;
    let outcome =
        reported("import", "Retrieved", |progress| import.run(&client, progress, saved_job))
            .await?;
    // Scripts read this line, as Sqoop words it.
    outcome
        .mark
        .and_then(|mark| mark.last_value)
        .into_iter()
        .for_each(|last| tell(format!("To go on, import with:  --last-value {last}")));
    Ok(())
}

/// Each table is an import of its own.
pub async fn import_all(flags: &Flags, server: Server) -> Result<()> {
    let excluded = flags.list("exclude-tables").unwrap_or_default();
    for table in table_names(&server).await?.into_iter().filter(|table| !excluded.contains(table)) {
        tell(format!("Importing {table}"));
        let mut flags = flags.clone();
        flags.given.push(("table".to_owned(), Some(table.clone())));
        import(&flags, server.clone(), None, |_| None).await.map_err(|error| error.about(table))?;
    }
    Ok(())
}

pub async fn create_table(flags: &Flags) -> Result<()> {
    Import::create_table(
        &source(flags, flags.server().await?)?,
        &hive_table(flags)?,
        &crate::cluster::connect().await?,
        new_session(),
    )
    .await
}

pub async fn merge(flags: &Flags) -> Result<()> {
    let merge = Merge {
        new: flags.required("new-data")?,
        old: flags.required("onto")?,
        target: flags.required("target-dir")?,
        keys: flags.required("merge-key").map(|_| flags.list("merge-key").unwrap_or_default())?,
        columns: flags.list("columns"),
        format: flags.text_format(true)?,
        session: new_session(),
    };
    let client = crate::cluster::connect().await?;
    reported("merge", "Merged", |_| merge.run(&client)).await.map(drop)
}
