# The operator's image; the default is the name that `make images` gives it. An empty tag means the chart's appVersion.
image:
  repository: localhost/kms-operator
  tag: ""
  pullPolicy: IfNotPresent

# The image that runs beside each KMS.
sidecarImage:
  repository: localhost/kms-sidecar
  tag: ""

# For the operator's image. A KmsCluster has its own spec.imagePullSecrets.
imagePullSecrets: []

resources:
  requests: {cpu: 20m, memory: 48Mi}
  limits: {memory: 256Mi}
nodeSelector: {}
tolerations: []

monitoring:
  # PodMonitors and a PrometheusRule. "auto" installs them if the Prometheus operator's CRDs exist.
  enabled: auto
  # Whatever your Prometheus selects monitors and rules by.
  labels: {}
  interval: 10s
  # Where this project's docs/alerts.md is published. Each alert then links to its runbook.
  runbookUrl: ""
  dashboard:
    # A ConfigMap for Grafana's dashboard loader.
    enabled: false
    labels: {grafana_dashboard: "1"}
