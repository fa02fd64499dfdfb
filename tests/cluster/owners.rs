use kerf_protocol::identity::{Authority, Identity, Role};

use crate::harness::{Cluster, KERF, name, refusal, succeeded, text};

#[test]
fn a_user_changes_only_what_is_theirs_and_sees_only_their_own_jobs() {
    let cluster = Cluster::single();
    cluster.put("/logs/day", "a\n");
    cluster.sql("CREATE TABLE t (s STRING) LOCATION '/logs'; SELECT * FROM t");
    let job = name(&cluster.json(&["job", "show"])["id"]);
    cluster.ok(&["local", "stop"]);
    let authority = Authority::generate().unwrap();
    for (file, role) in [("node", Role::Node), ("user", Role::Admin), ("guest", Role::User)] {
        let credentials = authority.issue(&Identity::new(file, role)).unwrap();
        std::fs::write(cluster.path(&format!("home/local/{file}.pem")), credentials).unwrap();
    }
    cluster.ok(&["local", "start"]);
    let (tree, profile) = (cluster.tree(), cluster.path("home/local/guest.toml"));
    let configuration = std::fs::read_to_string(cluster.path("home/local/cluster.toml")).unwrap();
    std::fs::write(&profile, configuration.replace("user.pem", "guest.pem")).unwrap();
    let guest = |arguments: &[&str]| {
        cluster.program(KERF, arguments).env("KERF_CLUSTER", &profile).output().unwrap()
    };

    assert_eq!(succeeded(guest(&["sql", "-S", "-e", "SELECT * FROM t"])).stdout, b"a\n");
    assert_eq!(text(succeeded(guest(&["job", "list"])).stdout).lines().count(), 1);
    refusal(guest(&["job", "show", &job]), "there is no job_");
    refusal(guest(&["job", "kill", &job]), "there is no job_");
    for statement in [
        "DROP TABLE t",
        "INSERT INTO t VALUES ('b')",
        "INSERT OVERWRITE DIRECTORY '/logs' SELECT 1",
    ] {
        refusal(guest(&["sql", "-e", statement]), "Permission denied");
    }
    refusal(
        guest(&["sql", "-e", "SELECT * FROM (SELECT TRANSFORM (s) USING 'id' FROM t) u"]),
        "only administrators",
    );
    refusal(
        guest(&["job", "stream", "-input", "/logs", "-output", "out", "-mapper", "id"]),
        "only administrators",
    );
    for command in ["-rm /logs/day", "-mv /logs /mine", "-put -f - /logs/day", "-mkdir /logs/new"] {
        refusal(
            guest(&Vec::from_iter(["fs"].into_iter().chain(command.split(' ')))),
            "Permission denied",
        );
    }
    assert_eq!((cluster.tree(), cluster.sql("SELECT * FROM t")), (tree, "a\n".to_owned()));
}
