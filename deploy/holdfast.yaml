# One node's settings. Every flag of "holdfast node" is a key here.
# Check a change with:  holdfast config check /etc/holdfast/holdfast.yaml

name: n1
dir: /var/lib/holdfast

# The same on every node. The first founds the cluster.
members:
  n1: n1.example.com:6222
  n2: n2.example.com:6222
  n3: n3.example.com:6222

listen: 0.0.0.0:4222
peer-listen: 0.0.0.0:6222
http: 0.0.0.0:8222

# Relative paths start from this file's folder.
nats-config: nats.conf
http-password-file: http.password

# With users, JetStream's API is off until this is on. Check their permissions first: see docs/security.md.
# jetstream: on

reserve: 128 MiB
log-format: json
