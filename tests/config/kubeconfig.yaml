apiVersion: v1
kind: Config
current-context: lab
clusters: [{name: lab, cluster: {server: "https://10.77.0.1:6443", certificate-authority: "@LAB@/pki/ca.crt"}}]
users: [{name: lab, user: {token: lab}}]
contexts: [{name: lab, context: {cluster: lab, user: lab, namespace: kms}}]
