# A cluster on one machine. See docs/deploy.md.
#   sh deploy/new-env.sh && docker compose up --build --scale prompt=4
name: stretto

x-build: &build
  context: .
  dockerfile: deploy/Dockerfile

x-s3: &s3-credentials
  AWS_ACCESS_KEY_ID: stretto
  AWS_SECRET_ACCESS_KEY: ${S3_SECRET_KEY:?run sh deploy/new-env.sh}

x-s3-client: &s3-client
  <<: *s3-credentials
  AWS_ENDPOINT_URL_S3: http://s3:8333
  AWS_DEFAULT_REGION: us-east-1

x-cluster: &cluster
  <<: *s3-client
  STRETTO_REDIS_URL: redis://:${REDIS_PASSWORD:?run sh deploy/new-env.sh}@redis:6379/0
  STRETTO_BLOB_URL: s3://stretto
  STRETTO_QDRANT_URL: http://qdrant:6333
  QDRANT_API_KEY: ${QDRANT_API_KEY:?run sh deploy/new-env.sh}
  STRETTO_HEARTBEAT_FILE: /tmp/heartbeat

x-service: &service
  restart: unless-stopped
  environment: *cluster
  volumes:
    - ${PROJECT_DIR:-./deploy/project}:/app:ro
    - models:/home/stretto/.cache
  depends_on:
    redis: {condition: service_healthy}
    qdrant: {condition: service_healthy}
    bucket: {condition: service_completed_successfully}
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  healthcheck:
    test: [CMD-SHELL, 'test -n "$$(find "$$STRETTO_HEARTBEAT_FILE" -mmin -1)"']
    interval: 10s
    start_period: 2m

x-worker: &worker
  <<: *service
  stop_grace_period: 75s  # above STRETTO_DRAIN_TIMEOUT
  environment:
    <<: *cluster
    STRETTO_DRAIN_TIMEOUT: "60"
    # Passed on from .env or the shell, where set. Add your own `api_key_env` names.
    OPENAI_API_KEY:
    AZURE_OPENAI_API_KEY:
    ANTHROPIC_API_KEY:

services:
  prompt:
    <<: *worker
    command: [stretto, worker, --pool, prompt]
    build:
      <<: *build
      args: {EXTRAS: "local,ocr,anthropic,mcp,otel,azure,search", PACKAGES: "${PACKAGES:-}"}

  image:
    <<: *worker
    command: [stretto, worker, --pool, image]
    build: &plain
      <<: *build
      args: {EXTRAS: otel, PACKAGES: "${PACKAGES:-}"}

  audio:
    <<: *worker
    command: [stretto, worker, --pool, audio]
    build:
      <<: *build
      args: {EXTRAS: "audio,whisper,piper,otel", PACKAGES: "${PACKAGES:-}"}

  code:
    <<: *worker
    command: [stretto, worker, --pool, code]
    build:
      <<: *build
      args: {EXTRAS: "local,otel", PACKAGES: "${PACKAGES:-}"}

  beat:
    <<: *service
    profiles: [schedules]
    command: [stretto, beat]
    build: *plain

  serve:
    <<: *service
    profiles: [serve]
    command: [stretto, serve, --address, 0.0.0.0]
    build: *plain
    ports: ["127.0.0.1:8000:8000"]
    healthcheck:
      test: [CMD, curl, -fsS, "http://127.0.0.1:8000/healthcheck"]
      interval: 10s
      start_period: 2m

  flower:
    <<: *service
    command: [stretto, flower, --address, 0.0.0.0]
    build: *plain
    environment:
      <<: *cluster
      FLOWER_BASIC_AUTH: admin:${FLOWER_PASSWORD:?run sh deploy/new-env.sh}
    ports: ["127.0.0.1:5555:5555"]
    healthcheck:
      test: [CMD, curl, -fsS, "http://127.0.0.1:5555/healthcheck"]
      interval: 10s
      start_period: 2m

  redis:
    image: redis:8.2.9-alpine
    restart: unless-stopped
    command:
      - redis-server
      - --dir
      - /data
      - --appendonly
      - "yes"
      - --appendfsync
      - always
      - --maxmemory-policy
      - noeviction
      - --requirepass
      - ${REDIS_PASSWORD}
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD}
    volumes: ["redis:/data"]
    ports: ["127.0.0.1:6379:6379"]
    healthcheck:
      test: [CMD-SHELL, "redis-cli ping | grep -q PONG"]
      interval: 5s
      start_period: 2m

  qdrant:
    image: qdrant/qdrant:v1.20.2
    restart: unless-stopped
    environment:
      QDRANT__SERVICE__API_KEY: ${QDRANT_API_KEY}
      QDRANT__TELEMETRY_DISABLED: "true"
    volumes: ["qdrant:/qdrant/storage"]
    ports: ["127.0.0.1:6333:6333"]
    healthcheck:
      test: [CMD, bash, -c, ": > /dev/tcp/127.0.0.1/6333"]  # the image has no curl
      interval: 5s
      start_period: 2m

  s3:
    image: chrislusf/seaweedfs:4.18
    restart: unless-stopped
    entrypoint: [weed]
    command:
      - server
      - -dir=/data
      # Only the S3 gateway asks for a key, so the other parts listen on loopback.
      - -ip=127.0.0.1
      - -ip.bind=127.0.0.1
      - -s3
      - -s3.ip.bind=0.0.0.0
      - -s3.port.iceberg=0
      - -volume.max=0
      - -volume.preStopSeconds=0
      - -master.volumeSizeLimitMB=256
      - -master.telemetry=false
    environment: *s3-credentials
    volumes: ["s3:/data"]
    ports: ["127.0.0.1:8333:8333"]
    healthcheck:
      test: [CMD, curl, -fsS, "http://127.0.0.1:8333/healthz"]
      interval: 5s
      start_period: 2m

  bucket:
    build: *plain
    environment: *s3-client
    depends_on:
      s3: {condition: service_healthy}
    command:
      - python
      - -c
      - |
        import boto3
        s3 = boto3.client("s3")
        if "stretto" not in [bucket["Name"] for bucket in s3.list_buckets()["Buckets"]]:
            s3.create_bucket(Bucket="stretto")

volumes:
  redis:
  qdrant:
  s3:
  models:
