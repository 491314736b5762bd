apiVersion: apps/v1
kind: Deployment
metadata:
  name: router
  labels: &labels
    app.kubernetes.io/name: fcfaas
    app.kubernetes.io/component: router
spec:
  replicas: 2
  selector:
    matchLabels: *labels
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  template:
    metadata:
      labels: *labels
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "9002"
    spec:
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: *labels
      automountServiceAccountToken: false
      enableServiceLinks: false
      # The image's stop signal is SIGUSR1, at which HAProxy finishes its requests.
      terminationGracePeriodSeconds: 940
      containers:
        - name: haproxy
          # Replicas agree on the hash only from 3.0 on.
          image: haproxy:3.0
          args: [haproxy, -f, /etc/haproxy/haproxy.cfg]
          env:
            - name: NAMESPACE
              valueFrom:
                fieldRef: {fieldPath: metadata.namespace}
            - {name: FCFAAS_DISCOVER, value: "hosts.$(NAMESPACE).svc.cluster.local:9001"}
            - {name: FCFAAS_BIND, value: ":9001"}
            - {name: FCFAAS_STATUS_BIND, value: ":9002"}
          ports:
            - {name: api, containerPort: 9001}
            - {name: status, containerPort: 9002}
          securityContext:
            runAsNonRoot: true
            runAsUser: 99
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
          resources:
            requests: {cpu: 250m, memory: 256Mi}
            # Each of 2,000 clients can fill two buffers of 512 KiB.
            limits: {memory: 2560Mi}
          readinessProbe:
            httpGet: {path: /ready, port: status}
            periodSeconds: 2
          livenessProbe:
            tcpSocket: {port: status}
            failureThreshold: 6
          lifecycle:
            # The Service stops sending connections meanwhile.
            preStop:
              sleep: {seconds: 10}
          volumeMounts:
            - {name: rules, mountPath: /etc/haproxy, readOnly: true}
      volumes:
        - name: rules
          configMap: {name: router}
---
# The endpoint for clients.
apiVersion: v1
kind: Service
metadata:
  name: fcfaas
  labels: &labels
    app.kubernetes.io/name: fcfaas
    app.kubernetes.io/component: router
spec:
  selector: *labels
  ports:
    - {name: api, port: 9001, targetPort: api}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: router
  labels: &labels
    app.kubernetes.io/name: fcfaas
    app.kubernetes.io/component: router
spec:
  maxUnavailable: 1
  # Or routers that have no host would block a node's drain.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: *labels
