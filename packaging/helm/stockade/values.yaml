# Where people and sessions reach the server, such as https://stockade.example.com. Required.
url: ""

image:
  # Where you have pushed the server's image. Required.
  repository: ""
  # By default, the chart's version.
  tag: ""
  pullSecrets: []

# A Secret that you have made. It must have STOCKADE_DATABASE, a postgres:// URL, and STOCKADE_DATABASE_KEY, which
# encrypts the stored keys and payloads. Each of its keys becomes a variable, for settings such as `client_secret.env`.
secret: stockade

# The server's configuration, without `url` and `behind_proxy`. A change is taken up with no restart.
config: |
  [projects.default]

# The files that the configuration names, such as rules and managed profiles, each by its name.
files: {}

replicas: 2

resources:
  requests: { cpu: 100m, memory: 256Mi }
  limits: { memory: 1Gi }

service:
  annotations: {}

# The server speaks plain HTTP, and trusts X-Forwarded-For. So something in front of it must provide TLS.
ingress:
  enabled: false
  className: ""
  annotations: {}
  # The Secret with the certificate. With none, the ingress controller's own is used.
  tlsSecret: ""

podAnnotations: {}
nodeSelector: {}
tolerations: []
