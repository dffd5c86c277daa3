# The mesh on one host, with Kafka, ClickHouse and PostgreSQL. Only the router is published, and only on loopback.
#   export STORE_PASSWORD=$(openssl rand -hex 16) OPENAI_API_KEY=...
#   docker compose -f deploy/compose.yaml up --wait
#   docker compose -f deploy/compose.yaml exec steproute cat /data/first-key        prints the first operator key
services:
  steproute:
    image: steproute:0.1.0
    build: {context: .., dockerfile: deploy/Dockerfile}
    command: [up]
    environment:
      STEPROUTE_KAFKA: kafka:9092
      STEPROUTE_DATABASE: postgresql://steproute:${STORE_PASSWORD:?set it to letters and digits}@postgres:5432/steproute
      STEPROUTE_CLICKHOUSE: http://steproute:${STORE_PASSWORD}@clickhouse:8123/steproute
      OPENAI_API_KEY: ${OPENAI_API_KEY:-}
      ANTHROPIC_API_KEY: ${ANTHROPIC_API_KEY:-}
      GEMINI_API_KEY: ${GEMINI_API_KEY:-}
    ports: ["127.0.0.1:8080:8080", "127.0.0.1:50051:50051"]
    volumes: [steproute:/data]
    read_only: true
    tmpfs: [/tmp]
    cap_drop: [ALL]
    restart: unless-stopped
    stop_grace_period: 60s
    healthcheck:
      test: [CMD, python, -c, "import urllib.request; urllib.request.urlopen('http://127.0.0.1:8080/readyz')"]
      interval: 5s
    depends_on:
      postgres: {condition: service_healthy}
      kafka: {condition: service_started}
      clickhouse: {condition: service_started}

  kafka:
    image: apache/kafka:4.4.0
    environment:
      KAFKA_NODE_ID: "1"
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: PLAINTEXT://:9092,CONTROLLER://:9093
      KAFKA_ADVERTISED_LISTENERS: PLAINTEXT://kafka:9092
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: "1"
      KAFKA_LOG_DIRS: /var/lib/kafka/data
    volumes: [kafka:/var/lib/kafka/data]
    restart: unless-stopped

  clickhouse:
    image: clickhouse/clickhouse-server:26.12
    environment:
      CLICKHOUSE_DB: steproute
      CLICKHOUSE_USER: steproute
      CLICKHOUSE_PASSWORD: ${STORE_PASSWORD}
      CLICKHOUSE_DEFAULT_ACCESS_MANAGEMENT: "1"
    volumes: [clickhouse:/var/lib/clickhouse]
    ulimits: {nofile: 262144}
    restart: unless-stopped

  postgres:
    image: postgres:15
    environment:
      POSTGRES_USER: steproute
      POSTGRES_PASSWORD: ${STORE_PASSWORD}
    volumes: [postgres:/var/lib/postgresql/data]
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, steproute]
      interval: 2s
      retries: 30
    restart: unless-stopped

volumes: {steproute: {}, kafka: {}, clickhouse: {}, postgres: {}}
