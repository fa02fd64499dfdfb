//! Raft's messages between namenodes, as opaque bytes inside ordinary calls.

use bytes::Bytes;
use kerf_protocol::identity::Credentials;
use kerf_protocol::namenode::{Members, Reply, Request};
use kerf_protocol::rpc::Peer;
use kerf_protocol::{Error, Result, wire};
use openraft::errors::{RPCError, ReplicationClosed, StreamingError, Unreachable};
use openraft::network::RPCOption;
use openraft::raft::{
    AppendEntriesRequest, AppendResult, SnapshotResponse, StreamAppendError, VoteRequest,
    VoteResponse,
};
use openraft::type_config::alias::{LogIdOf, SnapshotMetaOf, SnapshotOf, VoteOf};
use openraft::{EmptyNode, RaftNetworkFactory, RaftNetworkV2, Snapshot};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::{Raft, Types, stopped};

#[derive(Serialize, Deserialize)]
enum Message {
    Append(AppendEntriesRequest<Types>),
    PreVote(VoteRequest<Types>),
    Vote(VoteRequest<Types>),
    Snapshot(VoteOf<Types>, SnapshotMetaOf<Types>, Bytes),
}

type Appended = Result<Option<LogIdOf<Types>>, StreamAppendError<Types>>;

/// Answers another namenode's message.
pub async fn answer(raft: &Raft, message: &[u8]) -> Result<Bytes> {
    let reply = match wire::decode(message)? {
        Message::Append(request) => {
            let appended = raft.append_entries(request).await.map_err(stopped)?;
            wire::encode::<Appended>(&appended.map_err(Into::into))
        }
        Message::PreVote(request) => wire::encode(&raft.pre_vote(request).await.map_err(stopped)?),
        Message::Vote(request) => wire::encode(&raft.vote(request).await.map_err(stopped)?),
        Message::Snapshot(vote, meta, snapshot) => {
            let installed = raft.install_full_snapshot(vote, Snapshot { meta, snapshot }).await;
            wire::encode(&installed.map_err(stopped)?)
        }
    };
    Ok(reply.into())
}

pub struct Network {
    pub members: Members,
    pub credentials: Credentials,
}

impl RaftNetworkFactory<Types> for Network {
    type Network = Link;

    async fn new_client(&mut self, target: u64, _: &EmptyNode) -> Link {
        Link {
            target,
            members: self.members.clone(),
            credentials: self.credentials.clone(),
            peer: None,
        }
    }
}

pub struct Link {
    target: u64,
    members: Members,
    credentials: Credentials,
    peer: Option<Peer>,
}

impl Link {
    async fn call<A: DeserializeOwned>(
        &mut self,
        message: Message,
    ) -> Result<A, Unreachable<Types>> {
        let answer = async {
            let unlisted = || Error::invalid("the configuration lacks this namenode's address");
            let address = self.members.borrow().get(&self.target).copied().ok_or_else(unlisted)?;
            let known = self.peer.take().filter(|peer| peer.address() == address);
            let peer =
                self.peer.insert(known.map_or_else(|| Peer::new(address, &self.credentials), Ok)?);
            match peer.call(&Request::Raft(wire::encode(&message).into())).await? {
                Reply::Raft(reply) => wire::decode(&reply),
                _ => Err(Error::unexpected_reply()),
            }
        };
        answer.await.map_err(|error| Unreachable::new(&error))
    }
}

type Answer<T> = Result<T, RPCError<Types>>;

impl RaftNetworkV2<Types> for Link {
    type SnapshotData = Bytes;

    async fn append_entries(
        &mut self,
        request: AppendEntriesRequest<Types>,
        _: RPCOption,
    ) -> Answer<AppendResult<Types>> {
        Ok(self.call::<Appended>(Message::Append(request)).await?.map_err(Into::into))
    }

    async fn vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Answer<VoteResponse<Types>> {
        Ok(self.call(Message::Vote(request)).await?)
    }

    async fn pre_vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Answer<VoteResponse<Types>> {
        Ok(self.call(Message::PreVote(request)).await?)
    }

    async fn full_snapshot(
        &mut self,
        vote: VoteOf<Types>,
        snapshot: SnapshotOf<Types, Bytes>,
        cancel: impl Future<Output = ReplicationClosed> + Send + 'static,
        _: RPCOption,
    ) -> Result<SnapshotResponse<Types>, StreamingError<Types>> {
        tokio::select! {
            closed = cancel => Err(closed.into()),
            reply = self.call(Message::Snapshot(vote, snapshot.meta, snapshot.snapshot)) => Ok(reply?),
        }
    }
}
