//! One pass over one cluster: validate, observe, apply, record, and only then evict.

use std::{
    collections::BTreeSet,
    sync::Arc,
    time::{Duration, Instant},
};

use k8s_openapi::{
    api::core::v1::{ConfigMap, Pod},
    jiff::Timestamp,
};
use kube::{
    Api, Resource as _, ResourceExt as _,
    api::{DeleteParams, ListParams, PostParams},
    runtime::events::Recorder,
};

use crate::{
    api::{KmsCluster, KmsClusterStatus},
    apply::{Applied, FIELD_MANAGER, is_owned},
    build::{self, COMPONENT_LABEL, INSTANCE_LABEL},
    controller::Context,
    events, evidence,
    observe::{self, ObservedPod},
    remediate, secrets, status,
    validate::{Invalid, ValidatedCluster, validate},
};

const CALM_INTERVAL: Duration = Duration::from_secs(3);
const TROUBLED_INTERVAL: Duration = Duration::from_secs(1);
/// Secrets are read, not watched, so that the operator needs no right to list them.
const SECRETS_INTERVAL: Duration = Duration::from_secs(10);
/// Longer than a cache can lag, so that nothing is deleted before its user is seen.
const UNUSED_CONFIG_MAP_SECONDS: i64 = 60;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    Spec(Invalid),
    #[error("{0}")]
    Secret(Invalid),
    #[error(
        "metadata.name: {kind} {name:?} exists and is not ours; delete it, or name the KmsCluster otherwise"
    )]
    NameTaken { kind: String, name: String },
    #[error(transparent)]
    Kube(#[from] kube::Error),
    #[error("the system gave no random bytes")]
    Random,
    #[error("the pass did not finish in time")]
    TimedOut,
}

impl Error {
    /// The reason and message to show, if only the user can fix it.
    fn for_status(&self) -> Option<(&'static str, String)> {
        match self {
            Self::Spec(_) => Some(("InvalidSpec", self.to_string())),
            Self::Secret(_) => Some(("InvalidSecret", self.to_string())),
            Self::NameTaken { .. } => Some(("NameTaken", self.to_string())),
            Self::Kube(kube::Error::Api(refusal)) if matches!(refusal.code, 400 | 403 | 422) => {
                Some(("ApplyRefused", refusal.message.clone()))
            }
            _ => None,
        }
    }
}

/// Saves requests between passes. Losing it loses nothing.
#[derive(Default)]
pub struct Memo {
    applied: Applied,
    secrets: Option<(Instant, Option<i64>, String)>,
}

/// Returns when to look again.
pub async fn reconcile(resource: &KmsCluster, context: &Context, memo: &mut Memo) -> Result<Duration, Error> {
    let (name, namespace) = (resource.name_any(), resource.namespace());
    let mut pods = context.pods.state();
    pods.retain(|pod| pod.namespace() == namespace && pod.labels().get(INSTANCE_LABEL) == Some(&name));
    let observed = context.observer.observe(&pods).await;
    let pass = Pass {
        resource,
        context,
        old: resource.status.clone().unwrap_or_default(),
        pods: &observed,
        // Status stores whole seconds, and has to compare equal when it is read back.
        now: Timestamp::from_second(Timestamp::now().as_second()).unwrap_or_default(),
    };
    match pass.run(memo, &pods).await {
        Err(error) => {
            let (reason, message) = error.for_status().ok_or(error)?;
            let stalled = status::stalled(
                resource.metadata.generation,
                &pass.old,
                &observed,
                (reason, &message),
                pass.now,
            );
            pass.record(resource, &stalled, &[]).await?;
            Ok(CALM_INTERVAL)
        }
        Ok(()) if observed.iter().all(is_calm) => Ok(CALM_INTERVAL),
        Ok(()) => Ok(TROUBLED_INTERVAL),
    }
}

fn is_calm(pod: &ObservedPod) -> bool {
    pod.stuck.is_some() || pod.ready && pod.locks().all(|lock| lock.oldest_hold_seconds == 0.0)
}

struct Pass<'a> {
    resource: &'a KmsCluster,
    context: &'a Context,
    old: KmsClusterStatus,
    pods: &'a [ObservedPod],
    now: Timestamp,
}

