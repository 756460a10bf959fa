# An image for `turncoat audit` on macOS and Windows. It has not been built or run.
# docs/coding-agents.md has the commands. Build the image `turncoat` first.

FROM node:22-bookworm-slim
RUN apt-get update \
    && apt-get install -y --no-install-recommends bubblewrap ca-certificates curl git socat \
    && rm -rf /var/lib/apt/lists/*
# Name the version that you use, as in @openai/codex@0.177.4.
ARG AGENT=@openai/codex
RUN npm install --global "$AGENT"
COPY --from=turncoat /usr/local/bin/turncoat /usr/local/bin/
USER node
WORKDIR /home/node
ENTRYPOINT ["turncoat"]
