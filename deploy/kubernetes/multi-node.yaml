# One model on two hosts of eight GPUs. It needs the LeaderWorkerSet controller, which sets the
# LWS_ variables. Put in your image and your model, and make the secret that admits the hosts:
#   kubectl create secret generic sailfin-transfer --from-literal secret=$(openssl rand -hex 32)
apiVersion: leaderworkerset.x-k8s.io/v1
kind: LeaderWorkerSet
metadata:
  name: sailfin
spec:
  replicas: 1
  leaderWorkerTemplate:
    size: 2
    # A group cannot go on without any of its nodes.
    restartPolicy: RecreateGroupOnPodRestart
    leaderTemplate:
      metadata:
        labels: {app: sailfin-leader}
      spec:
        # The pause before SIGTERM, --shutdown-timeout, and some 10 s more.
        terminationGracePeriodSeconds: 75
        securityContext: {runAsNonRoot: true, fsGroup: 10001}
        containers:
          - name: sailfin
            image: sailfin:latest
            args:
              - Qwen/Qwen3-235B-A22B
              - --tensor-parallel-size=16
              - --enable-dp-attention
              - --enable-expert-parallel
              - --nnodes=2
              - --node-rank=0
              - --master-addr=$(LWS_LEADER_ADDRESS)
              - --shutdown-timeout=60
              - --logging-config.formatter=json
            env:
              - name: SAILFIN_KV_TRANSFER_SECRET
                valueFrom:
                  secretKeyRef: {name: sailfin-transfer, key: secret}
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
              limits: {nvidia.com/gpu: 8, memory: 512Gi}
            securityContext:
              allowPrivilegeEscalation: false
              capabilities: {drop: [ALL]}
            volumeMounts:
              - {name: models, mountPath: /models}
              - {name: shm, mountPath: /dev/shm}
        volumes:
          - {name: models, emptyDir: {}}
          - {name: shm, emptyDir: {medium: Memory}}
    # Only the leader serves HTTP, so the others have no probes.
    workerTemplate:
      spec:
        # The pause before SIGTERM, --shutdown-timeout, and some 10 s more.
        terminationGracePeriodSeconds: 75
        securityContext: {runAsNonRoot: true, fsGroup: 10001}
        containers:
          - name: sailfin
            image: sailfin:latest
            args:
              - Qwen/Qwen3-235B-A22B
              - --tensor-parallel-size=16
              - --enable-dp-attention
              - --enable-expert-parallel
              - --nnodes=2
              - --node-rank=$(LWS_WORKER_INDEX)
              - --master-addr=$(LWS_LEADER_ADDRESS)
              - --shutdown-timeout=60
              - --logging-config.formatter=json
            env:
              - name: SAILFIN_KV_TRANSFER_SECRET
                valueFrom:
                  secretKeyRef: {name: sailfin-transfer, key: secret}
            # As long as the leader's, which needs this node to finish its requests.
            lifecycle:
              preStop:
                exec: {command: [sleep, "5"]}
            # The host tier takes a quarter of the memory that is left within the limit.
            resources:
              limits: {nvidia.com/gpu: 8, memory: 512Gi}
            securityContext:
              allowPrivilegeEscalation: false
              capabilities: {drop: [ALL]}
            volumeMounts:
              - {name: models, mountPath: /models}
              - {name: shm, mountPath: /dev/shm}
        volumes:
          - {name: models, emptyDir: {}}
          - {name: shm, emptyDir: {medium: Memory}}
---
apiVersion: v1
kind: Service
metadata:
  name: sailfin
spec:
  selector: {app: sailfin-leader}
  ports:
    - {name: http, port: 8000, targetPort: http}
