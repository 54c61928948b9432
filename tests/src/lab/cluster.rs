//! A `KmsCluster` with a database and a ledger of its own.

use std::{fs, sync::Arc};

use serde_json::{Value, json};

use crate::{
    clients::{kms::Kms, ledger::Ledger},
    host::{
        sandbox,
        shell::{Run as _, command, repository},
    },
    json::{text, yaml},
    kubernetes::{
        OPERATOR_NAMESPACE, api,
        kubectl::{self, kubectl},
        logs, operator,
        pod::Pod,
    },
    lab::Lab,
    servers::{postgres, ranger::MASTER_PASSWORD},
    wait,
};

/// Spec changes for `Lab::cluster`. The sidecar's observer would reset a statement that the tripwire holds.
pub const THROUGH_TRIPWIRE: &str = "postgres: {hosts: ['db.example.com:6543'], observe: false}";
pub const LATER_RANGER: &str = "image: localhost/later-ranger:lab";

/// Deleted when dropped.
pub struct Cluster<'a> {
    lab: &'a Lab,
    pub name: String,
    pub ledger: Arc<Ledger>,
    image: String,
}

impl Lab {
    /// The example, on a new database of the same name, with YAML changes to its spec. Waits until it is ready.
    pub fn cluster(&self, name: &str, changes: &[&str]) -> Cluster<'_> {
        self.postgres.create_database(name);
        let cluster = self.apply_cluster(name, changes);
        cluster.wait_ready();
        if cluster.has_peers() {
            cluster.wait_peers();
        }
        cluster
    }

    /// Makes no database, and does not wait.
    pub fn apply_cluster(&self, name: &str, changes: &[&str]) -> Cluster<'_> {
        let manifest = self.manifest(name, changes);
        kubectl::apply(&manifest);
        Cluster {
            lab: self,
            name: name.to_owned(),
            ledger: Arc::default(),
            image: text(&manifest["spec"]["image"]),
        }
    }

    pub fn manifest(&self, name: &str, changes: &[&str]) -> Value {
        let mut manifest =
            yaml(&fs::read_to_string(repository().join("examples/kmscluster.yaml")).expect("the example"));
        let own = json!({"metadata": {"name": name}, "spec": {"image": self.image, "postgres": {"database": name}}});
        json_patch::merge(&mut manifest, &own);
        for change in changes {
            json_patch::merge(&mut manifest["spec"], &yaml(change));
        }
        manifest
    }

    /// A handle on a cluster that was applied by other means.
    pub fn adopt(&self, name: &str) -> Cluster<'_> {
        Cluster { lab: self, name: name.to_owned(), ledger: Arc::default(), image: self.image.clone() }
    }
}

