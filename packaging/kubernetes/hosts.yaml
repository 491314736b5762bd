# Above ordinary pods, so that a host is not the first to go when its node is short of memory.
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: fcfaas-host
value: 1000000
---
# Not a DaemonSet, whose pods a node's drain leaves running. The ports allow one pod on each node.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: hosts
  labels: &labels
    app.kubernetes.io/name: fcfaas
    app.kubernetes.io/component: host
spec:
  # As many as there are nodes with the label.
  replicas: 2
  selector:
    matchLabels: *labels
  strategy:
    # Two daemons cannot share a node's state folder or its ports.
    rollingUpdate: {maxUnavailable: 1, maxSurge: 0}
  # Lets the routers find one host again before the next leaves.
  minReadySeconds: 45
  progressDeadlineSeconds: 1800
  template:
    metadata:
      labels: *labels
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "9002"
    spec:
      priorityClassName: fcfaas-host
      nodeSelector:
        kubernetes.io/arch: amd64
        fcfaas/host: "true"
      tolerations:
        - {key: fcfaas/host, operator: Exists}
      # The routers hash a host's address. A pod's would change at each update, and names would
      # move away from the node that has their snapshots and logs.
      hostNetwork: true
      dnsPolicy: ClusterFirstWithHostNet
      automountServiceAccountToken: false
      enableServiceLinks: false
      # preStop, then drain_seconds, then time to end the guests.
      terminationGracePeriodSeconds: 940
      containers:
        - name: fcfaas
          image: fcfaas
          args: [serve, --config, fcfaas.toml]
          workingDir: /etc/fcfaas
          env:
            # Without these, the AWS SDK's other sources apply.
            - name: AWS_ACCESS_KEY_ID
              valueFrom:
                secretKeyRef: {name: bucket, key: AWS_ACCESS_KEY_ID, optional: true}
            - name: AWS_SECRET_ACCESS_KEY
              valueFrom:
                secretKeyRef: {name: bucket, key: AWS_SECRET_ACCESS_KEY, optional: true}
          ports:
            - {name: api, containerPort: 9001}
            - {name: metrics, containerPort: 9002}
            - {name: peers, containerPort: 9003}
          securityContext:
            # For /dev/kvm and /dev/net/tun, writable cgroups, and the jailer's mounts, device
            # nodes and namespaces. Capabilities alone give neither the devices nor the cgroups.
            privileged: true
          resources:
            # The guests count too: the daemon's budget is 80% of this limit.
            requests: {cpu: "2", memory: 8Gi}
            limits: {memory: 8Gi}
          startupProbe:
            httpGet: {path: /healthz, port: api}
            periodSeconds: 2
            failureThreshold: 150
          readinessProbe:
            httpGet: {path: /healthz, port: api}
            periodSeconds: 5
            timeoutSeconds: 5
          # Not the API's port, where clients can take up every connection.
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 10
            timeoutSeconds: 10
            failureThreshold: 6
          lifecycle:
            # The pod leaves DNS meanwhile. A router that is later still is refused, and tries another.
            preStop:
              sleep: {seconds: 10}
          volumeMounts:
            - {name: settings, mountPath: /etc/fcfaas, readOnly: true}
            - {name: state, mountPath: /var/lib/fcfaas}
      volumes:
        - name: settings
          projected:
            defaultMode: 0400
            sources:
              - configMap: {name: hosts}
              - secret:
                  name: bucket
                  items:
                    - {key: bucket.key, path: bucket.key}
        # The cache of snapshots, the logs and the usage outlive the pod.
        - name: state
          hostPath: {path: /var/lib/fcfaas, type: DirectoryOrCreate}
---
# Its DNS name lists the hosts that are ready.
apiVersion: v1
kind: Service
metadata:
  name: hosts
  labels: &labels
    app.kubernetes.io/name: fcfaas
    app.kubernetes.io/component: host
spec:
  clusterIP: None
  selector: *labels
  ports:
    - {name: api, port: 9001}
    - {name: metrics, port: 9002}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: hosts
  labels: &labels
    app.kubernetes.io/name: fcfaas
    app.kubernetes.io/component: host
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: *labels
