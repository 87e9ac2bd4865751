# Three nodes on one machine:  docker compose -f deploy/compose.yaml up --build --wait
#
# Nothing asks for credentials, so the ports are published on loopback only, and JetStream's API is on.
# docs/security.md has what to add before others can reach them.
name: holdfast

x-node: &node
  build:
    context: ..
    dockerfile: deploy/Dockerfile
  restart: unless-stopped
  stop_grace_period: 15s
  read_only: true
  # A node reads both limits, and fits itself to them.
  mem_limit: 1g
  ulimits: {nofile: 65536}
  environment:
    HOLDFAST_MEMBERS: n1=n1:6222,n2=n2:6222,n3=n3:6222
    HOLDFAST_LISTEN: 0.0.0.0:4222
    HOLDFAST_PEER_LISTEN: 0.0.0.0:6222
    HOLDFAST_HTTP: 0.0.0.0:8222
    HOLDFAST_INSECURE: "true"

services:
  n1:
    <<: *node
    command: [node, --name, n1]
    ports: ["127.0.0.1:4222:4222", "127.0.0.1:8222:8222"]
    volumes: ["n1:/data"]
  n2:
    <<: *node
    command: [node, --name, n2]
    ports: ["127.0.0.1:4223:4222", "127.0.0.1:8223:8222"]
    volumes: ["n2:/data"]
  n3:
    <<: *node
    command: [node, --name, n3]
    ports: ["127.0.0.1:4224:4222", "127.0.0.1:8224:8222"]
    volumes: ["n3:/data"]

volumes:
  n1:
  n2:
  n3:
