FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry \
    --mount=type=cache,target=/source/target \
    cargo build --locked --release \
    && install -s target/release/gapwatch /gapwatch

FROM debian:bookworm-slim
# The authorities are for brokers with public certificates. Kerberos is for `recover`, `audit` and `witness`.
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates libgssapi-krb5-2 libssl3 \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --user-group --no-create-home gapwatch \
    && install -d -o gapwatch -g gapwatch /var/lib/gapwatch
COPY --from=build /gapwatch /usr/local/bin/gapwatch
COPY LICENSE /usr/share/doc/gapwatch/
# A number, so that Kubernetes can tell that it is not root.
USER 10001:10001
# The data directory is below it by default. No setting is made here, since a variable would override a config file.
WORKDIR /var/lib/gapwatch
VOLUME /var/lib/gapwatch
EXPOSE 9469 19092
ENTRYPOINT ["gapwatch"]
CMD ["--help"]
