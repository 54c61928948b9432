# The operator's image; the default is the name that `make images` gives it. An empty tag means the chart's appVersion.
image:
  repository: localhost/kms-operator
  tag: ""
  # Such as sha256:0123... It decides what is pulled, whatever the tag.
  digest: ""
  pullPolicy: IfNotPresent

# The image that runs beside each KMS.
sidecarImage:
  repository: localhost/kms-sidecar
  tag: ""
  digest: ""

# For the operator's image. A KmsCluster has its own spec.imagePullSecrets.
imagePullSecrets: []

# The namespaces to watch, which have to exist. Each gets a Role. Empty means all, with a ClusterRole.
namespaces: []

crds:
  # Turn it off if another release, or another tool, looks after the CRD.
  install: true
  # If false, uninstalling deletes the CRD, and with it every KmsCluster and its pods.
  keep: true

# One leads and the others stand by. While none runs, no stuck KMS pod is replaced.
replicas: 2
leaderElection:
  # How long a standby waits for a leader that has gone silent.
  leaseSeconds: 15

# The operator's own log. A KmsCluster has spec.logging.
logging:
  # error, warn, info, debug or trace.
  level: info
  # text or json.
  format: text

resources:
  requests: {cpu: 20m, memory: 48Mi}
  limits: {memory: 256Mi}
nodeSelector: {}
tolerations: []
affinity: {}
# Empty means that replicas prefer different nodes.
topologySpreadConstraints: []
priorityClassName: ""
podLabels: {}
podAnnotations: {}

monitoring:
  # PodMonitors and a PrometheusRule. "auto" installs them if the Prometheus operator's CRDs exist, or if
  # prometheusRelease is set. `helm template` sees no CRDs, so give it one of the two.
  enabled: auto
  # The name of your kube-prometheus-stack release, which by default loads only what has that name as a label.
  prometheusRelease: ""
  # Whatever else your Prometheus selects monitors and rules by.
  labels: {}
  interval: 10s
  # Where this project's docs/alerts.md is published. Each alert then links to its runbook.
  runbookUrl: ""
  dashboard:
    # A ConfigMap for Grafana's dashboard loader.
    enabled: false
    labels: {grafana_dashboard: "1"}
