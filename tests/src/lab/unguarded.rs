//! A stock KMS, as it is run today: no sidecar, no front, and straight to the database.

use std::sync::Arc;

use kms_common::{config::property, hadoop_xml::Configuration};
use serde_json::{Value, json};

use crate::{
    clients::{kms::Kms, ledger::Ledger},
    host::shell::{Run as _, command, write},
    json::{text, yaml},
    kubernetes::{
        api,
        kubectl::{self, kubectl},
        pod::{JVM, Pod, process_of},
    },
    lab::Lab,
    servers::{postgres, ranger::dbks_site},
    wait,
};

/// Deleted when dropped.
pub struct Unguarded {
    name: String,
    pub ip: String,
    pub kms: Kms,
}

impl Lab {
    /// Runs `kms-sidecar prepare-database` by hand.
    pub fn prepare_database(&self, database: &str, flags: &[&str]) -> Result<String, String> {
        let site = dbks_site(&format!("{}:{}", crate::host::network::SERVERS, postgres::PORT), database);
        let file = write(&format!("dbks-site-{}.xml", fastrand::u64(..)), site.to_xml());
        command("kms-sidecar", &["prepare-database", "--dbks-site"]).arg(file).args(flags).attempt("")
    }

    /// A new database with Ranger's tables and no guard.
    pub fn stock_database(&self, name: &str) {
        self.postgres.create_database(name);
        self.prepare_database(name, &["--guard=lift"]).expect("the tables are made");
    }

    pub fn unguarded(&self, name: &str, database: &str, ledger: &Arc<Ledger>) -> Unguarded {
        self.unguarded_from(&self.image, name, database, ledger)
    }

    /// It connects through the tripwire, which passes everything on until it is armed.
    pub fn unguarded_from(&self, image: &str, name: &str, database: &str, ledger: &Arc<Ledger>) -> Unguarded {
        start(name, &configured_pod(image, name, crate::faults::tripwire::PORT, database, &[]), ledger)
    }

    /// It connects to another port of the database's host.
    pub fn unguarded_through(&self, port: u16, name: &str, database: &str) -> Unguarded {
        start(name, &configured_pod(&self.image, name, port, database, &[]), &Arc::default())
    }

    /// On a new database, with the JVM options and resources that `pod` has, to be measured against it.
    pub fn unguarded_like(&self, pod: &Pod, name: &str) -> Unguarded {
        self.stock_database(name);
        let containers = api::pod(&pod.name)["spec"]["initContainers"].take();
        let named = |list: &Value, name: &str| {
            list.as_array().into_iter().flatten().find(|item| item["name"] == name).cloned().expect(name)
        };
        let model = named(&containers, JVM);
        let mut manifest = configured_pod(&self.image, name, postgres::PORT, name, &[]);
        let container = &mut manifest["spec"]["containers"][0];
        container["env"] = json!([named(&model["env"], "JAVA_OPTS")]);
        container["resources"] = model["resources"].clone();
        start(name, &manifest, &Arc::default())
    }

    /// Starts a stock KMS, and waits until its JVM has exited.
    pub fn unguarded_exit_code(&self, name: &str, database: &str) -> i64 {
        kubectl::apply(&configured_pod(&self.image, name, postgres::PORT, database, &[]));
        let code = wait::until_ok("the stock JVM has exited", || {
            let status = api::pod(name)["status"].take();
            status["containerStatuses"][0]["lastState"]["terminated"]["exitCode"].as_i64().ok_or(status)
        });
        kubectl(&["delete", "pod,secret", name, "--force"]).output_text();
        code
    }

