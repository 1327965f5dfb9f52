# A standing cluster of 16 GPUs to submit jobs to, for KubeRay 1.5.1 or later. Apply volume.yaml first.
#
# The head gets every key in the Secret duologue-keys. Workers get only HF_TOKEN, for gated models.
# Every pod works in /shared, so put data and `out` there. It also keeps Ray's logs, in ray-logs/POD.
#
# The Jobs API (port 8265) can be reached from within Kubernetes, with Ray's token. All other ports
# are closed to other pods, but only if your network plugin enforces NetworkPolicies. For Prometheus,
# open port 8080 in the policy below. Ray's health checks take no token, and its traffic is not
# encrypted. Usage statistics are off, but the head still queries the cloud's metadata address.
#
# This file has never been applied, or validated against KubeRay's CRDs. Its pod templates and its
# other objects pass Kubernetes 1.34's strict schemas. Try `kubectl apply --dry-run=server` first.
---
# Ray's metrics and vLLM's own ports ask for no token, so only the cluster's pods may reach them.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: duologue
spec:
  podSelector: &pods
    matchLabels: {app.kubernetes.io/instance: duologue}
  policyTypes: [Ingress]
  ingress:
    - from: [{podSelector: *pods}]
    # The Jobs API, which asks for the token.
    - from: [{namespaceSelector: {}}]
      ports: [{protocol: TCP, port: 8265}]
---
apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: duologue
spec:
  rayVersion: "2.60.1"
  # KubeRay makes a Secret with a random token, and gives it to every Ray container.
  authOptions: {mode: token}
  headGroupSpec:
    serviceType: ClusterIP
    rayStartParams: {dashboard-host: 0.0.0.0, num-gpus: "0"}
    template:
      metadata: &metadata
        labels: {app.kubernetes.io/instance: duologue}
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
        volumes:
          - &volume {name: shared, persistentVolumeClaim: {claimName: duologue}}
  workerGroupSpecs:
    - groupName: gpus
      # Pods of 8 GPUs: 2 for a preset of 16 GPUs, 8 for one of 64.
      # For a preset of 1 GPU, use one pod with 1 GPU, 8 cores and 64Gi.
      # Autoscaling is off, because a job counts the GPUs when it starts. If you turn it on, set
      # `cluster.check_capacity: false` in the job.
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
