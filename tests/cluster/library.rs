use bytes::Bytes;
use futures::stream;
use kerf_client::{Client, Credentials, Error, WriteOptions};

use crate::harness::Cluster;

#[test]
fn a_program_creates_a_file_whole_or_not_at_all() {
    let cluster = Cluster::single();
    cluster.ok(&["fs", "-mkdir", "/d"]);
    let settings: toml::Table =
        std::fs::read_to_string(cluster.path("home/local/cluster.toml")).unwrap().parse().unwrap();
    let namenode = settings["namenodes"][0].as_str().unwrap().parse().unwrap();
    let credentials = Credentials::load(&cluster.path("home/local/user.pem")).unwrap();
    tokio::runtime::Runtime::new().unwrap().block_on(async {
        let client = Client::new(&[namenode], credentials).unwrap();
        let create = async |name, last| {
            let source = stream::iter([Ok(Bytes::from("one ")), last]);
            client.create(&client.resolve(name).unwrap(), source, WriteOptions::default()).await
        };
        create("/d/whole", Ok("two".into())).await.unwrap();
        create("/d/whole", Ok("other".into())).await.unwrap_err();
        create("/d/broken", Err(Error::invalid("the source broke"))).await.unwrap_err();
    });
    assert_eq!(cluster.tree(), "/d\n/d/whole\n");
    assert_eq!(cluster.cat("/d/whole"), b"one two");
}
