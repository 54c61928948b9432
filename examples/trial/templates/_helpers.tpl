{{/* What the restricted Pod Security level asks of a container. The argument is the image's own uid. */}}
{{- define "trial.securityContext" -}}
securityContext:
  runAsUser: {{ . }}
  runAsNonRoot: true
  allowPrivilegeEscalation: false
  capabilities: {drop: [ALL]}
  seccompProfile: {type: RuntimeDefault}
{{- end }}

{{- define "trial.hadoopContainer" -}}
image: {{ .Values.hadoopImage | quote }}
env:
  - {name: HADOOP_CONF_DIR, value: /etc/trial}
  - {name: HADOOP_LOG_DIR, value: /tmp}
  - {name: HADOOP_OPTS, value: -Xmx256m -Dzookeeper.admin.enableServer=false}
  - {name: HADOOP_USER_NAME, value: hdfs}
# Without a request, a container gets no CPU while the KMS keeps a small node busy.
resources: {requests: {cpu: 100m}}
volumeMounts:
  - {name: conf, mountPath: /etc/trial}
  - {name: data, mountPath: /data}
{{ include "trial.securityContext" 1000 }}
{{- end }}

{{- define "trial.hadoopVolumes" -}}
volumes:
  - {name: conf, configMap: {name: hadoop}}
  - {name: data, emptyDir: {}}
{{- end }}

{{/* A random password, in Base64. An upgrade keeps the one that the named Secret has. */}}
{{- define "trial.password" -}}
{{- $secret := lookup "v1" "Secret" .namespace .name -}}
{{- dig "data" "password" (randAlphaNum 32 | b64enc) $secret -}}
{{- end }}
