//! Bulk connections: TLS on TCP. A datanode has one port, and the handshake picks the service.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use rustls::pki_types::ServerName;
use tokio::io::BufReader;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::mpsc;
use tokio_rustls::{TlsAcceptor, TlsConnector, TlsStream};

use crate::identity::{Credentials, Identity, NODE_DNS_NAME};
use crate::wire::{link_error, within};
use crate::{Error, Result};

const HANDSHAKE_PATIENCE: Duration = Duration::from_secs(5);
/// TLS asks its socket for 4 KiB at a time; this turns those into few system calls.
const READ_BUFFER_BYTES: usize = 128 << 10;

pub type Stream = TlsStream<BufReader<TcpStream>>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Service {
    Blocks,
    Jobs,
    /// The coordinator's link with each executor.
    Tasks,
    /// Arrow Flight, between executors.
    Shuffle,
}

impl Service {
    /// The number is the version of the service's messages.
    fn protocol(self) -> &'static [u8] {
        match self {
            Self::Blocks => b"kerf-blocks/1",
            Self::Jobs => b"kerf-jobs/1",
            Self::Tasks => b"kerf-tasks/1",
            Self::Shuffle => b"h2",
        }
    }

    fn admits(self, caller: &Identity) -> bool {
        matches!(self, Self::Blocks | Self::Jobs) || caller.is_node()
    }
}

pub async fn connect(
    address: SocketAddr,
    service: Service,
    credentials: &Credentials,
) -> Result<Stream> {
    let connector = TlsConnector::from(credentials.client_config(service.protocol()));
    let name = ServerName::try_from(NODE_DNS_NAME).map_err(Error::invalid)?;
    within(HANDSHAKE_PATIENCE, async {
        let socket = TcpStream::connect(address).await.and_then(prepare).map_err(link_error)?;
        Ok(connector.connect(name, socket).await.map_err(link_error)?.into())
    })
    .await
}

fn prepare(socket: TcpStream) -> std::io::Result<BufReader<TcpStream>> {
    socket.set_nodelay(true)?;
    // Frees the connections of a host that vanished without closing them.
    let probes = socket2::TcpKeepalive::new()
        .with_time(Duration::from_secs(30))
        .with_interval(Duration::from_secs(5));
    socket2::SockRef::from(&socket).set_tcp_keepalive(&probes)?;
    Ok(BufReader::with_capacity(READ_BUFFER_BYTES, socket))
}

/// A service's connections, each from a caller whom it admits.
pub type Incoming = mpsc::Receiver<(Identity, Stream)>;

type Routes = HashMap<&'static [u8], (Service, mpsc::Sender<(Identity, Stream)>)>;

pub struct Listener {
    socket: TcpListener,
    routes: Routes,
}

impl Listener {
    pub async fn bind(address: SocketAddr) -> Result<Self> {
        let socket = TcpListener::bind(address).await;
        let socket = socket.map_err(|error| Error::from(error).about(address))?;
        Ok(Self { socket, routes: Routes::new() })
    }

    pub fn address(&self) -> Result<SocketAddr> {
        Ok(self.socket.local_addr()?)
    }

    pub fn route(&mut self, service: Service) -> Incoming {
        let (sender, incoming) = mpsc::channel(64);
        self.routes.insert(service.protocol(), (service, sender));
        incoming
    }

    /// Accepts connections for ever.
    pub async fn serve(self, credentials: Credentials) {
        let protocols: Vec<&[u8]> = self.routes.keys().copied().collect();
        let acceptor = TlsAcceptor::from(credentials.server_config(&protocols));
        let routes = Arc::new(self.routes);
        loop {
            match self.socket.accept().await {
                Ok((socket, from)) => {
                    let admission = admit(socket, acceptor.clone(), routes.clone());
                    tokio::spawn(async move {
                        if let Err(error) = within(HANDSHAKE_PATIENCE, admission).await {
                            tracing::info!("refused a connection from {from}: {error}");
                        }
                    });
                }
                Err(error) => {
                    tracing::warn!("cannot accept a connection: {error}");
                    tokio::time::sleep(Duration::from_millis(100)).await;
                }
            }
        }
    }
}

async fn admit(socket: TcpStream, acceptor: TlsAcceptor, routes: Arc<Routes>) -> Result<()> {
    let stream = acceptor.accept(prepare(socket)?).await?;
    let session = stream.get_ref().1;
    let caller = Identity::of_chain(session.peer_certificates().unwrap_or_default())?;
    let route = session.alpn_protocol().and_then(|protocol| routes.get(protocol));
    match route.filter(|(service, _)| service.admits(&caller)) {
        Some((_, sender)) => sender.send((caller, stream.into())).await.map_err(Error::unavailable),
        None => Err(Error::denied(format!("{} may not use that service", caller.name))),
    }
}
