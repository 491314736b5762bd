# docs/kubernetes.md says what to do before `kubectl apply -k`.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: fcfaas
resources:
  - namespace.yaml
  - hosts.yaml
  - router.yaml
  - ../haproxy
# A generated name changes with its content, so a change of settings rolls the pods.
configMapGenerator:
  - name: hosts
    files: [fcfaas.toml]
images:
  - name: fcfaas
    newName: registry.example/fcfaas
    newTag: "1"
