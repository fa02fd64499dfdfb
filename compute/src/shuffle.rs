//! Arrow Flight between executors, on the datanode's own port and certificates.

use std::collections::HashMap;
use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use arrow_flight::flight_service_server::FlightServiceServer;
use ballista_core::client::BallistaClient;
use ballista_core::client_pool::{BallistaClientPool, PooledClient};
use ballista_core::error::BallistaError;
use ballista_core::extension::BallistaConfigGrpcEndpoint;
use ballista_core::serde::scheduler::PartitionLocation;
use ballista_core::utils::GrpcClientConfig;
use ballista_executor::flight_service::BallistaFlightService;
use datafusion::execution::SendableRecordBatchStream;
use futures::StreamExt;
use kerf_protocol::identity::{Credentials, NODE_DNS_NAME};
use kerf_protocol::stream::{Incoming, Stream};
use kerf_protocol::{Error, Result};
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::runtime::Handle;
use tokio::sync::OnceCell;
use tokio_stream::wrappers::ReceiverStream;
use tonic::transport::server::Connected;
use tonic::transport::{Certificate, ClientTlsConfig, Endpoint, Identity, Server};

use crate::engine::Engine;

const MESSAGE_BYTES_MAX: usize = i32::MAX as usize;
const PEER_PATIENCE: Duration = Duration::from_secs(5);
const STREAM_WINDOW_BYTES: u32 = 2 << 20;
/// So large that streams which nobody reads cannot hold up the others.
const CONNECTION_WINDOW_BYTES: u32 = i32::MAX as u32;

pub async fn serve(engine: Arc<Engine>, incoming: Incoming) -> Result<()> {
    let files = BallistaFlightService::new(engine.shuffle_directory.to_string_lossy().into_owned());
    let service = FlightServiceServer::new(files).max_encoding_message_size(MESSAGE_BYTES_MAX);
    let connections =
        ReceiverStream::new(incoming).map(|(_, stream)| io::Result::Ok(Admitted(stream)));
    Server::builder().serve_with_incoming(service, connections).await.map_err(Error::unavailable)
}

type Shared = Arc<OnceCell<BallistaClient>>;

/// One connection to each other node, which all tasks share. It is made again when it breaks.
pub struct Peers {
    securing: Arc<BallistaConfigGrpcEndpoint>,
    clients: Mutex<HashMap<(String, u16), Shared>>,
    /// Drives the connections, which outlive the task that first needs one.
    runtime: Handle,
}

impl Peers {
    pub fn new(credentials: &Credentials) -> Self {
        let tls = ClientTlsConfig::new()
            .ca_certificate(Certificate::from_pem(credentials.pem()))
            .identity(Identity::from_pem(credentials.pem(), credentials.pem()))
            .domain_name(NODE_DNS_NAME)
            .timeout(PEER_PATIENCE);
        let securing = BallistaConfigGrpcEndpoint::new(Arc::new(move |endpoint: Endpoint| {
            // Without the pings, a fetch from a frozen peer never ends.
            let watchful = endpoint
                .connect_timeout(PEER_PATIENCE)
                .http2_keep_alive_interval(Duration::from_secs(1))
                .keep_alive_timeout(PEER_PATIENCE);
            Ok(watchful.tls_config(tls.clone())?)
        }));
        Self { securing: Arc::new(securing), clients: Mutex::default(), runtime: Handle::current() }
    }

    /// Reads one output of a task from the node that ran it.
    pub async fn fetch(&self, at: &PartitionLocation) -> Result<SendableRecordBatchStream> {
        let owner = &at.executor_meta;
        let mut client = self.client(&owner.host, owner.port).await.map_err(Error::unavailable)?;
        let batches =
            client.fetch_partition(&owner.id, &at.partition_id, at.file_id, at.layout(), true);
        batches.await.map_err(Error::unavailable)
    }

    async fn client(&self, host: &str, port: u16) -> Result<BallistaClient, BallistaError> {
        let (host, securing) = (host.to_owned(), Some(self.securing.clone()));
        let shared = self.clients.lock().entry((host.clone(), port)).or_default().clone();
        let connecting = self.runtime.spawn(async move {
            let connect = || {
                BallistaClient::try_new(
                    &host,
                    port,
                    MESSAGE_BYTES_MAX,
                    true,
                    securing,
                    1,
                    0,
                    CONNECTION_WINDOW_BYTES,
                    STREAM_WINDOW_BYTES,
                )
            };
            let client = tokio::time::timeout(PEER_PATIENCE, shared.get_or_try_init(connect)).await;
            client
                .map_err(|silent| BallistaError::GrpcConnectionError(silent.to_string()))?
                .cloned()
        });
        connecting.await?
    }
}

#[async_trait::async_trait]
impl BallistaClientPool for Peers {
    async fn acquire(
        &self,
        host: &str,
        port: u16,
        _: &GrpcClientConfig,
        _: Option<Arc<BallistaConfigGrpcEndpoint>>,
    ) -> Result<PooledClient, BallistaError> {
        Ok(PooledClient::new(self.client(host, port).await?, Box::new(drop)))
    }

    /// There is one connection to a node, which is worth keeping.
    async fn evict_idle(&self) {}
}

impl std::fmt::Debug for Peers {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str("peers")
    }
}

/// A connection that the listener has let in, as tonic wants it.
struct Admitted(Stream);

impl Connected for Admitted {
    type ConnectInfo = ();

    fn connect_info(&self) {}
}

impl AsyncRead for Admitted {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        buffer: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_read(context, buffer)
    }
}

impl AsyncWrite for Admitted {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.0).poll_write(context, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_shutdown(context)
    }
}
