# Each target starts by installing what it needs and this machine lacks.

export PATH := $(CURDIR)/.tools/bin:$(PATH)

.PHONY: help test lint demo

help:
	@echo 'make demo   build fcfaas and show what it does'
	@echo 'make test   run the linters and all tests'
	@echo 'make lint   run the linters only'

test: lint
	@tools/test

lint:
	@tools/prepare test
	@tools/lint

demo:
	@tools/prepare demo
	cargo build --release --locked -p fcfaas
	@tools/demo
