//! Calls over QUIC: one stream a call, on one connection a peer.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use quinn::crypto::rustls::{QuicClientConfig, QuicServerConfig};
use quinn::{Connection, ConnectionError, Endpoint, TransportConfig, VarInt};
use rustls::pki_types::CertificateDer;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::runtime::Handle;

use crate::identity::{Credentials, Identity, NODE_DNS_NAME};
use crate::{Error, Result, wire};

/// The number is the version of the messages.
const PROTOCOL: &[u8] = b"kerf-call/1";
/// A killed peer sends no reset over UDP, so silence is the only sign of its death.
const SILENCE_MAX_MS: u32 = 2000;
const CALLS_PER_CONNECTION_MAX: u32 = 1024;

fn transport() -> Arc<TransportConfig> {
    let mut transport = TransportConfig::default();
    transport
        .max_idle_timeout(Some(VarInt::from_u32(SILENCE_MAX_MS).into()))
        .keep_alive_interval(Some(Duration::from_millis(400)))
        .initial_rtt(Duration::from_millis(10))
        .max_concurrent_bidi_streams(CALLS_PER_CONNECTION_MAX.into())
        .max_concurrent_uni_streams(0u32.into())
        .stream_receive_window((8u32 << 20).into());
    Arc::new(transport)
}

/// The calling end of a connection, which is made on first use and again after a failure.
pub struct Peer {
    address: SocketAddr,
    endpoint: Endpoint,
    connection: tokio::sync::Mutex<Option<Connection>>,
    /// Drives the connection. That of a later caller may be busy, or end before the others do.
    runtime: Handle,
}

impl Peer {
    pub fn new(address: SocketAddr, credentials: &Credentials) -> Result<Self> {
        let local = match address {
            _ if address.ip().is_loopback() => address.ip(),
            SocketAddr::V4(_) => Ipv4Addr::UNSPECIFIED.into(),
            SocketAddr::V6(_) => Ipv6Addr::UNSPECIFIED.into(),
        };
        let tls = QuicClientConfig::try_from(credentials.client_config(PROTOCOL))
            .map_err(Error::invalid)?;
        let mut config = quinn::ClientConfig::new(Arc::new(tls));
        config.transport_config(transport());
        let mut endpoint = Endpoint::client(SocketAddr::new(local, 0))?;
        endpoint.set_default_client_config(config);
        Ok(Self { address, endpoint, connection: Default::default(), runtime: Handle::current() })
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// A call that fails as unavailable, or is dropped, may have run all the same.
    pub async fn call<Q: Serialize, A: DeserializeOwned>(&self, request: &Q) -> Result<A> {
        let connection = self.connect().await?;
        let answer = async {
            let (mut send, mut receive) = connection.open_bi().await.map_err(connection_error)?;
            wire::send(&mut send, request).await?;
            send.finish().map_err(Error::unavailable)?;
            wire::receive::<Result<A>>(&mut receive, wire::NODE_MESSAGE_BYTES_MAX).await
        };
        answer.await.map_err(|error| connection.close_reason().map_or(error, connection_error))?
    }

    async fn connect(&self) -> Result<Connection> {
        let mut current = self.connection.lock().await;
        if let Some(open) = current.as_ref().filter(|open| open.close_reason().is_none()) {
            return Ok(open.clone());
        }
        let connecting = {
            let _driver = self.runtime.enter();
            self.endpoint.connect(self.address, NODE_DNS_NAME).map_err(Error::unavailable)?
        };
        Ok(current.insert(connecting.await.map_err(connection_error)?).clone())
    }
}

fn connection_error(error: ConnectionError) -> Error {
    let code = match &error {
        ConnectionError::TransportError(error) => u64::from(error.code),
        ConnectionError::ConnectionClosed(close) => u64::from(close.error_code),
        _ => 0,
    };
    // QUIC carries TLS alerts as the codes from 0x100.
    match code {
        0x178 => Error::invalid("the cluster runs a kerf of another protocol version"),
        0x100..0x200 => Error::denied(format!("the credentials are not this cluster's ({error})")),
        _ => Error::unavailable(error),
    }
}

/// The answering end.
pub struct Server(Endpoint);

impl Server {
    pub fn bind(address: SocketAddr, credentials: &Credentials) -> Result<Self> {
        let tls = QuicServerConfig::try_from(credentials.server_config(&[PROTOCOL]))
            .map_err(Error::invalid)?;
        let mut config = quinn::ServerConfig::with_crypto(Arc::new(tls));
        config.transport_config(transport());
        let endpoint = Endpoint::server(config, address);
        Ok(Self(endpoint.map_err(|error| Error::from(error).about(address))?))
    }

    pub fn address(&self) -> Result<SocketAddr> {
        Ok(self.0.local_addr()?)
    }

    /// Answers calls for ever. Each runs to its end, even if its caller leaves.
    pub async fn serve<Q, A, F>(
        self,
        answer: impl Fn(Identity, Q) -> F + Clone + Send + Sync + 'static,
    ) where
        Q: DeserializeOwned + Send + 'static,
        A: Serialize + Send + Sync + 'static,
        F: Future<Output = Result<A>> + Send + 'static,
    {
        while let Some(incoming) = self.0.accept().await {
            let answer = answer.clone();
            tokio::spawn(async move {
                let Ok(connection) = incoming.await else { return };
                let Some(caller) = identify(&connection) else { return };
                while let Ok((mut send, mut receive)) = connection.accept_bi().await {
                    let (answer, caller) = (answer.clone(), caller.clone());
                    tokio::spawn(async move {
                        let reply =
                            match wire::receive(&mut receive, caller.message_bytes_max()).await {
                                Ok(request) => answer(caller, request).await,
                                Err(error) => Err(error),
                            };
                        // A caller that has left needs no reply.
                        let _ = wire::send(&mut send, &reply).await;
                    });
                }
            });
        }
    }
}

fn identify(connection: &Connection) -> Option<Identity> {
    let chain = connection.peer_identity()?.downcast::<Vec<CertificateDer>>().ok()?;
    Identity::of_chain(&chain).ok()
}
