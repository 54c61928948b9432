{{- define "kms-operator.name" -}}
{{- contains .Chart.Name .Release.Name | ternary .Release.Name (printf "%s-%s" .Release.Name .Chart.Name) | trunc 52 | trimSuffix "-" -}}
{{- end -}}

{{- define "kms-operator.selector" -}}
app.kubernetes.io/name: kms-operator
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{- define "kms-operator.labels" -}}
{{ include "kms-operator.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end -}}

{{/* Not empty if monitors and rules are wanted. */}}
{{- define "kms-operator.monitored" -}}
{{- $enabled := toString .Values.monitoring.enabled -}}
{{- if or (eq $enabled "true") (and (eq $enabled "auto") (or .Values.monitoring.prometheusRelease (.Capabilities.APIVersions.Has "monitoring.coreos.com/v1"))) -}}
true
{{- end -}}
{{- end -}}

{{/* Those of the monitors and the rules, as JSON. */}}
{{- define "kms-operator.monitoringLabels" -}}
{{- $labels := merge (include "kms-operator.labels" . | fromYaml) (include "kms-operator.strings" .Values.monitoring.labels | fromJson) -}}
{{- with .Values.monitoring.prometheusRelease }}{{ $_ := set $labels "release" . }}{{ end -}}
{{- toJson $labels -}}
{{- end -}}

{{/* `helm upgrade --reuse-values` leaves out the defaults of values that the earlier chart lacked, so templates repeat them. */}}
{{- define "kms-operator.replicas" -}}
{{- dig "replicas" 2 .Values.AsMap | int -}}
{{- end -}}

{{/* A scalar as text. YAML reads 20260101 as a float, which would be printed with an exponent. */}}
{{- define "kms-operator.text" -}}
{{- if kindIs "string" . }}{{ . }}{{ else }}{{ toJson . }}{{ end -}}
{{- end -}}

{{/* A map with every value as text, which labels and annotations have to be. */}}
{{- define "kms-operator.strings" -}}
{{- $strings := dict -}}
{{- range $name, $value := . -}}
{{- if not (kindIs "invalid" $value) }}{{ $_ := set $strings $name (include "kms-operator.text" $value) }}{{ end -}}
{{- end -}}
{{- toJson $strings -}}
{{- end -}}

{{/* Takes a list of an image's values and the chart. */}}
{{- define "kms-operator.image" -}}
{{- $image := first . -}}
{{- $image.repository }}:{{ include "kms-operator.text" ($image.tag | default (last .).AppVersion) -}}
{{- with $image.digest }}@{{ . }}{{ end -}}
{{- end -}}

{{/* Not empty if the operator that is running takes no Lease, and so would act beside its successor. */}}
{{- define "kms-operator.unelected" -}}
{{- with lookup "apps/v1" "Deployment" .Release.Namespace (include "kms-operator.name" .) -}}
{{- if not (contains "KMS_OPERATOR_LEASE" (toJson .spec.template.spec.containers)) }}true{{ end -}}
{{- end -}}
{{- end -}}
