//! Stores the tokens that are created at the same moment in one transaction, since most of ZooKeeper's work
//! for a small write is for the transaction. No create waits for an earlier one.

use parking_lot::Mutex;
use tokio::sync::oneshot;
use zookeeper_client as zk;

use super::store::{Failure, Node, Store};

/// With the longest names this is 200 kB. ZooKeeper closes the connection on a request of 1 MB.
const MAX_MEMBERS: usize = 64;

/// The creates that will go in the next transaction.
#[derive(Default)]
pub(super) struct CreateGroup(Mutex<Vec<Member>>);

struct Member {
    node: Node,
    payload: Vec<u8>,
    outcome: oneshot::Sender<Outcome>,
}

#[derive(Clone)]
enum Outcome {
    Stored,
    /// Nothing was written.
    GoAlone,
    Unanswered(zk::Error),
}

impl CreateGroup {
    /// Must run to its end, since the first member writes for the others.
    pub(super) async fn create(&self, store: &Store, node: Node, payload: &[u8]) -> Result<(), Failure> {
        let (outcome, told) = oneshot::channel();
        if let Some(place) = self.join(Member { node, payload: payload.to_vec(), outcome }) {
            if place == 0 {
                // Lets the requests that have already arrived join.
                tokio::task::yield_now().await;
                self.write(store).await;
            }
            match told.await.unwrap_or(Outcome::Unanswered(zk::Error::ClientClosed)) {
                Outcome::Stored => return Ok(()),
                Outcome::Unanswered(cause) => return Err(Failure::Unanswered(cause)),
                Outcome::GoAlone => {}
            }
        }
        store.create(node, payload).await.map(drop)
    }

    /// The member's place, if there is room.
    fn join(&self, member: Member) -> Option<usize> {
        let mut members = self.0.lock();
        if members.len() == MAX_MEMBERS {
            return None;
        }
        members.push(member);
        Some(members.len() - 1)
    }

    async fn write(&self, store: &Store) {
        let members = std::mem::take(&mut *self.0.lock());
        let outcome = if members.len() == 1 {
            Outcome::GoAlone
        } else {
            match store.create_all(members.iter().map(|member| (member.node, &member.payload[..]))).await {
                Ok(()) => Outcome::Stored,
                Err(Failure::Unanswered(cause)) => Outcome::Unanswered(cause),
                // One bad member fails them all, so each has to learn its own answer.
                Err(_) => Outcome::GoAlone,
            }
        };
        for member in members {
            let _ = member.outcome.send(outcome.clone());
        }
    }
}