impl Pass<'_> {
    fn api<K: crate::apply::Object>(&self) -> Api<K> {
        Api::namespaced(self.context.client.clone(), &self.resource.namespace().unwrap_or_default())
    }

    async fn run(&self, memo: &mut Memo, pods: &[Arc<Pod>]) -> Result<(), Error> {
        let (Context { client, config_maps, services, deployments, .. }, generation) =
            (self.context, self.resource.metadata.generation);
        let cluster = &validate(self.resource).map_err(Error::Spec)?;
        let secrets = match memo.secrets.take() {
            Some(known) if known.0.elapsed() < SECRETS_INTERVAL && known.1 == generation => known,
            _ => (Instant::now(), generation, secrets::digest(client, cluster).await?),
        };
        let deployment =
            build::deployment(cluster, &self.context.sidecar_image, &memo.secrets.insert(secrets).2);
        let pinned = status::pinned(cluster, &self.old, self.pods);
        let state = build::state(cluster, pinned.as_deref(), &self.gone_replicas(cluster).await?);
        let configuration = build::configuration(cluster);

        memo.applied.apply(client, services, cluster, &build::service(cluster)).await?;
        memo.applied.apply(client, config_maps, cluster, &state).await?;
        memo.applied.apply(client, config_maps, cluster, &configuration).await?;
        let rollout =
            observe::rollout(&*memo.applied.apply(client, deployments, cluster, &deployment).await?);

        let next = status::next(cluster, generation, &self.old, self.pods, &rollout, self.now);
        for incident in next
            .status
            .incidents
            .iter()
            .filter(|incident| incident.began.0 == self.now && !self.old.incidents.contains(incident))
        {
            if let (Some(name), Some(pod)) =
                (&incident.evidence, self.pods.iter().find(|pod| pod.name == incident.pod))
            {
                evidence::save(&self.api(), &self.context.observer, cluster, pod, name).await;
            }
        }
        let stored = self.record(self.resource, &next.status, self.pods).await?;
        if next.evict {
            self.evict(stored.as_ref().unwrap_or(self.resource)).await?;
        }
        // During a rollout an old ReplicaSet may yet need its configuration for a new pod.
        let mounted =
            pods.iter().flat_map(|pod| pod.spec.iter().flat_map(|spec| spec.volumes.iter().flatten()));
        let mut used: BTreeSet<_> =
            mounted.filter_map(|volume| Some(volume.config_map.as_ref()?.name.clone())).collect();
        used.insert(configuration.name_any());
        used.extend(next.status.incidents.iter().filter_map(|incident| incident.evidence.clone()));
        let kinds: &[&str] = if rollout.complete { &["evidence", "configuration"] } else { &["evidence"] };
        self.delete_unused(cluster, kinds, &used).await
    }

    /// Registered replicas whose pods no longer exist. A UID never comes back, so a late answer is still true.
    async fn gone_replicas(&self, cluster: &ValidatedCluster) -> Result<BTreeSet<String>, Error> {
        let registered = self.pods.iter().filter_map(ObservedPod::keys).flat_map(|keys| &keys.replicas);
        let mut gone: BTreeSet<_> =
            registered.filter(|id| !self.pods.iter().any(|pod| pod.uid == **id)).cloned().collect();
        if !gone.is_empty() {
            // Our cache may not have a new pod yet.
            let live = self
                .api::<Pod>()
                .list(&ListParams::default().labels(&build::selector(&cluster.name)))
                .await?;
            gone.retain(|id| {
                !live.iter().any(|pod| pod.metadata.uid.as_ref() == Some(id) && observe::is_alive(pod))
            });
        }
        Ok(gone)
    }

    /// Fails if the resource has changed since `basis` was read, so of two operators only one records an eviction.
    async fn record(
        &self,
        basis: &KmsCluster,
        status: &KmsClusterStatus,
        pods: &[ObservedPod],
    ) -> Result<Option<KmsCluster>, Error> {
        if basis.status.as_ref() == Some(status) {
            return Ok(None);
        }
        let updated = KmsCluster { status: Some(status.clone()), ..basis.clone() };
        let parameters = PostParams { field_manager: Some(FIELD_MANAGER.to_owned()), dry_run: false };
        let stored =
            self.api::<KmsCluster>().replace_status(&basis.name_any(), &parameters, &updated).await?;
        for event in events::between(&basis.status.clone().unwrap_or_default(), status, pods) {
            tracing::info!(reason = event.reason, "{}", event.note.as_deref().unwrap_or_default());
            // A shared recorder would fold two notes with one reason into a single Event.
            let recorder = Recorder::new(self.context.client.clone(), FIELD_MANAGER.into());
            if let Err(error) = recorder.publish(&event, &basis.object_ref(&())).await {
                tracing::warn!(%error, "an Event was not sent");
            }
        }
        Ok(Some(stored))
    }

    async fn evict(&self, recorded: &KmsCluster) -> Result<(), Error> {
        let mut status = recorded.status.clone().unwrap_or_default();
        if let Some(restart) = status.restarts.last_mut() {
            restart.refused = remediate::evict(&self.api(), restart).await?;
        }
        self.record(recorded, &status, &[]).await.map(drop)
    }

    async fn delete_unused(
        &self,
        cluster: &ValidatedCluster,
        kinds: &[&str],
        used: &BTreeSet<String>,
    ) -> Result<(), Error> {
        for map in self.context.config_maps.state() {
            let age =
                map.creation_timestamp().map_or(0, |created| self.now.as_second() - created.0.as_second());
            let disposable =
                map.labels().get(COMPONENT_LABEL).is_some_and(|kind| kinds.contains(&kind.as_str()));
            if disposable
                && is_owned(&*map, cluster)
                && age > UNUSED_CONFIG_MAP_SECONDS
                && !used.contains(&map.name_any())
            {
                self.api::<ConfigMap>().delete(&map.name_any(), &DeleteParams::default()).await?;
            }
        }
        Ok(())
    }
}
