# One server on one GPU. Put in your image and your model.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: sailfin
spec:
  replicas: 1
  selector:
    matchLabels: {app: sailfin}
  template:
    metadata:
      labels: {app: sailfin}
    spec:
      # The pause before SIGTERM, --shutdown-timeout, and some 10 s more.
      terminationGracePeriodSeconds: 75
      securityContext: {runAsNonRoot: true, fsGroup: 10001}
      containers:
        - name: sailfin
          image: sailfin:latest
          args:
            - Qwen/Qwen3-8B
            - --shutdown-timeout=60
            - --logging-config.formatter=json
          ports:
            - {name: http, containerPort: 8000}
          # The port is closed until the model has been downloaded and loaded.
          startupProbe:
            httpGet: {path: /health, port: http}
            periodSeconds: 5
            failureThreshold: 360
          readinessProbe:
            httpGet: {path: /health, port: http}
            periodSeconds: 5
          livenessProbe:
            httpGet: {path: /health, port: http}
            periodSeconds: 10
            timeoutSeconds: 5
          # Requests still arrive until the Service has dropped the pod.
          lifecycle:
            preStop:
              exec: {command: [sleep, "5"]}
          # The host tier takes a quarter of the memory that is left within the limit.
          resources:
            limits: {nvidia.com/gpu: 1, memory: 64Gi}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: models, mountPath: /models}
      volumes:
        - {name: models, emptyDir: {}}
---
apiVersion: v1
kind: Service
metadata:
  name: sailfin
spec:
  selector: {app: sailfin}
  ports:
    - {name: http, port: 8000, targetPort: http}
