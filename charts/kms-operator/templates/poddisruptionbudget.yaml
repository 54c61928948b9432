{{- if gt (include "kms-operator.replicas" . | int) 1 }}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ include "kms-operator.name" . }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "kms-operator.labels" . | nindent 4 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "kms-operator.selector" . | nindent 6 }}
{{- end }}
