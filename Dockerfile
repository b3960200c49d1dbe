# docker build --build-arg SYNC_DATA_DIR=my-bundle -t sync .
# docker build --target programs -t sync .    for Git, charts, kustomizations and the sops program

ARG RUST_IMAGE=rust:1.95-bookworm
ARG DEBIAN_IMAGE=debian:bookworm-slim

FROM $RUST_IMAGE AS builder
WORKDIR /src
COPY . .
# The bundle to embed: a folder inside the build context.
ARG SYNC_DATA_DIR=data
# Naming the target keeps the static flag away from build scripts and macros, which cannot take it.
RUN target="$(rustc --print host-tuple)" \
    && RUSTFLAGS="-C target-feature=+crt-static" cargo build --release --locked --bin sync --target "$target" \
    && install -D "target/$target/release/sync" /out/sync \
    && install -D -m 644 /etc/ssl/certs/ca-certificates.crt /out/etc/ssl/certs/ca-certificates.crt

FROM $RUST_IMAGE AS releases
# The versions that the tests use.
ARG HELM_VERSION=4.2.0
ARG KUSTOMIZE_VERSION=5.8.1
ARG SOPS_VERSION=3.13.1
COPY scripts/fetch-programs /
RUN /fetch-programs /out "$(dpkg --print-architecture)" "$HELM_VERSION" "$KUSTOMIZE_VERSION" "$SOPS_VERSION"

FROM $DEBIAN_IMAGE AS programs
# Debian keeps only the newest build of a version, with its security fixes.
ARG GIT_VERSION=1:2.39.*
ARG SSH_VERSION=1:9.2p1-*
# ssh refuses to run as a user who is not in /etc/passwd.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends "git=$GIT_VERSION" "openssh-client=$SSH_VERSION" ca-certificates tzdata \
    && rm -rf /var/lib/apt/lists/* \
    && echo 'syncpod:x:65532:65532::/nonexistent:/usr/sbin/nologin' >>/etc/passwd \
    && echo 'syncpod:x:65532:' >>/etc/group
COPY --from=releases /out/ /usr/local/bin/
COPY --from=builder /out/sync /sync
USER 65532:65532
EXPOSE 8080
ENTRYPOINT ["/sync"]

# The default: the program, and the public roots that Route probes trust when there is no --router-ca.
FROM scratch
COPY --from=builder /out/ /
# A number, because the kubelet cannot check a name against runAsNonRoot.
USER 65532:65532
EXPOSE 8080
ENTRYPOINT ["/sync"]
