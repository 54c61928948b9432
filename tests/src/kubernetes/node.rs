//! One Kubernetes node, in the lab's own network namespace, which has no route out.

use std::{fs, path::Path};

use rcgen::KeyPair;

use crate::{
    host::{
        network::{NODE, SERVERS},
        sandbox::{self, path},
        shell::{Run as _, command, line, repository, tool, write},
    },
    kubernetes::{
        api, images,
        kubectl::kubectl,
        kubelet::{self, Timers},
    },
    servers::pki::Authority,
    wait,
};

const SERVICES: &str = "10.78.0.0/24";

pub fn make_network() {
    for step in [
        "ip link set lo up",
        // Fixed, or it would change with each pod and stall the others' traffic.
        "ip link add pods address 02:00:00:00:00:01 type bridge",
        &format!("ip address add {NODE}/22 dev pods"),
        "ip link set pods up",
        &format!("ip route add {SERVICES} dev pods"),
    ] {
        line(step).output_text();
    }
    fs::write("/proc/sys/net/ipv4/ip_forward", "1").expect("a setting of our own network namespace");
}

/// Copies `tests/config/NAME` into the lab's directory, filling in its paths.
pub fn configure(name: &str, destination: &str) -> String {
    let text =
        fs::read_to_string(repository().join("tests/config").join(name)).expect("one of the lab's files");
    let as_text = |path: &Path| path.display().to_string().trim_end_matches('/').to_owned();
    let text = text.replace("@LAB@", &as_text(&path(""))).replace("@TOOLS@", &as_text(&tool("")));
    as_text(&write(
        destination,
        text.replace("@LOGS@", &as_text(&sandbox::logs())).replace("@CGROUP@", &sandbox::cgroup()),
    ))
}

pub fn start() {
    let lab = path("").display().to_string();
    let start = |name: &str, arguments: String| line(&format!("{name} {arguments}")).daemon(name).detach();
    make_certificates();
    write("pki/tokens.csv", "lab,admin,admin,system:masters\n");
    write("hosts", format!("{SERVERS} db.example.com zk-0.example.com\n"));
    configure("cni.conflist", "cni/lab.conflist");
    let kubeconfig = format!("--kubeconfig={}", configure("kubeconfig.yaml", "kubeconfig"));

    if std::env::var_os("KMS_LAB_OLDEST").is_some() {
        // That kubelet has no setting for where pods' logs go.
        let (ours, usual) = (sandbox::logs().join("pods"), Path::new("/var/log/pods"));
        fs::create_dir_all(&ours).and_then(|()| fs::create_dir_all(usual)).expect("directories of the lab's");
        command("mount", &["--bind"]).arg(ours).arg(usual).output_text();
    }
    start("containerd", format!("--config={}", configure("containerd.toml", "containerd.toml")));
    // In memory: its writes would otherwise wait behind every image import.
    start("etcd", "--data-dir=/run/etcd".to_owned());
    start(
        "kube-apiserver",
        format!(
            "--etcd-servers=http://127.0.0.1:2379 --advertise-address={NODE} --service-cluster-ip-range={SERVICES} \
             --tls-cert-file={lab}pki/server.crt --tls-private-key-file={lab}pki/server.key \
             --token-auth-file={lab}pki/tokens.csv --authorization-mode=RBAC --service-account-issuer=lab \
             --service-account-key-file={lab}pki/accounts.pub --service-account-signing-key-file={lab}pki/accounts.key \
             --kubelet-preferred-address-types=InternalIP --enable-admission-plugins=OwnerReferencesPermissionEnforcement \
             --audit-policy-file={} --audit-log-path={lab}operator-writes.log",
            configure("audit.yaml", "audit.yaml")
        ),
    );
    wait::until_ok("containerd answers", || line("ctr version").attempt(""));
    for archive in fs::read_dir(images::directory()).expect("the images are built").flatten() {
        import(&archive.path());
    }
    wait::until_ok("the API server is ready", || kubectl(&["get", "--raw=/readyz"]).attempt(""));
    api::start_proxy();

    let no_election = format!("{kubeconfig} --leader-elect=false --secure-port=0");
    kubelet::run_with(Timers::QuickSync);
    start(
        "kube-controller-manager",
        format!(
            "{no_election} --root-ca-file={lab}pki/ca.crt --service-account-private-key-file={lab}pki/accounts.key"
        ),
    );
    start("kube-scheduler", no_election);
    start(
        "kube-proxy",
        format!(
            "{kubeconfig} --hostname-override=lab --proxy-mode=iptables --conntrack-max-per-core=0 --iptables-min-sync-period=0s"
        ),
    );
    start("coredns", format!("-conf {}", configure("Corefile", "Corefile")));
    wait::until_ok("the node is ready", || {
        kubectl(&["wait", "--for=condition=Ready", "node/lab"]).attempt("")
    });
}

/// Returns the image's name.
pub fn import(archive: &Path) -> String {
    let output = command("ctr", &["--namespace=k8s.io", "images", "import"]).arg(archive).output_text();
    output
        .split_whitespace()
        .nth(1)
        .unwrap_or_else(|| panic!("{} holds no named image", archive.display()))
        .to_owned()
}

fn make_certificates() {
    let server = Authority::new("lab").issue(&[NODE, "10.78.0.1", "kubernetes.default.svc"]);
    let accounts = KeyPair::generate().expect("a key");
    write("pki/ca.crt", server.authority);
    write("pki/server.crt", server.chain);
    write("pki/server.key", server.key);
    write("pki/accounts.key", accounts.serialize_pem());
    write("pki/accounts.pub", accounts.public_key_pem());
}
