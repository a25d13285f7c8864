# Prefill and decode on separate pods, behind vllm-router. Put in your images and your model, and
# make the secret first:
#   kubectl create secret generic sailfin-transfer --from-literal secret=$(openssl rand -hex 32)
# A ticket names the pod that has the pages, so each side may have any number of replicas.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: sailfin-prefill
spec:
  replicas: 1
  selector:
    matchLabels: {app: sailfin-prefill}
  template:
    metadata:
      labels: {app: sailfin-prefill}
    spec:
      # The pause before SIGTERM, --shutdown-timeout, and some 10 s more.
      terminationGracePeriodSeconds: 85
      securityContext: {runAsNonRoot: true, fsGroup: 10001}
      containers:
        - name: sailfin
          image: sailfin:latest
          args:
            - Qwen/Qwen3-8B
            - --kv-transfer-config.kv_connector=NixlConnector
            - --kv-transfer-config.kv_role=kv_producer
            - --shutdown-timeout=60
            - --logging-config.formatter=json
          env:
            - name: SAILFIN_KV_TRANSFER_SECRET
              valueFrom:
                secretKeyRef: {name: sailfin-transfer, key: secret}
            - name: VLLM_NIXL_SIDE_CHANNEL_HOST
              valueFrom:
                fieldRef: {fieldPath: status.podIP}
            - {name: VLLM_NIXL_SIDE_CHANNEL_PORT, value: "5600"}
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
          # Requests still arrive for a moment, and then their pages are fetched.
          lifecycle:
            preStop:
              exec: {command: [sleep, "15"]}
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
  name: sailfin-prefill
spec:
  selector: {app: sailfin-prefill}
  ports:
    - {name: http, port: 8000, targetPort: http}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: sailfin-decode
spec:
  replicas: 1
  selector:
    matchLabels: {app: sailfin-decode}
  template:
    metadata:
      labels: {app: sailfin-decode}
    spec:
      # The pause before SIGTERM, --shutdown-timeout, and some 10 s more.
      terminationGracePeriodSeconds: 75
      securityContext: {runAsNonRoot: true, fsGroup: 10001}
      containers:
        - name: sailfin
          image: sailfin:latest
          args:
            - Qwen/Qwen3-8B
            - --kv-transfer-config.kv_connector=NixlConnector
            - --kv-transfer-config.kv_role=kv_consumer
            - --shutdown-timeout=60
            - --logging-config.formatter=json
          env:
            - name: SAILFIN_KV_TRANSFER_SECRET
              valueFrom:
                secretKeyRef: {name: sailfin-transfer, key: secret}
            - name: VLLM_NIXL_SIDE_CHANNEL_HOST
              valueFrom:
                fieldRef: {fieldPath: status.podIP}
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
  name: sailfin-decode
spec:
  selector: {app: sailfin-decode}
  ports:
    - {name: http, port: 8000, targetPort: http}
---
# Pages are not encrypted. Only the servers themselves may reach the ports that move them.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: sailfin-transfer
spec:
  podSelector:
    matchExpressions:
      - {key: app, operator: In, values: [sailfin-prefill, sailfin-decode]}
  ingress:
    - ports:
        - {port: http}
    - from:
        - podSelector:
            matchExpressions:
              - {key: app, operator: In, values: [sailfin-prefill, sailfin-decode]}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: sailfin-router
spec:
  replicas: 1
  selector:
    matchLabels: {app: sailfin-router}
  template:
    metadata:
      labels: {app: sailfin-router}
    spec:
      containers:
        - name: router
          # Any image in which `pip install vllm-router==0.2.0` has run.
          image: vllm-router:0.2.0
          command: [vllm-router]
          args:
            - --host=0.0.0.0
            - --port=8000
            - --vllm-pd-disaggregation
            - --prefill=http://sailfin-prefill:8000
            - --decode=http://sailfin-decode:8000
            - --worker-startup-timeout-secs=1800
          ports:
            - {name: http, containerPort: 8000}
          readinessProbe:
            httpGet: {path: /health, port: http}
---
apiVersion: v1
kind: Service
metadata:
  name: sailfin
spec:
  selector: {app: sailfin-router}
  ports:
    - {name: http, port: 8000, targetPort: http}