impl Cluster<'_> {
    pub fn edit(&self, change: &str) {
        kubectl(&[
            "patch",
            "kms",
            &self.name,
            "--type=merge",
            "-p",
            &json!({"spec": yaml(change)}).to_string(),
        ])
        .output_text();
    }

    pub fn resource(&self) -> Value {
        api::cluster(&self.name)
    }

    /// `Null` if it is absent, or describes an earlier spec.
    pub fn condition(&self, kind: &str) -> Value {
        let resource = self.resource();
        let mut conditions = resource["status"]["conditions"].as_array().into_iter().flatten();
        let current =
            |c: &&Value| c["type"] == kind && c["observedGeneration"] == resource["metadata"]["generation"];
        conditions.find(current).cloned().unwrap_or_default()
    }

    /// Returns its message.
    #[track_caller]
    pub fn wait_condition(&self, kind: &str, reason: &str) -> String {
        wait::until_ok(&format!("{} is {kind} for the reason {reason}", self.name), || {
            let condition = self.condition(kind);
            if condition["reason"] == reason {
                Ok(text(&condition["message"]))
            } else {
                Err(self.resource()["status"].to_string())
            }
        })
    }

    /// What `kubectl kms status` prints.
    pub fn plugin_status(&self) -> String {
        command("kubectl-kms", &["status", &self.name]).output_text()
    }

    /// Until every pod serves and no old one is left.
    #[track_caller]
    pub fn wait_ready(&self) {
        self.wait_condition("Ready", "Serving");
        let replicas = self.resource()["spec"]["replicas"].as_u64().unwrap_or(1);
        wait::until("every pod serves", || {
            let pods = self.pods();
            pods.len() as u64 >= replicas && pods.iter().all(Pod::is_serving)
        });
    }

    fn has_peers(&self) -> bool {
        let spec = self.resource()["spec"].take();
        spec["replicas"] != 1 && spec["tokens"]["mode"] != "Jvm" && spec["sidecarImage"].is_null()
    }

    /// Until each pod has every other one as a peer.
    #[track_caller]
    pub fn wait_peers(&self) {
        wait::until("the fronts have found each other", || {
            let pods = self.pods();
            let all_others = format!("\nkms_front_peers {}\n", pods.len() - 1);
            pods.iter().all(|pod| pod.metrics().contains(&all_others))
        });
    }

    /// Not those that are stopping.
    pub fn pods(&self) -> Vec<Pod> {
        let mut pods = api::pods(&self.selector());
        pods.retain(|pod| pod["metadata"]["deletionTimestamp"].is_null());
        pods.iter().map(|pod| Pod::new(pod, &self.ledger)).collect()
    }

    #[track_caller]
    pub fn replicas<const N: usize>(&self) -> [Pod; N] {
        self.pods()
            .try_into()
            .unwrap_or_else(|pods: Vec<_>| panic!("{} has {} pods, not {N}", self.name, pods.len()))
    }

    pub fn pod_names(&self) -> Vec<String> {
        self.pods().into_iter().map(|pod| pod.name).collect()
    }

    pub fn selector(&self) -> String {
        format!("app.kubernetes.io/instance={}", self.name)
    }

    /// Through the Service.
    pub fn kms(&self) -> Kms {
        let address = kubectl::service_ip(&self.name);
        let kms = Kms::new(format!("{address}:9600"), &self.ledger);
        wait::until_ok("the Service has a pod behind it", || kms.login());
        kms
    }

    /// The messages of its Events with one reason.
    pub fn events(&self, reason: &str) -> Vec<String> {
        let fields =
            format!("involvedObject.name={},involvedObject.kind=KmsCluster,reason={reason}", self.name);
        api::events(&fields).iter().map(|event| text(&event["message"])).collect()
    }

    /// How many evictions the API server has granted the operator.
    pub fn evictions(&self) -> usize {
        let granted = |write: &Value| {
            write["objectRef"]["subresource"] == "eviction"
                && text(&write["objectRef"]["name"]).starts_with(&self.name)
                && write["responseStatus"]["code"] == 201
        };
        let pods: std::collections::BTreeSet<_> = operator::writes()
            .into_iter()
            .filter(granted)
            .map(|write| text(&write["objectRef"]["name"]))
            .collect();
        pods.len()
    }

    #[track_caller]
    pub fn sql(&self, sql: &str) -> Vec<String> {
        self.lab.postgres.sql(&self.name, sql)
    }

    /// Makes `count` keys out of `model`. Ranger does not check a row against its alias, so copies will do.
    pub fn copy_key(&self, model: &str, count: usize) {
        let columns = "kms_createddate, kms_cipher, kms_bitlength, kms_description, kms_version, \
                       kms_attributes, kms_encoded";
        self.sql(&format!(
            "INSERT INTO ranger_keystore (kms_alias, {columns}) SELECT 'copy' || n || 'of' || kms_alias, \
             {columns} FROM ranger_keystore, generate_series(2, {count}) n \
             WHERE split_part(kms_alias, '@', 1) = '{model}'; ANALYZE"
        ));
    }

    /// The aliases of one key's rows.
    pub fn rows(&self, key: &str) -> Vec<String> {
        self.sql(&format!(
            "SELECT kms_alias FROM ranger_keystore WHERE split_part(kms_alias, '@', 1) = '{key}' ORDER BY 1"
        ))
    }

    /// Checks the promise on a fresh server, and that no secret reached a log or an Event.
    #[track_caller]
    pub fn audit(&self) {
        self.lab.heal();
        let fresh = self.lab.unguarded_from(
            &self.image,
            &format!("{}-fresh", self.name),
            &self.name,
            &Arc::default(),
        );
        assert_eq!(self.ledger.losses(&fresh.kms), Vec::<String>::new(), "keys were lost");
        let selector = self.selector();
        let pods = [["pods", "-l", &selector], ["pods", "-n", OPERATOR_NAMESPACE]];
        let logs =
            pods.map(|which| wait::until_ok("the logs can be read", || logs::read(&kubectl::list(&which))));
        let output = logs.concat() + &kubectl(&["get", "events,kms,configmaps", "-o", "yaml"]).output_text();
        let data_keys = self.ledger.plaintexts();
        assert!(!data_keys.is_empty(), "the ledger has no data key to look for");
        // The rest of each password would be escaped in XML, YAML or a quoted field, and so not be found.
        let passwords =
            [MASTER_PASSWORD, postgres::PASSWORD].map(|password| password.split(' ').next().expect("a word"));
        for secret in data_keys.iter().map(String::as_str).chain(passwords) {
            assert!(!output.contains(secret), "a secret was logged");
        }
    }
}

impl Drop for Cluster<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let described = kubectl(&["describe", "kms,pods"]).attempt("").unwrap_or_default();
            let logs = kubectl(&[
                "logs",
                "-l",
                &self.selector(),
                "--all-containers",
                "--prefix",
                "--tail=300",
                "--ignore-errors",
            ])
            .attempt("");
            let _ = fs::write(
                sandbox::logs().join(format!("{}.txt", self.name)),
                described + &logs.unwrap_or_else(|error| error),
            );
        }
        let _ = kubectl(&["delete", "kms,deployment", &self.name, "--ignore-not-found"]).attempt("");
        let _ = kubectl(&["delete", "pods", "-l", &self.selector(), "--grace-period=1", "--wait=false"])
            .attempt("");
    }
}
