# An agent in an unprivileged pod, set up by its environment alone. The image holds Stockade, the agent and its tools.
apiVersion: batch/v1
kind: Job
metadata:
  name: agent
spec:
  backoffLimit: 0
  template:
    spec:
      restartPolicy: Never
      serviceAccountName: agent
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        runAsGroup: 1000
        fsGroup: 1000
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: agent
          image: registry.example.com/agent:1
          command: [stockade, run, --, sh, -c, "date >report.txt && aws s3 cp report.txt s3://builds/agent/"]
          workingDir: /workspace
          env:
            - name: STOCKADE_ISOLATION
              value: landlock
            - name: STOCKADE_HOME
              value: /state/stockade
            - name: STOCKADE_PROFILE_TEXT
              value: |
                identity = { source = "file", file = "/var/run/secrets/stockade/token" }

                [credentials.builds]
                kind = "aws"
                role = "arn:aws:iam::123456789012:role/agent"
                allow = [{ actions = ["s3:PutObject"], resources = ["arn:aws:s3:::builds/agent/*"] }]

                # In us-east-1, some clients leave the region out of the name.
                [hosts]
                "builds.s3.amazonaws.com" = { access = "write", credential = "builds" }
                "builds.s3.us-east-1.amazonaws.com" = { access = "write", credential = "builds" }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: workspace, mountPath: /workspace }
            - { name: state, mountPath: /state }
            - { name: tmp, mountPath: /tmp }
            - { name: identity, mountPath: /var/run/secrets/stockade, readOnly: true }
      volumes:
        - { name: workspace, emptyDir: {} }
        # A persistent volume would keep the log after the pod has gone.
        - { name: state, emptyDir: {} }
        - { name: tmp, emptyDir: {} }
        - name: identity
          projected:
            sources:
              - serviceAccountToken: { path: token, audience: sts.amazonaws.com, expirationSeconds: 3600 }
