# Records the operator's writes, so that a scenario can show that it makes none at rest.
apiVersion: audit.k8s.io/v1
kind: Policy
omitStages: [RequestReceived]
rules:
  - level: Metadata
    userGroups: ["system:serviceaccounts:kms-operator"]
    verbs: [create, update, patch, delete]
