apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "kms-operator.name" . }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "kms-operator.labels" . | nindent 4 }}
spec:
  replicas: 1
  # Two versions of the operator would undo each other's changes.
  strategy: {type: Recreate}
  selector:
    matchLabels: {{- include "kms-operator.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "kms-operator.labels" . | nindent 8 }}
    spec:
      serviceAccountName: {{ include "kms-operator.name" . }}
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      tolerations: {{ toJson .Values.tolerations }}
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: kms-operator
          image: {{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion | toString) | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - run
            - {{ printf "--sidecar-image=%s:%s" .Values.sidecarImage.repository (.Values.sidecarImage.tag | default .Chart.AppVersion | toString) | quote }}
          ports:
            - {name: admin, containerPort: 9610}
          readinessProbe:
            httpGet: {path: /readyz, port: admin}
            periodSeconds: 2
          livenessProbe:
            httpGet: {path: /livez, port: admin}
            timeoutSeconds: 5
          resources: {{ toJson .Values.resources }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
