//! Both kinds of listener, against callers with the right, the wrong and no credentials.

use std::net::SocketAddr;
use std::sync::Arc;

use kerf_protocol::identity::{Authority, Credentials, Identity, NODE_DNS_NAME, Role};
use kerf_protocol::stream::{self, Listener, Service};
use kerf_protocol::{ErrorKind, Result, rpc, wire};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;

const ANY_PORT: &str = "127.0.0.1:0";
const END_OF_CERTIFICATE: &str = "-----END CERTIFICATE-----\n";

fn issue(authority: &Authority, name: &str, role: Role) -> Credentials {
    Credentials::from_pem(authority.issue(&Identity::new(name, role)).unwrap()).unwrap()
}

/// Trusts `cluster`, so that only the server's check stands in its way, but shows a certificate
/// from another authority.
fn impostor(cluster: &Credentials) -> Credentials {
    let foreign = issue(&Authority::generate().unwrap(), "node", Role::Node);
    let (own, _) = foreign.pem().split_once(END_OF_CERTIFICATE).unwrap();
    let (_, trusted) = cluster.pem().split_once(END_OF_CERTIFICATE).unwrap();
    Credentials::from_pem([own, END_OF_CERTIFICATE, trusted].concat()).unwrap()
}

fn serve_calls(credentials: &Credentials) -> SocketAddr {
    let server = rpc::Server::bind(ANY_PORT.parse().unwrap(), credentials).unwrap();
    let address = server.address().unwrap();
    tokio::spawn(server.serve(|caller: Identity, _: ()| async { Ok(caller) }));
    address
}

async fn serve_streams(credentials: &Credentials) -> SocketAddr {
    let mut listener = Listener::bind(ANY_PORT.parse().unwrap()).await.unwrap();
    for service in [Service::Blocks, Service::Jobs, Service::Tasks, Service::Shuffle] {
        let mut incoming = listener.route(service);
        tokio::spawn(async move {
            while let Some((caller, mut stream)) = incoming.recv().await {
                wire::send(&mut stream, &caller).await.unwrap();
            }
        });
    }
    let address = listener.address().unwrap();
    tokio::spawn(listener.serve(credentials.clone()));
    address
}

async fn call(address: SocketAddr, credentials: &Credentials) -> Result<Identity> {
    rpc::Peer::new(address, credentials)?.call(&()).await
}

async fn open(
    address: SocketAddr,
    service: Service,
    credentials: &Credentials,
) -> Result<Identity> {
    wire::receive(&mut stream::connect(address, service, credentials).await?, 1000).await
}

#[tokio::test]
async fn calls_need_this_clusters_certificates_at_both_ends() {
    let authority = Authority::generate().unwrap();
    let (node, user) =
        (issue(&authority, "node", Role::Node), issue(&authority, "etl", Role::User));
    let address = serve_calls(&node);
    assert_eq!(call(address, &user).await.unwrap(), Identity::new("etl", Role::User));
    assert_eq!(call(address, &impostor(&node)).await.unwrap_err().kind, ErrorKind::Denied);
    for false_server in [&user, &impostor(&node)] {
        let error = call(serve_calls(false_server), &node).await.unwrap_err();
        assert_eq!(error.kind, ErrorKind::Denied);
    }
}

#[tokio::test]
async fn streams_admit_users_to_blocks_and_jobs_only() {
    let authority = Authority::generate().unwrap();
    let (node, admin) =
        (issue(&authority, "node", Role::Node), issue(&authority, "ops", Role::Admin));
    let address = serve_streams(&node).await;
    for (service, for_users) in [
        (Service::Blocks, true),
        (Service::Jobs, true),
        (Service::Tasks, false),
        (Service::Shuffle, false),
    ] {
        assert!(open(address, service, &node).await.unwrap().is_node());
        assert_eq!(open(address, service, &admin).await.is_ok(), for_users);
        assert!(open(address, service, &impostor(&node)).await.is_err());
    }
}

#[tokio::test]
async fn a_stream_without_a_certificate_is_refused() {
    let node = issue(&Authority::generate().unwrap(), "node", Role::Node);
    let address = serve_streams(&node).await;
    let mut roots = rustls::RootCertStore::empty();
    roots
        .add_parsable_certificates(CertificateDer::pem_slice_iter(node.pem().as_bytes()).flatten());
    #[expect(deprecated, reason = "it picks the one provider that is built")]
    let mut config =
        rustls::ClientConfig::builder().with_root_certificates(roots).with_no_client_auth();
    config.alpn_protocols = vec![b"kerf-blocks/1".to_vec()];
    let socket = tokio::net::TcpStream::connect(address).await.unwrap();
    let connector = tokio_rustls::TlsConnector::from(Arc::new(config));
    let mut stream = connector.connect(NODE_DNS_NAME.try_into().unwrap(), socket).await.unwrap();
    let error = wire::receive::<Identity>(&mut stream, 1000).await.unwrap_err();
    assert!(error.message.contains("CertificateRequired"), "{error}");
}
