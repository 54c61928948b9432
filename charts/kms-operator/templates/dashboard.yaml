{{- if eq (toString .Values.monitoring.dashboard.enabled) "true" }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "kms-operator.name" . }}-dashboard
  namespace: {{ .Release.Namespace }}
  labels: {{- merge (include "kms-operator.labels" . | fromYaml) (include "kms-operator.strings" .Values.monitoring.dashboard.labels | fromJson) | toYaml | nindent 4 }}
data:
  kms.json: |
    {{- .Files.Get "files/dashboard.json" | trim | nindent 4 }}
{{- end }}
