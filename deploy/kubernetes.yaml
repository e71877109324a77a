# An app with Nearside as a native sidecar, for Kubernetes 1.29 or later. Put in your two images, then:
#   kubectl create secret generic nearside --from-literal=upstream=redis://redis:6379
#   kubectl apply -f deploy/kubernetes.yaml
apiVersion: apps/v1
kind: Deployment
metadata:
  name: app
spec:
  replicas: 2
  selector:
    matchLabels:
      app: app
  template:
    metadata:
      labels:
        app: app
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "9380"
    spec:
      # The app's time to stop, plus the sidecar's shutdown_timeout.
      terminationGracePeriodSeconds: 40
      containers:
        - name: app
          image: registry.example.com/app:1.0.0
          env:
            - name: REDIS_URL
              value: redis://127.0.0.1:6380
      initContainers:
        - name: nearside
          image: registry.example.com/nearside:0.1.0
          # Makes it a sidecar: it starts before the app and stops after it.
          restartPolicy: Always
          env:
            - name: NEARSIDE_UPSTREAM
              valueFrom:
                secretKeyRef:
                  name: nearside
                  key: upstream
            # The kubelet and Prometheus come to the pod's address. The Redis port stays on loopback.
            - name: NEARSIDE_ADMIN
              value: 0.0.0.0:9380
            - name: NEARSIDE_LOG_FORMAT
              value: json
            - name: NEARSIDE_CONFIG_TEXT
              value: |
                [[rule]]
                name = "cache"
                keys = "cache:*"
                cache = true
          ports:
            - name: nearside-admin
              containerPort: 9380
          # No probe depends on Redis, so its outage neither restarts a pod nor makes one unready.
          startupProbe:
            httpGet: { path: /readyz, port: 9380 }
            periodSeconds: 1
            failureThreshold: 30
          readinessProbe:
            httpGet: { path: /readyz, port: 9380 }
            timeoutSeconds: 3
          livenessProbe:
            httpGet: { path: /healthz, port: 9380 }
            timeoutSeconds: 3
          # L1 takes half of the memory limit, and there is a thread for each CPU of the limit.
          resources:
            requests: { cpu: 250m, memory: 512Mi }
            limits: { cpu: "1", memory: 512Mi }
          securityContext:
            runAsNonRoot: true
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
            seccompProfile: { type: RuntimeDefault }
