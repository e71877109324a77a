.PHONY: run test lint setup bench

# Start a throwaway Redis and the sidecar in front of it. ARGS go to the sidecar.
run:
	@scripts/run.sh $(ARGS)

# Install what is missing, lint, and run every test. ARGS go to `cargo test`.
test: lint
	cargo test --workspace $(ARGS)

lint: setup
	@scripts/lint.sh

# Everything goes under .tools, or $TEST_TOOLS_DIR, except packages from apt or Homebrew.
setup:
	@scripts/setup.sh servers clients linters

# Compare the sidecar with Redis, twemproxy and a floor server. ARGS go to the benchmark.
bench:
	@scripts/setup.sh bench clients
	cargo build --release
	cargo run --release -p bench -- --sidecar target/release/nearside $(ARGS)
