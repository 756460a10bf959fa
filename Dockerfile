# docker build -t turncoat .                       the service
# docker build -t turncoat --target agentdojo .    with Python and the AgentDojo suites

FROM rust:1.95-bookworm AS builder
WORKDIR /build
COPY Cargo.toml Cargo.lock build.rs ./
COPY src src
COPY templates templates
COPY static static
COPY migrations migrations
COPY recordings recordings
COPY examples/scenarios examples/scenarios
RUN cargo build --release --locked

FROM debian:bookworm-slim AS base
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --user-group --no-create-home --home-dir /data turncoat \
    && install -d -o turncoat -g turncoat /data
ENV TURNCOAT_LISTEN=0.0.0.0:8080 \
    TURNCOAT_DATA_DIR=/data
# So that a turncoat.toml on the volume is found.
WORKDIR /data
EXPOSE 8080
# The exec form, as a shell would swallow SIGTERM.
CMD ["turncoat", "serve"]

FROM base AS agentdojo
RUN apt-get update \
    && apt-get install -y --no-install-recommends python3 python3-venv \
    && rm -rf /var/lib/apt/lists/* \
    && python3 -m venv /opt/agentdojo \
    && /opt/agentdojo/bin/pip install --no-cache-dir agentdojo==0.1.35
ENV TURNCOAT_PYTHON=/opt/agentdojo/bin/python
COPY --from=builder /build/target/release/turncoat /usr/local/bin/
USER 10001:10001

# Last, so that it is the default.
FROM base AS service
COPY --from=builder /build/target/release/turncoat /usr/local/bin/
USER 10001:10001
