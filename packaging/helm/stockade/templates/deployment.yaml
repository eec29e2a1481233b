apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "stockade.metadata" . | nindent 2 }}
spec:
  replicas: {{ .Values.replicas }}
  strategy:
    rollingUpdate: { maxUnavailable: 0, maxSurge: 1 }
  selector:
    matchLabels:
      {{- include "stockade.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "stockade.selector" . | nindent 8 }}
      annotations:
        # A running server does not take up a new URL, so that rolls the pods.
        stockade/url: {{ .Values.url | quote }}
        {{- with .Values.podAnnotations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    spec:
      automountServiceAccountToken: false
      # A Service named `stockade` would otherwise set variables that start with STOCKADE_.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        seccompProfile: { type: RuntimeDefault }
      imagePullSecrets: {{ toJson .Values.image.pullSecrets }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      tolerations: {{ toJson .Values.tolerations }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "stockade.selector" . | nindent 14 }}
      containers:
        - name: server
          image: "{{ required "Set `image.repository` to where you have pushed the server's image." .Values.image.repository }}:{{ default .Chart.AppVersion .Values.image.tag }}"
          args: [serve, --listen, "0.0.0.0:7380", --config, /etc/stockade-server/server.toml]
          envFrom:
            - secretRef: { name: {{ .Values.secret | quote }} }
          # Named, so that a pod does not start with either missing.
          env:
            {{- range list "STOCKADE_DATABASE" "STOCKADE_DATABASE_KEY" }}
            - name: {{ . }}
              valueFrom:
                secretKeyRef: { name: {{ $.Values.secret | quote }}, key: {{ . }} }
            {{- end }}
          ports:
            - { name: http, containerPort: 7380 }
          # The first replica of a new version migrates the database before it listens.
          startupProbe:
            tcpSocket: { port: http }
            periodSeconds: 2
            failureThreshold: 300
          readinessProbe:
            httpGet: { path: /healthz, port: http }
            timeoutSeconds: 5
          # /healthz asks the database, and a restart would not mend that.
          livenessProbe:
            tcpSocket: { port: http }
          resources: {{ toJson .Values.resources }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: config, mountPath: /etc/stockade-server, readOnly: true }
      volumes:
        - name: config
          configMap: { name: {{ include "stockade.name" . }} }
