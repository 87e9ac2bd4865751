# Build the image from deploy/Dockerfile, and push it where the cluster can pull it.
image:
  repository: holdfast
  tag: latest
  pullPolicy: IfNotPresent
imagePullSecrets: []

# Before raising this, run "holdfast member add" for each new pod. Before lowering it, run
# "holdfast member remove" for each that goes.
nodes: 3

# More keys of the nodes' YAML file, such as partitions or hold-level. A change restarts the nodes in turn.
settings:
  log-format: json

storage:
  size: 20Gi
  # Empty means the cluster's default. It must give a block device with ext4 or XFS.
  className: ""

# A node fits itself to the limit on memory. A limit on CPU would delay its heartbeats.
resources:
  requests: {cpu: 500m, memory: 1Gi}
  limits: {memory: 1Gi}

# DoNotSchedule keeps a pod waiting rather than put it in a zone that has more than its share.
# It needs the zone label on every machine.
zoneSpread: ScheduleAnyway
nodeSelector: {}
tolerations: []
podAnnotations: {}
clusterDomain: cluster.local

# NATS users and their permissions. A change is reloaded, and restarts nothing.
users:
  admin:
    publish: ["hf.admin.>"]
    subscribe: ["_INBOX.admin.>"]
  producer:
    publish: ["hf.put.*", "hf.putbatch.*", "hf.admin.queue.info.*"]
    subscribe: ["_INBOX.producer.>"]
  consumer:
    publish: ["hf.fetch.>", "hf.fetchbatch.>", "hf.ack.>", "hf.ackbatch.>", "hf.admin.queue.info.*"]
    subscribe: ["_INBOX.consumer.>"]
# Serves JetStream's API. The users above may not use it until they are given its subjects, which
# docs/security.md lists. A change restarts the nodes in turn.
jetstream: false
# More lines of NATS configuration, such as "max_payload: 8MB". A change restarts the nodes in turn.
natsConfig: ""

# A Secret of your own, with the keys passwords.conf, peer.secret, http.password, and USER.password for
# the workers' user. If this is empty the chart makes one, and keeps its values through "helm upgrade".
# Tools that only render the chart cannot keep them, so give those a Secret.
existingSecret: ""

# A Secret with tls.crt, tls.key and ca.crt, as cert-manager writes it. It turns TLS on for clients and peers.
tlsSecret: ""

# How often a pod looks for changed certificates, passwords and users.
reloadSeconds: 10

# For the Prometheus operator. An existingSecret then needs the key http.user too, with any value.
podMonitor: false

# An example of workers that run "holdfast work", and grow in number with the queue.
workers:
  enabled: false
  # It needs the holdfast command and the job's program. Empty means the nodes' image.
  image: ""
  queue: jobs
  group: default
  user: consumer
  command: [cat]
  concurrency: 4
  min: 1
  max: 10
  # A worker is added for each so many messages that are running or ready to run.
  jobsPerWorker: 20
  # How long a worker that is stopped may take to finish its jobs.
  graceSeconds: 300
  resources:
    requests: {cpu: 100m, memory: 128Mi}
