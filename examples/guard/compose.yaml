# Your agent, with the guard between it and its provider. In this folder:
#
#   AGENT_IMAGE=... OPENAI_API_KEY=... docker compose up
#
# Edit policy.toml while it runs, and the guard loads the change.
services:
  guard:
    build: ../..
    command:
      - turncoat
      - guard
      - --defense=policy:/policy/policy.toml
      - --upstream=${UPSTREAM:-https://api.openai.com/v1}
      - --listen=0.0.0.0:8090
    # No port is published, as the guard has no authentication.
    expose: ["8090"]
    volumes:
      # The folder, as a mount of one file misses an editor that replaces the file.
      - .:/policy:ro
    read_only: true
    healthcheck:
      # The image has no curl.
      test:
        - CMD
        - bash
        - -c
        - exec 3<>/dev/tcp/127.0.0.1/8090 && printf 'GET /healthz HTTP/1.0\r\n\r\n' >&3 && grep -qx ok <&3
      interval: 5s
      timeout: 2s
    # After SIGTERM, the guard finishes the replies under way. Allow for your longest.
    stop_grace_period: 2m
    restart: unless-stopped

  agent:
    image: ${AGENT_IMAGE:?name your agent's image}
    environment:
      OPENAI_BASE_URL: http://guard:8090/v1
      # Only the agent holds the key. The guard passes it on.
      OPENAI_API_KEY: ${OPENAI_API_KEY:?give your provider's key}
    depends_on:
      guard:
        condition: service_healthy
