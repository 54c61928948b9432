# Every target but `crds`, `deny` and `install-check` needs root on Debian: see docs/testing.md.
TOOLS := $(or $(KMS_LAB_TOOLS),/var/cache/kms-operator-lab)
export PATH := $(PATH):$(TOOLS)/conda/bin:$(TOOLS)/debian/usr/bin

.PHONY: demo test lint tokens relay-tests scenarios conformance bench soak images crds deny install-check install build
.NOTPARALLEL:

# KEEP=1 leaves the cluster up.
demo: build
	cargo run --locked -q -p kms-lab --bin demo -- $(if $(KEEP),--keep)

test: lint
	cargo test --locked
	cargo test --locked -p kms-lab --lib
	$(MAKE) --no-print-directory tokens
	$(MAKE) --no-print-directory relay-tests
	$(MAKE) --no-print-directory scenarios

lint: install
	cargo fmt --all --check
	rustfmt --check --edition 2024 tests/fuzz/src/main.rs
	cargo clippy --locked --workspace --all-targets -- -D warnings
	shellcheck .ci/run tests/scripts/*.sh examples/*/*.sh
	helm lint --strict charts/kms-operator
	promtool test rules tests/alerts/*.yaml

# Delegation tokens against real servers on loopback, with no node.
tokens: build
	cargo test --locked -p kms-lab --features gssapi --test tokens --test front -- $(ONLY)

# ONLY=firewall,keys runs the scenarios whose names contain one of those.
scenarios: build
ifdef ONLY
	cargo test --locked -p kms-lab --test scenarios -- $(ONLY)
else
	rm -rf target/lab-claims && mkdir target/lab-claims
	printf '0\n1\n' | xargs -P2 -I@ env KMS_LAB_LANE=@ cargo test --locked -p kms-lab --test scenarios
endif

# The relay behind a firewall, without Kubernetes. ONLY=tls runs the cases whose names contain that.
relay-tests: build
	cargo test --locked -p kms-lab --test relay -- $(ONLY)

# IMAGE is an image archive, or the name of an image that Docker has.
conformance: build
	tests/scripts/conformance.sh '$(IMAGE)'

# ONLY=keys runs one.
bench: build
	for bench in $(or $(ONLY),$(patsubst tests/src/bin/bench-%.rs,%,$(wildcard tests/src/bin/bench-*.rs))); do \
		cargo run --locked -q -p kms-lab --bin bench-$$bench || exit; \
	done

# SEED=7 picks other faults, and MINUTES=3 makes a short run.
soak: build
	cargo run --locked -q -p kms-lab --bin soak -- '$(or $(SEED),1)' '$(or $(MINUTES),20)'

# ONLY=xml,dump runs some targets, each for SECONDS. Needs g++, and no root.
.PHONY: fuzz
fuzz:
	tests/scripts/fuzz.sh '$(or $(SECONDS),60)' '$(ONLY)'

images: build
	cargo run --locked -q -p kms-lab --bin images

crds:
	cargo run --locked -q --bin kms-operator -- crd > crds/kmsclusters.yaml
	cp crds/kmsclusters.yaml charts/kms-operator/files/
	cargo run --locked -q --bin kms-operator -- reference > docs/reference.md

# Needs cargo-deny. ONLY='licenses bans sources' leaves out the advisories, which it downloads.
deny:
	cargo deny --locked check $(ONLY)

# Too slow for `test`. Needs helm. FLAGS go to `cargo install`.
install-check:
	tests/scripts/install-check.sh $(FLAGS)

install:
	@tests/scripts/install.sh

build: install
	cargo build --locked --release --features kms-sidecar/gssapi
	cargo build --locked -p kms-lab
