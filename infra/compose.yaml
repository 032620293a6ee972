# python infra/stack.py secrets infra/.env
# docker compose -f infra/compose.yaml up --build --wait
name: carscope

x-s3-keys: &s3-keys
  AWS_ACCESS_KEY_ID: carscope
  AWS_SECRET_ACCESS_KEY: ${S3_SECRET_KEY:?run stack.py secrets}

x-s3: &s3
  <<: *s3-keys
  AWS_ENDPOINT_URL: http://s3:8333
  AWS_DEFAULT_REGION: us-east-1
  AWS_EC2_METADATA_DISABLED: "true"

x-prefect-login: &prefect-login
  PREFECT_API_AUTH_STRING: carscope:${PREFECT_PASSWORD:?run stack.py secrets}

x-mlflow-login: &mlflow-login
  MLFLOW_TRACKING_USERNAME: carscope
  MLFLOW_TRACKING_PASSWORD: ${MLFLOW_PASSWORD:?run stack.py secrets}

x-server: &server
  BIND: 0.0.0.0
  STATE: /state
  PGHOST: postgres
  PGPORT: "5432"
  PGPASSWORD: ${POSTGRES_PASSWORD:?run stack.py secrets}

x-build: &build
  context: ..
  dockerfile: infra/Dockerfile
  target: cpu
  args:
    TORCH_INDEX: ${TORCH_INDEX:-}

x-health: &health
  interval: 10s
  timeout: 10s
  retries: 6
  start_period: 3m

x-worker: &worker
  restart: unless-stopped
  init: true
  shm_size: 1gb
  depends_on:
    s3: {condition: service_healthy}
    prefect: {condition: service_healthy}
    mlflow: {condition: service_healthy}
  environment:
    <<: [*s3, *prefect-login, *mlflow-login]
    PREFECT_API_URL: http://prefect:4200/api
    MLFLOW_TRACKING_URI: http://mlflow:5000
    CARSCOPE_STORE: s3://carscope/store
    PREFECT_WORKER_WEBSERVER_HOST: 127.0.0.1
    PREFECT_WORKER_WEBSERVER_PORT: "8080"
  healthcheck:
    <<: *health
    test: [CMD, python, -c, "import httpx; httpx.get('http://127.0.0.1:8080/health').raise_for_status()"]

services:
  postgres:
    image: postgres:15
    restart: unless-stopped
    environment:
      POSTGRES_USER: carscope
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?run stack.py secrets}
    volumes:
      - postgres:/var/lib/postgresql/data
      - ./databases.sql:/docker-entrypoint-initdb.d/databases.sql:ro
    healthcheck:
      <<: *health
      test: [CMD, pg_isready, -h, 127.0.0.1, -U, carscope]

  s3:
    image: chrislusf/seaweedfs:4.18
    restart: unless-stopped
    entrypoint: [sh, /serve.sh, s3]
    environment:
      <<: *s3-keys
      BIND: 0.0.0.0
      PORT: "8333"
      STATE: /data
      SIGNING_KEY: ${S3_SIGNING_KEY:?run stack.py secrets}
    ports: ["127.0.0.1:8333:8333"]
    volumes:
      - s3:/data
      - ./serve.sh:/serve.sh:ro
    healthcheck:
      <<: *health
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:8333/healthz"]

  prefect:
    build: *build
    restart: unless-stopped
    command: [sh, /usr/local/bin/serve, prefect]
    depends_on:
      postgres: {condition: service_healthy}
    environment:
      <<: [*server, *prefect-login]
      PORT: "4200"
    ports: ["127.0.0.1:4200:4200"]
    healthcheck:
      <<: *health
      test: [CMD, python, -c, "import httpx; httpx.get('http://127.0.0.1:4200/api/health').raise_for_status()"]

  mlflow:
    build: *build
    restart: unless-stopped
    command: [sh, /usr/local/bin/serve, mlflow]
    depends_on:
      postgres: {condition: service_healthy}
      s3: {condition: service_healthy}
    environment:
      <<: [*server, *s3, *mlflow-login]
      PORT: "5000"
      SESSION_KEY: ${MLFLOW_SESSION_KEY:?run stack.py secrets}
      MORE_HOSTS: ${MORE_HOSTS:-}
    ports: ["127.0.0.1:5000:5000"]
    healthcheck:
      <<: *health
      test: [CMD, python, -c, "import httpx; httpx.get('http://127.0.0.1:5000/health').raise_for_status()"]

  cpu:
    <<: *worker
    build: *build
    volumes: ["cpu:/state"]

  gpu:
    <<: *worker
    build: {<<: *build, target: cuda}
    volumes: ["gpu:/state"]
    deploy:
      resources:
        reservations:
          devices: [{driver: nvidia, count: 1, capabilities: [gpu]}]

volumes:
  postgres:
  s3:
  cpu:
  gpu:
