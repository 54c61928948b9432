#!/usr/bin/env bash
# Installs the programs from this repository's git URL and renders the packaged chart, in a directory outside the
# checkout. Only what is committed counts. Arguments go to `cargo install`.
set -euo pipefail

repository=$(cd "$(dirname "$0")/../.." && pwd)
revision=$(git -C "$repository" rev-parse HEAD)
outside=$(mktemp -d)
trap 'rm -rf "$outside"' EXIT
cd "$outside"

cargo install --locked --root . --git "file://$repository" --rev "$revision" "$@" kms-operator kms-sidecar
for program in kms-operator kubectl-kms kms-sidecar kms-token-manager; do
  "bin/$program" --version
done

git -C "$repository" archive "$revision" charts | tar -x
helm package charts/kms-operator
helm template check kms-operator-*.tgz >/dev/null
tar -xOf kms-operator-*.tgz kms-operator/files/kmsclusters.yaml | cmp - <(bin/kms-operator crd) || {
  echo "error: the chart's CRD is not the operator's; run 'make crds' and commit" >&2
  exit 1
}
