# One job on 16 GPUs that are freed when it ends, for KubeRay 1.5.1 or later. Apply volume.yaml first.
#
# Write the job's config in the ConfigMap below, and your image's name at `image`. Then:
#   kubectl apply -f cluster/rayjob.yaml
#   kubectl logs --follow job/duologue-job
# To run it again, delete it and apply it again.
#
# The comments in raycluster.yaml on keys, logs, ports and sizes hold here too. Like that file, this
# one has never been applied. Try `kubectl apply --dry-run=server` first.
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: duologue-job
data:
  job.yaml: |
    extends: also/16-gpus
    out: /shared/runs/also-16-gpus
---
# Ray's metrics and vLLM's own ports ask for no token, so only the cluster's pods may reach them.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: duologue-job
spec:
  podSelector: &pods
    matchLabels: {app.kubernetes.io/instance: duologue-job}
  policyTypes: [Ingress]
  ingress:
    - from: [{podSelector: *pods}]
    # The Jobs API, which asks for the token.
    - from: [{namespaceSelector: {}}]
      ports: [{protocol: TCP, port: 8265}]
---
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: duologue-job
spec:
  entrypoint: duologue run /etc/duologue/job.yaml
  shutdownAfterJobFinishes: true
  # A second try gets a new cluster, and resumes from what is in out.
  backoffLimit: 1
  rayClusterSpec:
    rayVersion: "2.60.1"
    # KubeRay makes a Secret with a random token, and gives it to every Ray container.
    authOptions: {mode: token}
    headGroupSpec:
      serviceType: ClusterIP
      rayStartParams: {dashboard-host: 0.0.0.0, num-gpus: "0"}
      template:
        metadata: &metadata
          labels: {app.kubernetes.io/instance: duologue-job}
        spec:
          automountServiceAccountToken: false
          # The most that copying the logs may take.
          terminationGracePeriodSeconds: 120
          securityContext: &user {runAsNonRoot: true, runAsUser: 1000, fsGroup: 1000}
          containers:
            - name: ray-head
              image: &image duologue:0.1.0  # Where you pushed it.
              workingDir: /shared
              env: &env
                # So that a KubeRay which ignores authOptions starts no node, and not an open one.
                - {name: RAY_AUTH_MODE, value: token}
                - {name: RAY_USAGE_STATS_ENABLED, value: "0"}
                - {name: HF_HOME, value: /shared/cache/huggingface}
                - {name: DUOLOGUE_CACHE, value: /shared/cache/duologue}
                - name: HF_TOKEN
                  valueFrom:
                    secretKeyRef: {name: duologue-keys, key: HF_TOKEN, optional: true}
              envFrom:
                - secretRef: {name: duologue-keys, optional: true}
              # Ray's logs go with their pod, so each pod first copies them to the shared volume.
              lifecycle: &keep-logs
                preStop:
                  exec:
                    command:
                      - sh
                      - -c
                      - >-
                        umask 077 && mkdir -p /shared/ray-logs &&
                        cp -R /tmp/ray/session_latest/logs/. "/shared/ray-logs/$HOSTNAME"
              resources:
                requests: {cpu: "8", memory: 32Gi}
                limits: {cpu: "8", memory: 32Gi}
              volumeMounts:
                - &mount {name: shared, mountPath: /shared}
                - {name: config, mountPath: /etc/duologue, readOnly: true}
          volumes:
            - &volume {name: shared, persistentVolumeClaim: {claimName: duologue}}
            - {name: config, configMap: {name: duologue-job}}
    workerGroupSpecs:
      - groupName: gpus
        # Pods of 8 GPUs: 2 for a preset of 16 GPUs, 8 for one of 64.
        replicas: 2
        minReplicas: 0
        maxReplicas: 8
        rayStartParams: {}
        template:
          metadata: *metadata
          spec:
            automountServiceAccountToken: false
            terminationGracePeriodSeconds: 120
            securityContext: *user
            tolerations:
              - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
            containers:
              - name: ray-worker
                image: *image
                workingDir: /shared
                env: *env
                lifecycle: *keep-logs
                resources:
                  requests: {cpu: "48", memory: 384Gi, nvidia.com/gpu: "8"}
                  limits: {cpu: "48", memory: 384Gi, nvidia.com/gpu: "8"}
                volumeMounts: [*mount]
            volumes: [*volume]
