# docker build -t nearside .
# docker run --network container:app -e NEARSIDE_UPSTREAM=redis://redis:6379 nearside
ARG BUILD_IMAGE=rust:1.95-bookworm
ARG RUN_IMAGE=debian:bookworm-slim

FROM ${BUILD_IMAGE} AS build
WORKDIR /src
COPY . .
RUN cargo build --release --locked --features kafka-tls

FROM ${RUN_IMAGE}
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates \
    && rm -rf /var/lib/apt/lists/*
COPY --from=build /src/target/release/nearside /usr/local/bin/nearside
USER 65532:65532
# It listens on loopback, so run it in the app's network namespace.
ENTRYPOINT ["nearside"]
