//! The tutorial in docs/getting-started.md.

use std::{fs, os::unix::fs::PermissionsExt as _};

use kms_lab::{
    Lab,
    host::{
        sandbox,
        shell::{Run as _, command, search_path, write},
    },
    json::{text, yaml},
    kubernetes::{
        OPERATOR_NAMESPACE, images,
        kubectl::{self, helm, kubectl},
        node, operator,
    },
};

use crate::manual::commands;

crate::scenarios![five_commands_lead_from_an_empty_cluster_to_an_encrypted_file];

const REGISTRY: &str = "registry.example.com/keys";
/// The lab can pull no base image, so a push gives the lab's own image that name. `make dockerfiles` runs the builds.
const DOCKER: &str = r#"#!/bin/sh
[ "$1" = push ] || exit 0
case $2 in
*/ranger-kms:*) image=$KMS_IMAGE ;;
*) image=localhost/${2##*/} ;;
esac
exec ctr --namespace=k8s.io images tag --force "$image" "$2"
"#;

fn five_commands_lead_from_an_empty_cluster_to_an_encrypted_file(lab: &Lab) {
    let page = include_str!("../../../docs/getting-started.md");
    let [build, install, start, wait, encrypt, kill, remove] = commands(page);
    let values = yaml(include_str!("../../../examples/trial/values.yaml"));
    for archive in images::trial(&text(&values["postgresImage"]), &text(&values["hadoopImage"])) {
        node::import(&archive);
    }
    let (docker, download) = (write("trial/docker", DOCKER), sandbox::path("trial/download.tar.gz"));
    command("tar", &["-czf"]).arg(&download).arg("LICENSE").output_text();
    fs::set_permissions(&docker, fs::Permissions::from_mode(0o755)).unwrap();
    let run = |line: &str| {
        command("bash", &["-eo", "pipefail", "-c", line])
            .env("PATH", format!("{}:{}", docker.parent().unwrap().display(), search_path()))
            .envs([("REGISTRY", REGISTRY), ("KMS_IMAGE", &lab.image)])
            .envs([("RANGER_ARCHIVE", &download), ("JDBC_DRIVER", &download)])
            .output_text()
    };

    helm(&["uninstall", "kms-operator", "--wait"]).output_text();
    let _restore = scopeguard::guard((), |()| {
        let _ = operator::install(&[operator::NO_STANDBY]);
    });
    kubectl(&["delete", "crd", "kmsclusters.kms-operator.dev"]).output_text();
    // The strictest level that a cluster may give new namespaces.
    kubectl::apply(&yaml(
        "{apiVersion: v1, kind: Namespace,
          metadata: {name: kms-trial, labels: {pod-security.kubernetes.io/enforce: restricted}}}",
    ));

    for line in [build, install, start, wait] {
        run(line);
    }
    let deployment = kubectl::get(&["--namespace", OPERATOR_NAMESPACE, "deployment", "kms-operator"]);
    assert!(text(&deployment["spec"]["template"]["spec"]["containers"][0]["image"]).starts_with(REGISTRY));

    let output = run(encrypt);
    let [.., read, stored] = output.lines().collect::<Vec<_>>()[..] else { panic!("{output}") };
    assert_eq!(read, "hello");
    let stored: Vec<_> = stored.split_whitespace().collect();
    assert_eq!(stored.len(), "hello\n".len());
    assert_ne!(stored, ["68", "65", "6c", "6c", "6f", "0a"]);

    assert!(run(kill).ends_with("hello\n"));
    run(remove);
    assert!(kubectl::get(&["namespace", "kms-trial"]).is_null());
}
