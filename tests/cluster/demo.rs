use crate::harness::{Cluster, succeeded, text};
use crate::mysql::{Database, setting};

#[test]
fn the_demo_exports_the_true_ranking() {
    let (cluster, database) = (Cluster::single(), Database::create());
    cluster.refused(&["demo", "--mysql", &database.url_with("wrong")], "refused the login");
    assert!(!cluster.path("home").exists());

    cluster.ok(&["demo", "--size", "3MB", "--save-log", "log"]);
    let truth = std::fs::read_to_string(cluster.path("log.truth/top20.tsv")).unwrap();
    let output = succeeded(cluster.run(&["demo", "--size", "3MB", "--mysql", &database.url()]));
    assert_eq!((text(output.stdout), truth.lines().count()), (truth.clone(), 20));
    assert!(!text(output.stderr).contains(&format!(":{}@", setting("PASSWORD"))));
    let table = database.query("SHOW TABLES");
    assert_eq!(database.query(&format!("SELECT * FROM {table} ORDER BY clicks DESC, item")), truth);
}

#[test]
fn without_mysql_the_demo_writes_csv_and_shows_the_export() {
    let cluster = Cluster::single();
    let output = succeeded(cluster.run(&["demo", "--size", "1MB"]));
    let mut files = cluster.path("").read_dir().unwrap().map(|entry| entry.unwrap().path());
    let csv = std::fs::read_to_string(files.find(|path| path.is_file()).unwrap()).unwrap();
    assert_eq!(csv, format!("item,clicks\n{}", text(output.stdout).replace('\t', ",")));
    assert!(text(output.stderr).contains("kerf export --connect mysql://USER@HOST"));
}
