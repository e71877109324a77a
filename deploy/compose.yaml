# docker compose -f deploy/compose.yaml run --build --rm app
name: nearside

services:
  # Stands for your app. It shares the sidecar's loopback, which nothing else can reach.
  app:
    image: docker.io/library/redis:8
    network_mode: service:nearside
    command:
      - sh
      - -c
      - redis-cli -p 6380 SET hello world && redis-cli -p 6380 -r 5 GET hello && redis-cli -p 6380 INFO nearside
    depends_on:
      nearside:
        condition: service_healthy

  nearside:
    build: ..
    image: nearside
    environment:
      NEARSIDE_UPSTREAM: redis://redis:6379
      NEARSIDE_CACHE_KEYS: cache:*
      NEARSIDE_ADMIN: 0.0.0.0:9380
    ports:
      - 127.0.0.1:9380:9380
    mem_limit: 512m
    read_only: true
    cap_drop: [ALL]
    security_opt: [no-new-privileges:true]
    restart: unless-stopped
    depends_on:
      redis:
        condition: service_healthy

  redis:
    image: docker.io/library/redis:8
    command: [redis-server, --maxmemory, 256mb, --notify-keyspace-events, KA]
    healthcheck:
      test: [CMD, redis-cli, ping]
      interval: 2s
