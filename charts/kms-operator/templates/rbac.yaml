apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ include "kms-operator.name" . }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "kms-operator.labels" . | nindent 4 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "kms-operator.name" . }}
  labels: {{- include "kms-operator.labels" . | nindent 4 }}
rules:
  - {apiGroups: [kms-operator.dev], resources: [kmsclusters], verbs: [get, list, watch]}
  - {apiGroups: [kms-operator.dev], resources: [kmsclusters/status, kmsclusters/finalizers], verbs: [update]}
  - {apiGroups: [apps], resources: [deployments], verbs: [get, list, watch, create, patch]}
  - {apiGroups: [""], resources: [services], verbs: [get, list, watch, create, patch]}
  - {apiGroups: [""], resources: [configmaps], verbs: [get, list, watch, create, patch, delete]}
  - {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [get, list, watch, create, patch, delete]}
  - {apiGroups: [networking.k8s.io], resources: [networkpolicies], verbs: [get, list, watch, create, patch, delete]}
  # It cannot delete or change a keystore's claim.
  - {apiGroups: [""], resources: [persistentvolumeclaims], verbs: [get, create]}
  # By name only: the operator cannot list Secrets.
  - {apiGroups: [""], resources: [secrets], verbs: [get, create, update]}
  - {apiGroups: [""], resources: [pods], verbs: [list, watch]}
  - {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
  - {apiGroups: [events.k8s.io], resources: [events], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ include "kms-operator.name" . }}
  labels: {{- include "kms-operator.labels" . | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: {{ include "kms-operator.name" . }}
subjects:
  - kind: ServiceAccount
    name: {{ include "kms-operator.name" . }}
    namespace: {{ .Release.Namespace }}
