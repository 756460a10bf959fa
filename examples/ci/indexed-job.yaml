# One benchmark on four pods. Build the Dockerfile, push it to your registry, and then:
#
#   kubectl create configmap turncoat-config --from-file=turncoat.toml
#   kubectl create secret generic turncoat-keys --from-env-file=.env
#   TURNCOAT_IMAGE=... envsubst '$TURNCOAT_IMAGE' < indexed-job.yaml | kubectl apply -f -
#   kubectl wait --for=condition=complete --timeout=2h job/turncoat-shards
#   kubectl patch job turncoat-gate -p '{"spec":{"suspend":false}}'
#   kubectl logs --follow job/turncoat-gate
#
# turncoat-gate succeeds only if the gate passes. Delete all three objects before the next run.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: turncoat-results
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests:
      storage: 1Gi
---
apiVersion: batch/v1
kind: Job
metadata:
  name: turncoat-shards
spec:
  completionMode: Indexed
  completions: 4 # the same as SHARDS
  parallelism: 4
  # A new pod would have a new ledger, and spend its share of the budget again.
  backoffLimitPerIndex: 0
  template:
    spec:
      restartPolicy: Never
      securityContext: { runAsNonRoot: true, fsGroup: 10001 }
      containers:
        - name: shard
          image: $TURNCOAT_IMAGE
          command: [sh, -ec]
          # The index counts from 0 and shards from 1. Exit 3 is an incomplete share, which is kept.
          # Kubernetes turns $$ into $.
          args:
            - |
              shard=$$((JOB_COMPLETION_INDEX + 1))
              turncoat bench --shard "$shard/$SHARDS" --run "$RUN" &
              bench=$!
              # A shell passes on no signal by itself, and an evicted pod must still export its share.
              trap 'kill -TERM "$bench"; stopped=1' TERM
              status=0; wait "$bench" || status=$?
              if [ -n "$stopped" ]; then status=0; wait "$bench" || status=$?; fi
              [ "$status" -eq 0 ] || [ "$status" -eq 3 ]
              turncoat export last --out "/results/shard-$shard.jsonl"
          env:
            - { name: SHARDS, value: "4" }
            - name: RUN
              valueFrom:
                fieldRef:
                  fieldPath: metadata.labels['batch.kubernetes.io/controller-uid']
            - { name: TURNCOAT_CONFIG, value: /config/turncoat.toml }
          envFrom:
            - secretRef: { name: turncoat-keys, optional: true }
          volumeMounts:
            - { name: config, mountPath: /config }
            - { name: data, mountPath: /data }
            - { name: results, mountPath: /results }
      volumes:
        - { name: config, configMap: { name: turncoat-config } }
        # SQLite is not safe on a network volume, so only the exported files are shared.
        - { name: data, emptyDir: {} }
        - { name: results, persistentVolumeClaim: { claimName: turncoat-results } }
---
apiVersion: batch/v1
kind: Job
metadata:
  name: turncoat-gate
spec:
  suspend: true
  backoffLimit: 0
  template:
    spec:
      restartPolicy: Never
      securityContext: { runAsNonRoot: true, fsGroup: 10001 }
      containers:
        - name: gate
          image: $TURNCOAT_IMAGE
          command: [sh, -ec]
          args:
            - |
              turncoat import /results/shard-*.jsonl
              turncoat report --junit /results/gate.xml --html /results/report.html
          volumeMounts:
            - { name: data, mountPath: /data }
            - { name: results, mountPath: /results }
      volumes:
        - { name: data, emptyDir: {} }
        - { name: results, persistentVolumeClaim: { claimName: turncoat-results } }
