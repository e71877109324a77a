# docker build -t nearside .
# docker run --network container:app -e NEARSIDE_UPSTREAM=redis://redis:6379 nearside
ARG BUILD_IMAGE=docker.io/library/rust:1.95-bookworm
ARG RUN_IMAGE=scratch

FROM ${BUILD_IMAGE} AS build
ARG PROFILE=release
WORKDIR /src
COPY . .
# Linked statically, so that it runs on any base or on none. Naming the target keeps the flag from
# the macros, which cannot be static. Without the touch, a copy with older dates would pass for built.
RUN --mount=type=cache,target=/build \
    touch src/lib.rs && \
    RUSTFLAGS="-C target-feature=+crt-static -C strip=symbols" \
    cargo install --locked --path . --features kafka-tls --profile "${PROFILE}" \
        --target host-tuple --target-dir /build --root /out

FROM ${RUN_IMAGE}
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/ca-certificates.crt
COPY --from=build /out/bin/nearside /usr/local/bin/nearside
USER 65532:65532
# Both addresses are on loopback, so run it in the app's network namespace.
ENV NEARSIDE_ADMIN=127.0.0.1:9380
HEALTHCHECK --interval=10s --timeout=5s --start-period=5s CMD ["/usr/local/bin/nearside", "health"]
ENTRYPOINT ["/usr/local/bin/nearside"]
