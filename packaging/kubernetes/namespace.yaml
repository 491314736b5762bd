apiVersion: v1
kind: Namespace
metadata:
  name: fcfaas
  labels:
    pod-security.kubernetes.io/enforce: privileged
