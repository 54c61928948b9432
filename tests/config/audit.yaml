# Records the operator's requests, so that a scenario can show that it writes nothing at rest.
apiVersion: audit.k8s.io/v1
kind: Policy
omitStages: [RequestReceived, ResponseStarted]
rules:
  - level: Metadata
    userGroups: ["system:serviceaccounts:kms-operator"]
