# The API, a GPU worker, PostgreSQL and S3. See docs/deployment.md.
name: neaf

x-password: &password ${STORAGE_PASSWORD:?choose one for the database and the bucket}

x-s3-keys: &s3-keys
  AWS_ACCESS_KEY_ID: neaf
  AWS_SECRET_ACCESS_KEY: *password

x-storage: &storage
  <<: *s3-keys
  AWS_ENDPOINT_URL: http://s3:8333
  NEAF_BLOB_URL: s3://neaf
  NEAF_DATABASE_URL: postgresql://neaf@postgres/neaf
  PGPASSWORD: *password

x-neaf: &neaf
  build: .
  init: true
  restart: unless-stopped
  stop_grace_period: 15s
  depends_on:
    postgres: {condition: service_healthy}
    s3: {condition: service_healthy}

services:
  api:
    <<: *neaf
    command: [serve, --no-worker]
    environment:
      <<: *storage
      NEAF_API_KEYS: ${NEAF_API_KEYS:-}
      NEAF_OWNER_KEYS: ${NEAF_OWNER_KEYS:-}
      NEAF_METRICS_KEY: ${NEAF_METRICS_KEY:-}
      NEAF_CORS_ORIGINS: ${NEAF_CORS_ORIGINS:-}
      NEAF_PUBLIC_URL: ${NEAF_PUBLIC_URL:-}
    ports: ["127.0.0.1:8000:8000"]

  worker:
    <<: *neaf
    command: [worker, --device, cuda]
    environment: *storage
    healthcheck: {disable: true} # it has no port; its heartbeat shows in /v1/info
    deploy:
      resources:
        reservations:
          devices: [{driver: nvidia, count: 1, capabilities: [gpu]}]

  postgres:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: neaf
      POSTGRES_PASSWORD: *password
    volumes: [database:/var/lib/postgresql/data]
    healthcheck:
      test: [CMD, pg_isready, --host=127.0.0.1, --username=neaf]
      interval: 3s
      retries: 20

  s3:
    image: chrislusf/seaweedfs:4.18
    restart: unless-stopped
    # Only the S3 gateway checks keys, so SeaweedFS's other servers stay on loopback.
    command:
      - server
      - -s3
      - -s3.ip.bind=0.0.0.0
      - -s3.port.iceberg=0
      - -ip=127.0.0.1
      - -ip.bind=127.0.0.1
      - -master.peers=none
      - -master.volumePreallocate=false
      - -master.volumeSizeLimitMB=256
    environment: *s3-keys
    volumes: [blobs:/data]
    healthcheck:
      # Healthy once the bucket exists. If it does not, it is made for the next round.
      test: >-
        wget -qO /dev/null http://127.0.0.1:8333/healthz || exit 1;
        wget -qO /dev/null http://127.0.0.1:8888/buckets/neaf/ && exit 0;
        echo s3.bucket.create -name neaf | weed shell -master=127.0.0.1:9333; exit 1
      interval: 5s
      retries: 20

volumes:
  database:
  blobs:
