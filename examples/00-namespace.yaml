apiVersion: v1
kind: Namespace
metadata:
  name: kms
  labels:
    pod-security.kubernetes.io/enforce: restricted
