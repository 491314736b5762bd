# Each target starts by installing what it needs and this machine lacks.

export PATH := $(CURDIR)/.tools/bin:$(PATH)

.PHONY: help test lint demo deb soak soak-cluster test-kubernetes test-systemd

help:
	@echo 'make demo   build fcfaas and show what it does'
	@echo 'make test   run the linters and all tests'
	@echo 'make lint   run the linters only'
	@echo 'make deb    build the Debian package, in target/'
	@echo 'make soak   run a load with random faults; SEED, STEPS and BACKEND choose it'
	@echo 'make soak-cluster      the same for three hosts on one bucket'
	@echo 'make test-kubernetes   run the manifests on two emulated nodes'
	@echo 'make test-systemd      install the package OLD in the lab, and upgrade it'

test:
	@tools/prepare test
	@tools/test

lint:
	@tools/prepare test
	@tools/lint

demo:
	@tools/prepare demo
	cargo build --release --locked -p fcfaas
	@tools/demo

deb:
	@tools/prepare demo
	cargo build --release --locked -p fcfaas
	@packaging/debian/build "$${CARGO_TARGET_DIR:-target}/release" "$${CARGO_TARGET_DIR:-target}"

soak:
	@tools/prepare test
	FCFAAS_SOAK_SEED=$(or $(SEED),$$(date +%s)) FCFAAS_SOAK_STEPS=$(or $(STEPS),200) \
		cargo test --workspace --locked --test conformance -- $(BACKEND)::a_soak

soak-cluster:
	@tools/prepare test
	FCFAAS_SOAK_SEED=$(or $(SEED),$$(date +%s)) FCFAAS_SOAK_STEPS=$(or $(STEPS),1000) \
		cargo test --workspace --locked --test conformance -- process::three_hosts_survive

test-kubernetes test-systemd: test-%: deb
	@tools/prepare live
	OLD='$(OLD)' PYTHONPATH=packaging/tests python3 packaging/live/test_$*.py
