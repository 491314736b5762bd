# Gives haproxy.cfg to ../kubernetes, since Kustomize reads no file outside a folder's own.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
configMapGenerator:
  - name: router
    files: [haproxy.cfg]