    /// Stock replicas behind a Service, set up with care: one cookie secret, tokens shared under the
    /// ZooKeeper path `database`, a socket timeout, keepalive, probes that notice a hang, and a pause before
    /// each stop. They last as long as the lab.
    pub fn unguarded_service(&self, name: &str, database: &str, replicas: usize) -> Kms {
        let store = |setting: &str| format!("hadoop.kms.authentication.zk-dt-secret-manager.{setting}");
        let shared = [
            (property::SIGNER, "file"),
            (property::SIGNER_SECRET_FILE, "/etc/kms/conf/cookie"),
            (&store("enable"), "true"),
            (&store("zkConnectionString"), &format!("zk-0.example.com:{}", crate::servers::zookeeper::PORT)),
            (&store("znodeWorkingPath"), database),
            (&store("zkAuthType"), "none"),
        ];
        let tuned = format!("{database}?socketTimeout=10&tcpKeepAlive=true");
        let mut spec = configured_pod(&self.image, name, postgres::PORT, &tuned, &shared)["spec"].take();
        // The liveness probe outlasts the socket timeout, so that it restarts only what that cannot cure.
        for (probe, period, failures) in
            [("readinessProbe", 1, 1), ("livenessProbe", 10, 3), ("startupProbe", 1, 300)]
        {
            spec["containers"][0][probe] = json!({
                "httpGet": {"path": "/kms/v1/keys/metadata?user.name=probe", "port": 9600},
                "periodSeconds": period, "timeoutSeconds": 3, "failureThreshold": failures,
            });
        }
        spec["containers"][0]["lifecycle"] = json!({"preStop": {"sleep": {"seconds": 5}}});
        spec["terminationGracePeriodSeconds"] = 30.into();
        let sysctl =
            |(name, value)| json!({"name": format!("net.ipv4.tcp_keepalive_{name}"), "value": value});
        spec["securityContext"]["sysctls"] =
            json!([("time", "30"), ("intvl", "5"), ("probes", "3")].map(sysctl));
        spec["containers"][0]["resources"]["requests"]["memory"] = "768Mi".into();
        let labels = json!({"app.kubernetes.io/instance": name});
        kubectl::apply(&json!({
            "apiVersion": "v1", "kind": "Service", "metadata": {"name": name},
            "spec": {"selector": labels, "ports": [{"port": 9600}]},
        }));
        // One first, or each would make a master key of its own.
        for replicas in [1, replicas] {
            let template = json!({"metadata": {"labels": labels}, "spec": spec});
            kubectl::apply(&json!({
                "apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": name},
                "spec": {"replicas": replicas, "selector": {"matchLabels": labels}, "template": template},
            }));
            kubectl(&["rollout", "status", "deployment", name, "--timeout=180s"]).output_text();
        }
        let address = kubectl::service_ip(name);
        let kms = Kms::new(format!("{address}:9600"), &Arc::default());
        wait::until_ok("the unguarded Service answers", || kms.login());
        kms
    }
}

fn start(name: &str, pod: &Value, ledger: &Arc<Ledger>) -> Unguarded {
    kubectl::apply(pod);
    let ip = wait::until_ok("the pod has an address", || {
        let status = api::pod(name)["status"].take();
        Some(text(&status["podIP"])).filter(|ip| !ip.is_empty()).ok_or(status)
    });
    let server = Unguarded { name: name.to_owned(), kms: Kms::new(format!("{ip}:9600"), ledger), ip };
    wait::until_ok("the unguarded KMS answers", || server.kms.login());
    server
}

/// Stores a stock KMS's files in a Secret, and returns the pod that would use them.
fn configured_pod(image: &str, name: &str, port: u16, database: &str, settings: &[(&str, &str)]) -> Value {
    let xml = |properties: &[(&str, &str)]| properties.iter().copied().collect::<Configuration>().to_xml();
    let kms_site = [
        ("hadoop.kms.key.provider.uri", "dbks://http@localhost:9600/kms"),
        (property::AUTHENTICATION_TYPE, "simple"),
    ];
    let files = json!({
        "dbks-site.xml": dbks_site(&format!("db.example.com:{port}"), database).to_xml(),
        "core-site.xml": xml(&[("hadoop.security.group.mapping", "org.apache.hadoop.security.NullGroupsMapping")]),
        "kms-site.xml": xml(&[&kms_site, settings].concat()),
        "ranger-kms-site.xml": xml(&[
            ("ranger.service.host", "localhost"),
            ("ranger.service.http.port", "9600"),
            ("ranger.service.shutdown.port", "-1"),
            ("ranger.accesslog.enabled", "false"),
        ]),
        "cookie": "the lab's cookie secret",
        "passwd": "kms:x:10001:10001::/tmp:/sbin/nologin\n",
    });
    kubectl::apply(
        &json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "stringData": files}),
    );
    yaml(&include_str!("../../config/unguarded.yaml").replace("@NAME@", name).replace("@IMAGE@", image))
}

impl Unguarded {
    pub fn pid(&self) -> u32 {
        process_of(&api::pod(&self.name)["status"]["containerStatuses"][0]).expect("it runs")
    }
}

impl Drop for Unguarded {
    fn drop(&mut self) {
        let _ = kubectl(&["delete", "pod,secret", &self.name, "--force"]).attempt("");
    }
}
