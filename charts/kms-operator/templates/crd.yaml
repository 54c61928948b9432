{{- /* A template, so that upgrades reach it; kept on uninstall, so that no KMS goes with the operator. */}}
{{- $crd := .Files.Get "files/kmsclusters.yaml" | fromYaml }}
{{- $_ := set $crd.metadata "annotations" (dict "helm.sh/resource-policy" "keep") }}
{{ toYaml $crd }}
