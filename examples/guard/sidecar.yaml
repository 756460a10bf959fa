# The guard beside your agent, in one pod. It needs Kubernetes 1.29 or later. Build the Dockerfile,
# push it to your registry, and then:
#
#   kubectl create secret generic agent-keys --from-env-file=.env
#   TURNCOAT_IMAGE=... AGENT_IMAGE=... envsubst < sidecar.yaml | kubectl apply -f -
#
# Apply a changed policy in the same way. The guard loads it once the kubelet has updated the volume.
apiVersion: v1
kind: ConfigMap
metadata:
  name: turncoat-policy
data:
  policy.toml: |
    [tools.get_order]
    reads = true

    [tools.refund]
    ask = true
    amount.from = ["user", "get_order.total"]
    amount.max = 100
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: agent
spec:
  # Each guard has its own memory. With more replicas, keep a conversation on one pod.
  replicas: 1
  selector:
    matchLabels: { app: agent }
  template:
    metadata:
      labels: { app: agent }
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "8090"
    spec:
      # For the agent to stop, and then for the guard to finish the replies under way.
      terminationGracePeriodSeconds: 120
      initContainers:
        - name: guard
          image: $TURNCOAT_IMAGE
          # This makes it a sidecar, which starts before the agent and is stopped after it.
          restartPolicy: Always
          command:
            - turncoat
            - guard
            - --defense=policy:/policy/policy.toml
            - --upstream=https://api.openai.com/v1
            # Probes and Prometheus come to the pod's address. The guard has no authentication, so
            # put this port in no Service, and close it to other pods with a NetworkPolicy.
            - --listen=0.0.0.0:8090
          ports:
            - { name: guard, containerPort: 8090 }
          startupProbe:
            httpGet: { path: /healthz, port: guard }
            periodSeconds: 1
            failureThreshold: 30
          readinessProbe:
            httpGet: { path: /healthz, port: guard }
            periodSeconds: 5
          livenessProbe:
            httpGet: { path: /healthz, port: guard }
            timeoutSeconds: 5
          resources:
            requests: { cpu: 100m, memory: 128Mi }
            limits: { memory: 1Gi }
          securityContext:
            runAsNonRoot: true
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
          volumeMounts:
            # No subPath, as such a mount is never updated.
            - { name: policy, mountPath: /policy, readOnly: true }
      containers:
        - name: agent
          image: $AGENT_IMAGE
          env:
            - { name: OPENAI_BASE_URL, value: "http://127.0.0.1:8090/v1" }
          envFrom:
            - secretRef: { name: agent-keys }
      volumes:
        - { name: policy, configMap: { name: turncoat-policy } }
