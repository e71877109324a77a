.PHONY: run example test test-install test-full lint setup bench

# Start a throwaway Redis and the sidecar in front of it. ARGS go to the sidecar.
run:
	@scripts/run.sh $(ARGS)

# Run Kafka, OpenSearch, Redis and two sidecars on real places, move a place, and check the searches.
example:
	@scripts/setup.sh servers places opensearch
	cargo build --bin nearside --example places
	cargo run --example places -- $(or $(CARGO_TARGET_DIR),target)/debug/nearside

# Install what is missing, lint, and run every test. ARGS go to `cargo test`.
test: lint
	cargo test --workspace $(ARGS)

# Install it from a package, from Git and as an image, and run each. The image needs Debian and root.
test-install:
	scripts/test-install.sh

test-full: test example test-install

lint: setup
	@scripts/lint.sh

# Everything goes under .tools, or $TEST_TOOLS_DIR, except packages from apt or Homebrew.
setup:
	@scripts/setup.sh servers clients linters status

# Compare the sidecar with Redis, twemproxy and a floor server. ARGS go to the benchmark.
bench:
	@scripts/setup.sh bench clients
	cargo build --release
	cargo run --release -p bench -- --sidecar target/release/nearside $(ARGS)
