# PostgreSQL, a Dask cluster, one study and its dashboard. See docs/guides/cluster.md.
#   export POSTGRES_PASSWORD=... TUNER_DASHBOARD_PASSWORD=...
#   docker compose up --build --scale worker=4
# It runs the simulated demo unless told otherwise: DATA=./my-folder STUDY=/data/shop.toml

x-tuner: &tuner
  build: .
  init: true
  cap_drop: [ALL]

x-database: &database
  TUNER_STORAGE: postgresql://tuner@postgres:5432/tuner
  PGPASSWORD: ${POSTGRES_PASSWORD:?Choose a POSTGRES_PASSWORD}

services:
  postgres:
    image: postgres:17
    user: postgres
    restart: unless-stopped
    environment:
      POSTGRES_USER: tuner
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?Choose a POSTGRES_PASSWORD}
    volumes:
      - trials:/var/lib/postgresql/data
    healthcheck:
      # Over TCP, which the temporary server of the first start doesn't answer.
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, tuner]
      interval: 2s
      retries: 30

  scheduler:
    <<: *tuner
    command: dask scheduler --host scheduler --port 8786 --no-dashboard --dashboard-address 127.0.0.1:0
    restart: unless-stopped
    environment:
      # How long a frozen worker keeps its task. Dask's default is five minutes.
      DASK_DISTRIBUTED__SCHEDULER__WORKER_TTL: 60s

  worker:
    <<: *tuner
    # Dask's own memory limit would count the mapped store, which all workers share.
    command: >-
      dask worker tcp://scheduler:8786 --nthreads 1 --memory-limit 0
      --no-dashboard --dashboard-address 127.0.0.1:0
    restart: unless-stopped
    environment: *database
    # Containers that fill one new volume from the image at once can fail, so only `study` does it.
    volumes:
      - { type: volume, source: store, target: /store, volume: { nocopy: true } }
      - { type: volume, source: compiled, target: /compiled, volume: { nocopy: true } }
    depends_on: [scheduler]

  study:
    <<: *tuner
    command: [tuner, run, "${STUDY:-/demo/demo.toml}", --scheduler, "tcp://scheduler:8786"]
    environment: *database
    volumes:
      - store:/store
      - compiled:/compiled
      - ${DATA:-./studies}:/data:ro
    depends_on:
      postgres: { condition: service_healthy }
      scheduler: { condition: service_started }

  dashboard:
    <<: *tuner
    # 0.0.0.0 is the container's own interface. The port is published on loopback only.
    command: [tuner, dashboard, "${STUDY:-/demo/demo.toml}", --host, 0.0.0.0, --port, "8080"]
    restart: unless-stopped
    environment:
      <<: *database
      TUNER_DASHBOARD_PASSWORD: ${TUNER_DASHBOARD_PASSWORD:?Choose a TUNER_DASHBOARD_PASSWORD}
    volumes:
      - ${DATA:-./studies}:/data:ro
    ports:
      - 127.0.0.1:8080:8080
    depends_on:
      postgres: { condition: service_healthy }

volumes:
  trials:
  store:
  compiled: # Code that the image lacks, or has for another processor, is compiled once.
