# Each target does its own set-up. Downloads are kept in $LAB_CACHE (default: ~/.cache/gapwatch-lab).

TARGET := $(abspath $(or $(CARGO_TARGET_DIR),target))
DEBUG := $(TARGET)/debug/gapwatch
RELEASE := $(TARGET)/release/gapwatch
LAB := tests/e2e/run
# Scenarios mostly wait, so there are more workers than cores.
WORKERS ?= 6
FUZZ_SECONDS ?= 600
SEEDS ?= 1000000
SHARD ?= 0/90

export GAPWATCH ?= $(DEBUG)
kill-loop chaos limits bench: export GAPWATCH := $(if $(filter $(DEBUG),$(GAPWATCH)),$(RELEASE),$(GAPWATCH))

.PHONY: help demo test e2e lint licences install-check kill-loop chaos peers frameworks guard-table recordings limits fuzz soak mutants bench debug release lab
.NOTPARALLEL:

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z0-9-]+:.*## / { printf "make %-14s %s\n", $$1, $$2 }' Makefile

demo: ## Real Kafka, gapwatch and a consumer that loses records; runs until Ctrl-C
	@scripts/need rust python java
	cargo build --locked
	@$(LAB) --python -m demo

test: lab ## Unit, property and simulation tests, then the scenarios on real Kafka
	cargo test --locked
	$(LAB) -n $(WORKERS)

e2e: lab debug ## Only the scenarios; ARGS='-k recreated' selects some
	$(LAB) -n $(WORKERS) $(ARGS)

lint: ## Formatters, linters and type checkers for every language
	@scripts/need rust python java go node shellcheck
	scripts/lint

licences: ## Every dependency is under a licence that deny.toml allows
	scripts/tool cargo-deny --locked check licenses

install-check: lab ## Installs from the package and from a git URL, outside the checkout, and tries each binary
	scripts/install-check

kill-loop: lab release ## 200 kill -9s under load lose no shown finding and invent none
	$(LAB) -s tests/e2e/trials/kill_loop.py

chaos: lab release ## A million records through kills, cuts and slow readers; acknowledged writes through killed leaders
	$(LAB) -s tests/e2e/trials/chaos.py tests/e2e/trials/acknowledgements.py

peers: lab debug ## Other projects' integration suites, directly and through gapwatch; ARGS='-k sarama' selects one
	$(LAB) -s tests/e2e/trials/peers.py $(ARGS)

frameworks: lab debug ## Real Spark and real Flink, healthy and losing records; ARGS='-k flink' selects some
	$(LAB) tests/e2e/trials/spark.py tests/e2e/trials/flink.py $(ARGS)

guard-table: lab debug ## What each client family does under the guard's fatal code
	$(LAB) -n $(WORKERS) tests/e2e/trials/guard_table.py

recordings: lab debug ## Records the nine client families again, for tests/recorded to replay; ARGS='-k sarama' selects some
	$(LAB) -n $(WORKERS) tests/e2e/trials/record.py $(ARGS)

limits: lab release ## Each limit under a cap on memory and time, and ten times the load
	$(LAB) -s -vv tests/e2e/trials/limits.py

fuzz: ## Each parser under libFuzzer for FUZZ_SECONDS (600)
	@scripts/need rust
	@cargo fuzz --version >/dev/null 2>&1 || cargo install --locked cargo-fuzz
	@# The parsers hold no unsafe code, so they need no sanitizer, and with that no nightly toolchain.
	for target in $$(cargo fuzz list); do \
	  cargo fuzz run --sanitizer none --codegen-units 16 $$target -- \
	    -max_total_time=$(FUZZ_SECONDS) -max_len=8192 -print_final_stats=1 || exit; \
	done

soak: ## The simulator on SEEDS seeds (a million), with a count of each kind and verdict
	@scripts/need rust
	SIM_SEEDS=$(SEEDS) cargo test --locked --profile bench --test sim seeds -- --nocapture

mutants: ## Mutants of the ledger against its tests and the simulator; SHARD=0/1 runs them all
	@scripts/need rust
	@cargo mutants --version >/dev/null 2>&1 || cargo install --locked cargo-mutants
	cargo mutants --in-place --file 'src/ledger/**' --file 'src/decide/**' --shard $(SHARD) --sharding round-robin --output $(TARGET) \
	  --cargo-arg=--test=ledger --cargo-arg=--test=recorded --cargo-arg=--test=sim

bench: ## Micro-benchmarks, the cost beside HAProxy, and Kafka's own perf tools; BASELINE=PATH adds another gapwatch
	@scripts/need rust python java servers
	cargo bench --locked --bench '*'
	cargo build --locked --release
	$(LAB) --python benches/side_by_side.py $(if $(BASELINE),--baseline $(BASELINE))
	$(LAB) --python benches/guard_cost.py
	$(LAB) --python benches/witness_cost.py
	$(LAB) --python benches/identities.py
	$(LAB) --python benches/kafka_perf.py

debug:
	cargo build --locked

release:
	cargo build --locked --release

lab:
	@scripts/need rust python java go node servers
	$(LAB) --python -m lab.prepare
