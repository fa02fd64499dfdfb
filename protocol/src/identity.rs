//! Who is calling. A cluster is its own certificate authority, and both ends of every
//! connection show a certificate from it that holds a name and a role.

use std::sync::Arc;

use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DistinguishedName, DnType,
    ExtendedKeyUsagePurpose, IsCa, KeyPair,
};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::WebPkiClientVerifier;
use rustls::{ClientConfig, RootCertStore, ServerConfig};
use serde::{Deserialize, Serialize};

use crate::{Error, Result, wire};

/// The name that clients expect of a server. Only nodes' certificates hold it.
pub const NODE_DNS_NAME: &str = "node.kerf";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Role {
    User,
    /// A user whom owners and modes do not bind.
    Admin,
    Node,
}

impl Role {
    fn label(self) -> &'static str {
        match self {
            Self::User => "user",
            Self::Admin => "admin",
            Self::Node => "node",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Identity {
    pub name: String,
    pub role: Role,
}

impl Identity {
    pub fn new(name: &str, role: Role) -> Self {
        Self { name: name.to_owned(), role }
    }

    pub fn is_node(&self) -> bool {
        self.role == Role::Node
    }

    pub fn administers(&self) -> bool {
        self.role != Role::User
    }

    /// Whether this caller has an owner's rights over what belongs to `owner`.
    pub fn owns(&self, owner: &str) -> bool {
        self.administers() || self.name == owner
    }

    pub(crate) fn message_bytes_max(&self) -> usize {
        if self.is_node() { wire::NODE_MESSAGE_BYTES_MAX } else { wire::USER_MESSAGE_BYTES_MAX }
    }

    /// Reads the first certificate of a chain that TLS has verified.
    pub(crate) fn of_chain(chain: &[CertificateDer]) -> Result<Self> {
        let read = || {
            let (_, certificate) = x509_parser::parse_x509_certificate(chain.first()?).ok()?;
            let subject = certificate.subject();
            let name = subject.iter_common_name().next()?.as_str().ok()?;
            let label = subject.iter_organizational_unit().next()?.as_str().ok()?;
            let roles = [Role::User, Role::Admin, Role::Node];
            Some(Self::new(name, roles.into_iter().find(|role| role.label() == label)?))
        };
        read().ok_or_else(|| Error::denied("the certificate names no kerf user or node"))
    }
}

/// Issues a cluster's certificates.
pub struct Authority(CertifiedIssuer<'static, KeyPair>);

impl Authority {
    pub fn generate() -> Result<Self> {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        let name = format!("kerf cluster {:016x}", rand::random::<u64>());
        params.distinguished_name.push(DnType::CommonName, name);
        let key = generate_key()?;
        Ok(Self(CertifiedIssuer::self_signed(params, key).map_err(bad_credentials)?))
    }

    /// The secret with which more certificates can be issued.
    pub fn to_pem(&self) -> String {
        self.0.key().serialize_pem() + &self.0.pem()
    }

    /// The text of a credentials file: a key, its certificate, and the authority's certificate.
    pub fn issue(&self, identity: &Identity) -> Result<String> {
        let server_names = Vec::from_iter(identity.is_node().then(|| NODE_DNS_NAME.to_owned()));
        let mut params = CertificateParams::new(server_names).map_err(bad_credentials)?;
        params.distinguished_name = DistinguishedName::new();
        params.distinguished_name.push(DnType::CommonName, &identity.name);
        params.distinguished_name.push(DnType::OrganizationalUnitName, identity.role.label());
        params.extended_key_usages.push(ExtendedKeyUsagePurpose::ClientAuth);
        if identity.is_node() {
            params.extended_key_usages.push(ExtendedKeyUsagePurpose::ServerAuth);
        }
        let key = generate_key()?;
        let certificate = params.signed_by(&key, &self.0).map_err(bad_credentials)?;
        Ok(key.serialize_pem() + &certificate.pem() + &self.0.pem())
    }
}

/// A key and certificate, ready for either end of a connection.
#[derive(Clone)]
pub struct Credentials {
    identity: Identity,
    pem: String,
    client: ClientConfig,
    server: ServerConfig,
}

impl Credentials {
    pub fn load(path: &std::path::Path) -> Result<Self> {
        let loaded = std::fs::read_to_string(path).map_err(Error::from).and_then(Self::from_pem);
        loaded.map_err(|error| error.about(path.display()))
    }

    pub fn from_pem(pem: String) -> Result<Self> {
        let key = PrivateKeyDer::from_pem_slice(pem.as_bytes()).map_err(bad_credentials)?;
        let certificates: Result<Vec<_>, _> =
            CertificateDer::pem_slice_iter(pem.as_bytes()).collect();
        let Ok([own, authority]) = <[_; 2]>::try_from(certificates.map_err(bad_credentials)?)
        else {
            return Err(bad_credentials("expected a certificate and its authority's"));
        };
        let mut roots = RootCertStore::empty();
        roots.add(authority).map_err(bad_credentials)?;
        let (roots, chain) = (Arc::new(roots), vec![own]);

        #[expect(deprecated, reason = "the other provider needs more than a C compiler to build")]
        let mut provider = rustls::crypto::ring::default_provider();
        // AES-128 is the fastest suite, and QUIC needs it in any case.
        let preferred = rustls::CipherSuite::TLS13_AES_128_GCM_SHA256;
        provider.cipher_suites.sort_by_key(|suite| suite.suite() != preferred);
        let provider = Arc::new(provider);
        let verifier = WebPkiClientVerifier::builder_with_provider(roots.clone(), provider.clone())
            .build()
            .map_err(bad_credentials)?;
        let mut server = ServerConfig::builder_with_provider(provider.clone())
            .with_protocol_versions(&[&rustls::version::TLS13])
            .and_then(|builder| {
                let builder = builder.with_client_cert_verifier(verifier);
                builder.with_single_cert(chain.clone(), key.clone_key())
            })
            .map_err(bad_credentials)?;
        // No resumption: every connection shows its certificate.
        server.send_tls13_tickets = 0;
        let identity = Identity::of_chain(&chain)?;
        let client = ClientConfig::builder_with_provider(provider)
            .with_protocol_versions(&[&rustls::version::TLS13])
            .and_then(|builder| {
                builder.with_root_certificates(roots).with_client_auth_cert(chain, key)
            })
            .map_err(bad_credentials)?;
        Ok(Self { identity, pem, client, server })
    }

    pub fn identity(&self) -> &Identity {
        &self.identity
    }

    /// For libraries that set up TLS themselves. It holds the private key.
    pub fn pem(&self) -> &str {
        &self.pem
    }

    pub(crate) fn client_config(&self, protocol: &[u8]) -> Arc<ClientConfig> {
        let mut config = self.client.clone();
        config.alpn_protocols = vec![protocol.to_vec()];
        Arc::new(config)
    }

    pub(crate) fn server_config(&self, protocols: &[&[u8]]) -> Arc<ServerConfig> {
        let mut config = self.server.clone();
        config.alpn_protocols = protocols.iter().map(|protocol| protocol.to_vec()).collect();
        Arc::new(config)
    }
}

/// A handshake with Ed25519 takes a tenth of the time of one with P-384, the library's default.
fn generate_key() -> Result<KeyPair> {
    KeyPair::generate_for(&rcgen::PKCS_ED25519).map_err(bad_credentials)
}

fn bad_credentials(cause: impl std::fmt::Display) -> Error {
    Error::invalid(format!("not usable as kerf credentials: {cause}"))
}
