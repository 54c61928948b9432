#!/usr/bin/env bash
# Usage: fuzz.sh SECONDS [TARGET,...]. Runs each target for that long, and stops at the first find.
set -euo pipefail
cd "$(dirname "$0")/../fuzz"
seconds=$1 only=${2:-}

cp ../../Cargo.lock .
host=$(rustc --print host-tuple)
# With --target, these flags stay out of build scripts, which do not link libFuzzer.
RUSTFLAGS="-Cpasses=sancov-module $(printf -- '-Cllvm-args=-sanitizer-coverage-%s ' \
  level=4 inline-8bit-counters pc-table trace-compares)" cargo build --target "$host"

for target in $(tr , ' ' <<<"${only:-$(ls seeds)}"); do
  [ -d "seeds/$target" ] || { echo "no target $target; choose from tests/fuzz/seeds" >&2; exit 2; }
  mkdir -p "target/corpus/$target"
  seeds=("seeds/$target")
  [ "$target" != dump ] || seeds+=(../../sidecar/common/tests/dumps)
  log=$PWD/target/$target.log
  KMS_FUZZ_TARGET=$target "target/$host/debug/kms-fuzz" -max_total_time="$seconds" -timeout=10 -len_control=0 \
    -entropic_scale_per_exec_time=1 -artifact_prefix="$PWD/target/$target-" "target/corpus/$target" "${seeds[@]}" \
    2>"$log" || { tail -n 30 "$log"; exit 1; }
  echo "$target: $(grep DONE "$log")"
done
