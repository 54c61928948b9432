#!/usr/bin/env bash
# Runs the scenarios that depend on the KMS against another image, with every fault point.
set -euo pipefail

image=${1:?give the image: make conformance IMAGE=ranger-kms.tar}
if [ ! -f "$image" ]; then
  command -v docker >/dev/null || { echo "error: $image is no file, and there is no docker to save it from" >&2; exit 1; }
  mkdir -p target
  docker save --output target/conformance.tar "$image"
  image=target/conformance.tar
fi
KMS_LAB_IMAGE=$(realpath "$image") KMS_LAB_EVERY_POINT=1 \
  cargo test --locked -p kms-lab --test scenarios -- "${ONLY:-the_example,firewall::,keys::}"
