# Built from deploy/Dockerfile, and pushed to where the nodes can pull it.
image:
  repository: embedserve
  tag: "" # The chart's appVersion if empty.
  pullPolicy: IfNotPresent
  pullSecrets: []

# With no endpoints there is one server, which needs nothing else.
etcd:
  endpoints: [] # Each HOST:PORT.
  tlsSecret: "" # A Secret with ca.crt, tls.crt and tls.key.

# These are fixed when a cluster first starts.
cluster:
  name: "" # Within etcd. NAMESPACE.RELEASE if empty.
  cells: 12
  replicas: 2

servers:
  count: null # 1 without etcd, and 3 with it. Lowering it drains the servers that go.
  # The server's settings, named as its flags are, and `tables` to create.
  config: {}
  gpus: 0
  # A server sizes its tables' budget by its memory limit.
  resources:
    requests: {cpu: 1}
    limits: {memory: 4Gi}
  storage: 20Gi
  storageClass: ""
  # Two servers on one node can hold every copy of a cell.
  onePerNode: true
  nodeSelector: {}
  tolerations: []

# Read-only copies, behind a Service of their own. They share the cells between them.
followers:
  count: 0
  config: {}
  gpus: 0
  resources:
    requests: {cpu: 1}
    limits: {memory: 4Gi}
  storage: 20Gi
  storageClass: ""
  onePerNode: false
  nodeSelector: {}
  tolerations: []

# A Secret whose keys become the servers' environment: EMBEDSERVE_TOKEN, EMBEDSERVE_METRICS_PASSWORD,
# and perhaps EMBEDSERVE_WRITE_TOKENS and EMBEDSERVE_READ_TOKENS. If empty, the chart makes all four.
tokenSecret: ""

tls:
  secret: "" # A Secret with ca.crt, tls.crt and tls.key.
  mutual: false # Callers need a certificate from that CA too.

metrics:
  enabled: true
  open: false # Without the password.

runtimeClassName: ""
podAnnotations: {}
clusterDomain: cluster.local

# How long a pod may take to load its tables and catch up before it is started again.
startupSeconds: 3600
# How long a cluster's pod goes on after it is told to stop, while the Services forget it.
stopDelaySeconds: 5
# Covers that delay, handing cells over, and the calls in flight.
terminationGracePeriodSeconds: 60
