# A lab on one host. docs/operations.md has the four secrets to put in .env first.
#   docker compose up -d                  the API and a CPU worker
#   docker compose --profile gpu up -d    and a worker for this host's GPUs
name: knowlab

# Each setting in .env reaches the API and the workers, but for those that this section fixes.
x-environment: &environment
  KNOWLAB_HOME: /home/knowlab/.knowlab
  KNOWLAB_DATABASE_URL: postgresql://knowlab:${POSTGRES_PASSWORD:?set it in .env}@postgres/knowlab
  KNOWLAB_REDIS_URL: redis://:${REDIS_PASSWORD:?set it in .env}@redis:6379/0
  KNOWLAB_S3_BUCKET: knowlab
  AWS_ENDPOINT_URL: http://s3:8333
  AWS_ACCESS_KEY_ID: knowlab
  AWS_SECRET_ACCESS_KEY: ${S3_SECRET:?set it in .env}
  AWS_DEFAULT_REGION: us-east-1
  AWS_EC2_METADATA_DISABLED: "true"
  KNOWLAB_MODEL_FOLDER: ${KNOWLAB_MODEL_FOLDER:+/models}
  # These may come from the shell too.
  KNOWLAB_WEBHOOK_URL: ${KNOWLAB_WEBHOOK_URL:-}
  KNOWLAB_WRITERS: ${KNOWLAB_WRITERS:-}
  KNOWLAB_WIKIS: ${KNOWLAB_WIKIS:-}
  KNOWLAB_WIKI_CONTACT: ${KNOWLAB_WIKI_CONTACT:-}
  HF_TOKEN: ${HF_TOKEN:-}

x-env-file: &env-file [{ path: .env, required: false }]

# Without a model folder, an empty volume stands in for it.
x-models: &models "${KNOWLAB_MODEL_FOLDER:-no-models}:/models:ro"

x-worker-environment: &worker-environment
  <<: *environment
  KNOWLAB_ADMIN_TOKEN: ""

x-worker: &worker
  build: { context: ., dockerfile: Dockerfile.worker }
  env_file: *env-file
  environment: *worker-environment
  init: true
  restart: unless-stopped # After `knowlab drain` too. `docker compose stop` drains it for good.
  stop_grace_period: 150s # Longer than KNOWLAB_STOP_GRACE_SECONDS, so that checkpoints are saved.
  volumes: ["worker:/home/knowlab", *models]
  depends_on:
    api: { condition: service_healthy }

services:
  api:
    build: { context: ., dockerfile: Dockerfile.api }
    env_file: *env-file
    environment:
      <<: *environment
      KNOWLAB_ADMIN_TOKEN: ${KNOWLAB_ADMIN_TOKEN:?set it in .env}
    volumes: [*models]
    ports: ["${API_ADDRESS:-127.0.0.1}:8000:8000"]
    restart: unless-stopped
    depends_on:
      postgres: { condition: service_healthy }
      redis: { condition: service_healthy }
      s3: { condition: service_healthy }

  worker: *worker

  gpu-worker:
    <<: *worker
    profiles: [gpu]
    environment:
      <<: *worker-environment
      KNOWLAB_CPU_THREADS: "0" # The other worker offers this host's CPU.
    deploy:
      resources:
        reservations:
          devices: [{ driver: nvidia, count: all, capabilities: [gpu] }]

  postgres:
    image: postgres:17
    environment:
      POSTGRES_USER: knowlab
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it in .env}
    ports: ["${LAB_ADDRESS:-127.0.0.1}:5432:5432"]
    volumes: ["postgres:/var/lib/postgresql/data"]
    restart: unless-stopped
    healthcheck:
      test: [CMD, pg_isready, --host=127.0.0.1, --username=knowlab]
      interval: 5s
      retries: 12

  redis:
    image: valkey/valkey:9
    # The database has all that matters, so nothing is saved.
    command: [valkey-server, --save, "", --requirepass, "${REDIS_PASSWORD:?set it in .env}"]
    ports: ["${LAB_ADDRESS:-127.0.0.1}:6379:6379"]
    restart: unless-stopped
    healthcheck:
      test: [CMD-SHELL, "valkey-cli ping | grep -qE 'PONG|NOAUTH'"]
      interval: 5s
      retries: 12

  s3:
    image: chrislusf/seaweedfs:4.18
    # Only the S3 port listens beyond the container: the filer's needs no credentials.
    command: >-
      server -dir=/data -ip=127.0.0.1 -ip.bind=127.0.0.1 -master.telemetry=false -master.peers=none
      -master.volumeSizeLimitMB=1024 -volume.max=0 -s3 -s3.ip.bind=0.0.0.0 -s3.port.iceberg=0
    environment:
      AWS_ACCESS_KEY_ID: knowlab
      AWS_SECRET_ACCESS_KEY: ${S3_SECRET:?set it in .env}
    ports: ["${LAB_ADDRESS:-127.0.0.1}:8333:8333"]
    volumes: ["s3:/data"]
    restart: unless-stopped
    stop_grace_period: 45s
    healthcheck:
      test: [CMD, wget, -qO-, "http://127.0.0.1:8333/healthz"]
      interval: 5s
      retries: 24

volumes:
  postgres:
  s3:
  worker:
  no-models:
