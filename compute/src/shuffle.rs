//! Arrow Flight between executors, on the datanode's own port and certificates.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use arrow_flight::flight_service_server::FlightServiceServer;
use ballista_core::client::BallistaClient;
use ballista_core::extension::{BallistaConfigGrpcEndpoint, EndpointOverrideFn};
use ballista_core::serde::scheduler::PartitionLocation;
use ballista_executor::flight_service::BallistaFlightService;
use datafusion::execution::SendableRecordBatchStream;
use futures::StreamExt;
use kerf_protocol::identity::{Credentials, NODE_DNS_NAME};
use kerf_protocol::stream::{Incoming, Stream};
use kerf_protocol::{Error, Result};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio_stream::wrappers::ReceiverStream;
use tonic::transport::server::Connected;
use tonic::transport::{Certificate, ClientTlsConfig, Endpoint, Identity, Server};

use crate::engine::Engine;

pub const MESSAGE_BYTES_MAX: usize = i32::MAX as usize;
const PEER_PATIENCE: Duration = Duration::from_secs(5);
const WINDOW_BYTES: u32 = 4 << 20;

pub async fn serve(engine: Arc<Engine>, incoming: Incoming) -> Result<()> {
    let files = BallistaFlightService::new(engine.shuffle_directory.to_string_lossy().into_owned());
    let service = FlightServiceServer::new(files).max_encoding_message_size(MESSAGE_BYTES_MAX);
    let connections =
        ReceiverStream::new(incoming).map(|(_, stream)| io::Result::Ok(Admitted(stream)));
    Server::builder().serve_with_incoming(service, connections).await.map_err(Error::unavailable)
}

/// Makes Ballista's connections show this node's certificate, and give up on a frozen peer.
pub fn securing(credentials: &Credentials) -> EndpointOverrideFn {
    let tls = ClientTlsConfig::new()
        .ca_certificate(Certificate::from_pem(credentials.pem()))
        .identity(Identity::from_pem(credentials.pem(), credentials.pem()))
        .domain_name(NODE_DNS_NAME)
        .timeout(PEER_PATIENCE);
    Arc::new(move |endpoint: Endpoint| {
        let watchful = endpoint
            .connect_timeout(PEER_PATIENCE)
            .http2_keep_alive_interval(Duration::from_secs(1))
            .keep_alive_timeout(PEER_PATIENCE);
        Ok(watchful.tls_config(tls.clone())?)
    })
}

/// Reads one output of a task from the node that ran it.
pub async fn fetch(
    at: &PartitionLocation,
    credentials: &Credentials,
) -> Result<SendableRecordBatchStream> {
    let (owner, securing) =
        (&at.executor_meta, BallistaConfigGrpcEndpoint::new(securing(credentials)));
    let securing = Some(Arc::new(securing));
    let connecting = BallistaClient::try_new(
        &owner.host,
        owner.port,
        MESSAGE_BYTES_MAX,
        true,
        securing,
        1,
        0,
        WINDOW_BYTES,
        WINDOW_BYTES,
    );
    let mut client = connecting.await.map_err(Error::unavailable)?;
    client
        .fetch_partition(&owner.id, &at.partition_id, at.file_id, at.layout(), true)
        .await
        .map_err(Error::unavailable)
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
