//! Watches resources and schedules passes.

use std::{collections::HashMap, sync::Arc, time::Duration};

use anyhow::Context as _;
use futures::{Stream, StreamExt as _};
use k8s_openapi::api::{
    apps::v1::Deployment,
    core::v1::{ConfigMap, Pod, Service},
    networking::v1::NetworkPolicy,
    policy::v1::PodDisruptionBudget,
};
use kube::{
    Api, Client, ResourceExt as _,
    api::ListParams,
    core::DeserializeGuard,
    runtime::{
        Controller, WatchStreamExt as _,
        controller::Action,
        reflector::{self, ObjectRef, Store},
        watcher,
    },
};
use parking_lot::Mutex;
use tracing::Instrument as _;

use crate::{
    admin::Metrics,
    api::KmsCluster,
    apply::Object,
    build::{INSTANCE_LABEL, MANAGED_BY},
    observe::Observer,
    reconcile::{Error, Memo, reconcile},
};

const PASS_DEADLINE: Duration = Duration::from_secs(20);
const FIRST_BACKOFF: Duration = Duration::from_millis(250);

/// One unreadable resource is that resource's problem, not the watch's.
pub type Guarded = DeserializeGuard<KmsCluster>;

pub struct Context {
    pub(crate) client: Client,
    pub(crate) sidecar_image: String,
    pub(crate) observer: Observer,
    pub(crate) pods: Store<Pod>,
    pub(crate) deployments: Store<Deployment>,
    pub(crate) services: Store<Service>,
    pub(crate) config_maps: Store<ConfigMap>,
    pub(crate) network_policies: Store<NetworkPolicy>,
    /// Users' too, since a pod with two budgets cannot be evicted.
    pub(crate) budgets: Store<PodDisruptionBudget>,
    /// Where the operator's own pods run.
    pub(crate) operator_namespace: String,
    clusters: Store<Guarded>,
    /// By the resource's UID, with its count of failed passes.
    memos: Mutex<HashMap<String, (Memo, u32)>>,
    metrics: Arc<Metrics>,
}

pub async fn run(client: Client, sidecar_image: String, metrics: Arc<Metrics>) -> anyhow::Result<()> {
    let clusters = Api::<Guarded>::all(client.clone());
    tokio::time::timeout(PASS_DEADLINE, clusters.list_metadata(&ListParams::default().limit(1)))
        .await
        .context("the API server did not answer")?
        .context("cannot list KmsClusters; install the chart, which has the CRD and the operator's RBAC")?;
    let (pods, pod_changes) = ours(&client);
    let (deployments, deployment_changes) = ours(&client);
    let (services, service_changes) = ours(&client);
    let (config_maps, config_map_changes) = ours(&client);
    let (network_policies, network_policy_changes) = ours(&client);
    let (budgets, budget_changes) = cached(&client, watcher::Config::default());
    let controller = Controller::new(clusters, watcher::Config::default())
        .watches_stream(pod_changes, cluster_of)
        .watches_stream(deployment_changes, cluster_of)
        .watches_stream(service_changes, cluster_of)
        .watches_stream(config_map_changes, cluster_of)
        .watches_stream(network_policy_changes, cluster_of)
        .watches_stream(budget_changes, cluster_of)
        .shutdown_on_signal();
    metrics.follow(controller.store());
    let (observer, clusters, memos) = (Observer::new(), controller.store(), Mutex::default());
    let context = Context {
        operator_namespace: client.default_namespace().to_owned(),
        network_policies,
        budgets,
        client,
        sidecar_image,
        observer,
        pods,
        deployments,
        services,
        config_maps,
        clusters,
        memos,
        metrics,
    };
    let retry = |_, _: &std::convert::Infallible, _| Action::await_change();
    controller
        .run(|resource, context| async move { Ok(pass(&resource, &context).await) }, retry, Arc::new(context))
        .for_each(|outcome| {
            if let Err(kube::runtime::controller::Error::QueueError(error)) = outcome {
                tracing::warn!(%error, "a watch failed, and will be retried");
            }
            std::future::ready(())
        })
        .await;
    Ok(())
}

/// A cache of the objects with our label, and their changes.
fn ours<K: Object>(client: &Client) -> (Store<K>, impl Stream<Item = watcher::Result<K>> + use<K>) {
    cached(client, watcher::Config::default().labels(MANAGED_BY))
}

fn cached<K: Object>(
    client: &Client,
    which: watcher::Config,
) -> (Store<K>, impl Stream<Item = watcher::Result<K>> + use<K>) {
    let (store, writer) = reflector::store();
    let changes = watcher(Api::<K>::all(client.clone()), which)
        .default_backoff()
        .modify(|object| object.meta_mut().managed_fields = None)
        .reflect(writer)
        .touched_objects();
    (store, changes)
}

#[expect(clippy::needless_pass_by_value, reason = "the controller's signature")]
fn cluster_of<K: Object>(object: K) -> Option<ObjectRef<Guarded>> {
    Some(ObjectRef::new(object.labels().get(INSTANCE_LABEL)?).within(&object.namespace()?))
}

async fn pass(guarded: &Guarded, context: &Context) -> Action {
    let span = tracing::info_span!("cluster", namespace = guarded.namespace(), name = guarded.name_any());
    let resource = match &guarded.0 {
        Ok(resource) if resource.metadata.deletion_timestamp.is_none() => resource,
        Ok(_) => return Action::await_change(),
        Err(unreadable) => {
            tracing::error!(parent: &span, %unreadable, "this KmsCluster is ignored until it is edited");
            return Action::await_change();
        }
    };
    let uid = resource.uid().unwrap_or_default();
    let (mut memo, failures) = context.memos.lock().remove(&uid).unwrap_or_default();
    let work = async {
        // An empty cache would read as "no pods".
        context.pods.wait_until_ready().await.map_err(|_| Error::TimedOut)?;
        context.budgets.wait_until_ready().await.map_err(|_| Error::TimedOut)?;
        Box::pin(reconcile(resource, context, &mut memo)).await
    };
    let outcome = tokio::time::timeout(PASS_DEADLINE, work.instrument(span.clone()))
        .await
        .unwrap_or(Err(Error::TimedOut));
    let (result, pause, failures) = match outcome {
        Ok(pause) => ("ok", pause, 0),
        // Our copy was out of date, and the newer one is on its way.
        Err(Error::Kube(kube::Error::Api(refusal))) if refusal.code == 409 => {
            ("conflict", FIRST_BACKOFF, failures)
        }
        Err(error) => {
            tracing::warn!(parent: &span, %error, "the pass failed, and will be retried");
            ("error", FIRST_BACKOFF * 2_u32.pow(failures.min(6)), failures + 1)
        }
    };
    context.metrics.count_pass(result);
    let mut memos = context.memos.lock();
    memos.insert(uid, (memo, failures));
    if memos.len() > context.clusters.len() {
        let live: Vec<_> = context.clusters.state().iter().filter_map(|cluster| cluster.uid()).collect();
        memos.retain(|uid, _| live.contains(uid));
    }
    Action::requeue(pause)
}
