# Three servers and etcd on one machine, with two copies of everything. From the repository's root:
#   EMBEDSERVE_TOKEN=choose-one docker compose -f deploy/compose.yaml up
# Callers connect to any of 127.0.0.1:50051, 50052 and 50053.
name: embedserve

x-server: &server
  build: {context: .., dockerfile: deploy/Dockerfile}
  network_mode: service:network
  depends_on: [etcd]
  restart: unless-stopped
  stop_grace_period: 30s
  environment:
    EMBEDSERVE_TOKEN: ${EMBEDSERVE_TOKEN:?choose the token that callers will need}
    EMBEDSERVE_ETCD: 127.0.0.1:2379
    EMBEDSERVE_REPLICAS: 2
  # Each server would otherwise count on all of the machine's memory.
  mem_limit: ${SERVER_MEMORY:-2g}

services:
  # A client calls each server at the address that it advertises. With one network for all, and the
  # same ports on the host, that address holds on both sides, and nothing else can reach etcd.
  network:
    image: debian:13-slim
    command: [sleep, infinity]
    init: true
    restart: unless-stopped
    ports: ["127.0.0.1:50051-50053:50051-50053"]

  etcd:
    build:
      dockerfile_inline: |
        FROM debian:13-slim
        RUN apt-get update && apt-get install -y --no-install-recommends etcd-server
        USER etcd
    command:
      - etcd
      - --data-dir=/var/lib/etcd
      - --listen-client-urls=http://127.0.0.1:2379
      - --advertise-client-urls=http://127.0.0.1:2379
      - --auto-compaction-retention=1
    network_mode: service:network
    restart: unless-stopped
    volumes: ["etcd:/var/lib/etcd"]

  server-1:
    <<: *server
    command: [--listen=0.0.0.0:50051, --advertise=127.0.0.1:50051]
    healthcheck: {test: [CMD, embedctl, --server=127.0.0.1:50051, health]}
    volumes: ["server-1:/data"]

  server-2:
    <<: *server
    command: [--listen=0.0.0.0:50052, --advertise=127.0.0.1:50052]
    healthcheck: {test: [CMD, embedctl, --server=127.0.0.1:50052, health]}
    volumes: ["server-2:/data"]

  server-3:
    <<: *server
    command: [--listen=0.0.0.0:50053, --advertise=127.0.0.1:50053]
    healthcheck: {test: [CMD, embedctl, --server=127.0.0.1:50053, health]}
    volumes: ["server-3:/data"]

volumes: {etcd: {}, server-1: {}, server-2: {}, server-3: {}}
