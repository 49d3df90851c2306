# Required. Built from deploy/Dockerfile, with your modules in /app.
image: ""
imagePullSecrets: []
# For access to S3 and Bedrock by role.
serviceAccountName: ""

# Required. A Secret whose keys all become variables: STRETTO_REDIS_URL, QDRANT_API_KEY, AWS_*, providers' keys.
secret: ""
# Required.
blobUrl: ""
# Required.
qdrantUrl: ""

# The text of stretto.toml: --set-file config=stretto.toml
config: ""
# Seconds that a stopping worker's steps get. Its pod gets 15 more.
drainTimeout: 60

# Added to every pod, for example to mount a CA's certificate.
env: {}
volumes: []
volumeMounts: []

# A pool may also set image, secret, nodeSelector and tolerations. Set a pool to null to leave it out.
# With KEDA, `replicas` is the least number.
pools:
  prompt:
    concurrency: 200
    replicas: 1
    maxReplicas: 10
    resources: {requests: {cpu: 500m, memory: 512Mi}}
  image:
    concurrency: 16
    replicas: 1
    maxReplicas: 10
    resources: {requests: {cpu: 250m, memory: 512Mi}}
  audio:
    concurrency: 4
    replicas: 1
    maxReplicas: 10
    resources: {requests: {cpu: "1", memory: 1Gi}}
  code:
    concurrency: 4
    replicas: 1
    maxReplicas: 10
    resources: {requests: {cpu: "1", memory: 1Gi}}

flower:
  enabled: true
  # Required. A Secret with FLOWER_BASIC_AUTH (user:password), which workers never see.
  loginSecret: ""
  resources: {requests: {cpu: 100m, memory: 256Mi}}

# Enable it when the configuration has [serve], and a tenant has a key. Put an Ingress with TLS before it.
serve:
  enabled: false
  replicas: 2
  resources: {requests: {cpu: 250m, memory: 256Mi}}

# Enable it when the configuration has [schedules].
beat:
  enabled: false
  resources: {requests: {cpu: 50m, memory: 128Mi}}

keda:
  enabled: false
  # Required. Redis as host:port, as KEDA's operator reaches it; or the Sentinels or nodes, with commas between.
  address: ""
  # With Sentinel, the primary's name.
  sentinelMaster: ""
  # Whether Redis is in cluster mode.
  cluster: false
  # As `hash_tag` in the URL.
  hashTag: stretto
  database: 0
  tls: false
  # The scaler's parameters (password, username, ca, sentinelPassword), each with the key of `secret` that holds it.
  auth:
    password: REDIS_PASSWORD
  # An empty queue may only mean that the workers keep up, so shrink slowly.
  scaleDownAfter: 300
